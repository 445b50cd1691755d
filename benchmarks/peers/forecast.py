"""One loss and gradient of the mean-field predictors, in JAX or PyTorch.

The label network is outside the time loop and everything is float32. Noise and the optimiser are left out, in
the peer's favour.
"""

import argparse
from typing import Any

import numpy as np
from frameworks import (
    NAMES,
    Array,
    Framework,
    Model,
    count_weights,
    generator,
    make_framework,
    make_layers,
    mlp,
    normal,
    report_timing,
)


def predictors(ops: Framework, size: argparse.Namespace) -> Model:
    """Exponential graphon, unit interaction, and all predictors alive at every step."""
    xp, h, w, channels = ops.xp, 1 / size.steps, size.width, size.channels
    blocks = [make_layers(w, w, w) for _ in range(size.blocks)]
    nets = {
        "embed": make_layers(channels + 1, w, w),
        "drift": make_layers(w, w, channels),
        "graphon": make_layers(w, w, 2),
        "weight": make_layers(w, w, 1),
    }
    parameters = {**nets, "blocks": blocks, "label": make_layers(1, w, w, 2 * size.blocks * w)}
    u = ops.array(np.sort(generator.random((size.batch, size.predictors, 1), np.float32), 1))
    initial = ops.array(normal(size.batch, size.predictors, channels))
    target = ops.array(normal(size.steps, size.batch, channels))
    noise = ops.array(normal(size.steps, size.batch, size.predictors, channels))
    times = ops.array(np.arange(size.steps, dtype=np.float32) * np.float32(h))
    decay = xp.exp(-xp.abs(u - xp.swapaxes(u, 1, 2))) / size.predictors

    def step(p: Any, modulation: Any, x: Array, t: Array, dw: Array, y: Array) -> tuple[Array, Array]:
        z = mlp(p["embed"], xp.concatenate([xp.clip(x, -30, 30), t + 0 * u], -1), ops.swish)
        for k, block in enumerate(p["blocks"]):
            z = z + mlp(block, ops.norm(z) * (1 + modulation[2 * k]) + modulation[2 * k + 1], ops.swish)
        g = mlp(p["graphon"], z, ops.swish)
        apart = sum((x[:, :, None, c] - x[:, None, :, c]) ** 2 for c in range(channels))
        kernel = decay * ops.rsqrt(apart + 1e-6)
        pull = x * kernel.sum(2)[..., None] - kernel @ x
        drift = mlp(p["drift"], z, ops.swish) + ops.softplus(g[..., :1]) * g[..., 1:] * pull
        x = x + h * drift + 0.1 * h**0.5 * dw
        vote = (ops.softmax(mlp(p["weight"], z, ops.swish), 1) * x).sum(1)
        return x, h * ((vote - y) ** 2).mean()

    def loss(p: Any, scan: Any) -> Array:
        joined = mlp(p["label"], u, ops.swish)
        modulation = [joined[..., k * w : (k + 1) * w] for k in range(2 * size.blocks)]
        return scan(p, modulation, initial, (times, noise, target))[1]

    rows = size.batch * size.predictors * size.steps
    return Model(parameters, step, loss, 6 * count_weights(*nets.values(), *blocks) * rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=NAMES)
    for name, default in {
        "batch": 32,
        "predictors": 16,
        "channels": 6,
        "steps": 60,
        "width": 64,
        "blocks": 2,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--forward", action="store_true", help="no gradient, as in prediction")
    parser.add_argument("--once", action="store_true", help="one call, for timing the whole process")
    options = parser.parse_args()
    ops = make_framework(options.framework)
    model = predictors(ops, options)
    run = ops.prepare(model, not options.forward)
    if options.once:
        print(run())
    else:
        report_timing(run, flops=model.flops // (3 if options.forward else 1))


if __name__ == "__main__":
    main()

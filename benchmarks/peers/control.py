"""One loss and gradient of Deep Graphon on the systemic-risk model, in JAX or PyTorch.

The graphon has low rank and all is float32. Noise and the optimiser are left out, in the peer's favour.
"""

import argparse
from typing import Any

import numpy as np
from frameworks import Array, Framework, Model, count_weights, make_layers, mlp, normal, time_gradient

SIZES = {"particles": 1024, "steps": 50, "width": 32, "depth": 3, "rank": 16, "moments": 4}


def graphon_factors(labels: Array) -> tuple[Array, Array]:
    """exp(-uv) / N = left right', to 1e-6."""
    chebyshev = np.polynomial.chebyshev
    nodes = (chebyshev.chebpts1(6) + 1) / 2
    interpolation = chebyshev.chebvander(2 * labels - 1, 5) @ np.linalg.inv(
        chebyshev.chebvander(2 * nodes - 1, 5)
    )
    return np.exp(-np.outer(labels, nodes)), interpolation / len(labels)


def deep_graphon(ops: Framework, size: argparse.Namespace) -> Model:
    xp, h, hidden = ops.xp, 1 / size.steps, [size.width] * size.depth
    parameters = [make_layers(3, *hidden, size.rank), make_layers(1 + size.moments, *hidden, size.rank)]
    labels = (np.arange(size.particles) + 0.5) / size.particles
    u, left, right = (ops.array(a.astype(np.float32)) for a in (labels, *graphon_factors(labels)))
    noise = ops.array(normal(size.steps, size.particles))
    initial = 1 + 2 * u + 0.5 * ops.array(normal(size.particles))
    times = ops.array(np.arange(size.steps, dtype=np.float32) * np.float32(h))

    def step(p: Any, _: None, x: Array, t: Array, dw: Array) -> tuple[Array, Array]:
        features = xp.stack([t] + [(xp.abs(x) ** j + u**j).mean() for j in range(1, size.moments + 1)])
        a = mlp(p[0], xp.stack([t + 0 * u, u, x], 1), xp.tanh) @ mlp(p[1], features, xp.tanh)
        gap = x - left @ (x @ right)
        moved = x + h * (a - (0.4 + 0.4 * u) * gap) + h**0.5 * (0.3 + 0.4 * u) * dw
        return moved, h * (2 * gap**2 + a**2).mean()

    def loss(p: Any, scan: Any) -> Array:
        x, cost = scan(p, None, initial, (times, noise))
        return cost + 2 * ((x - left @ (x @ right)) ** 2).mean()

    return Model(parameters, step, loss, 6 * count_weights(parameters[0]) * size.particles * size.steps)


if __name__ == "__main__":
    time_gradient(deep_graphon, __doc__, **SIZES)

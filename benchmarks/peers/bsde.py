"""One loss and gradient of Deep BSDE Graphon on the systemic-risk model, in JAX or PyTorch.

The Hamiltonian's derivatives are written out, the graphon has low rank and all is float32. Noise and
the optimiser are left out, in the peer's favour.
"""

import argparse
from typing import Any

import numpy as np
from control import SIZES, graphon_factors
from frameworks import Array, Framework, Model, count_weights, make_layers, mlp, normal, time_gradient

SWEEPS = 2


def deep_bsde(ops: Framework, size: argparse.Namespace) -> Model:
    xp, h, hidden = ops.xp, 1 / size.steps, [size.width] * size.depth
    nets = {
        name: [make_layers(3, *hidden, size.rank), make_layers(1 + size.moments, *hidden, size.rank)]
        for name in "pz"
    }
    labels = (np.arange(size.particles) + 0.5) / size.particles
    u, left, right = (ops.array(a.astype(np.float32)) for a in (labels, *graphon_factors(labels)))
    rate = 0.4 + 0.4 * u
    noise = ops.array(normal(size.steps, size.particles) * np.float32(h**0.5))
    times = ops.array(np.arange(size.steps, dtype=np.float32) * np.float32(h))
    initial = 1 + 2 * u + 0.5 * ops.array(normal(size.particles))

    def apply(net: Any, t: Array, x: Array) -> Array:
        features = xp.stack([t] + [(xp.abs(x) ** j + u**j).mean() for j in range(1, size.moments + 1)])
        return mlp(net[0], xp.stack([t + 0 * u, u, x], 1), xp.tanh) @ mlp(net[1], features, xp.tanh)

    def subtract_mean(x: Array) -> Array:
        return x - left @ (x @ right)

    def subtract_mean_adjoint(y: Array) -> Array:
        return y - right @ (y @ left)

    def step(p: Any, _: None, state: tuple[Array, Array], t: Array, dw: Array) -> tuple[Any, Array]:
        x, y = state
        gap, costate = subtract_mean(x), y
        for _sweep in range(SWEEPS):
            costate = y - h * subtract_mean_adjoint(4 * gap - rate * costate)
        moved = x - h * (costate / 2 + rate * gap) + (0.3 + 0.4 * u) * dw
        return (moved, costate + apply(p["z"], t, x) * dw), 0 * t

    def loss(p: Any, scan: Any) -> Array:
        (x, y), _ = scan(p, None, (initial, apply(p["p"], times[0], initial)), (times, noise))
        return ((y - subtract_mean_adjoint(4 * subtract_mean(x))) ** 2).mean()

    return Model(nets, step, loss, 6 * count_weights(nets["z"][0]) * size.particles * (size.steps + 1))


if __name__ == "__main__":
    time_gradient(deep_bsde, __doc__, **SIZES)

"""One loss and gradient of operator learning, V2 under T2 with sampler S2, in JAX or PyTorch.

It lays out each law's particles, and takes the target at the queries alone, with graphons of low rank. The
branch is folded into the trunk's last layer. Draws and the optimiser are left out, in the peer's favour.
"""

import argparse
from typing import Any

import numpy as np
from control import graphon_factors
from frameworks import Array, Framework, Model, count_weights, generator, make_layers, mlp, time_gradient

BINS = 10


def regression(ops: Framework, size: argparse.Namespace) -> Model:
    xp, hidden = ops.xp, [size.width] * size.depth
    queried = slice(None, None, -(-size.particles // size.queries))
    labels = (np.arange(size.particles) + 0.5) / size.particles
    lattice = np.arange(size.particles) * (5**0.5 - 1) / 2 % 1
    left, right = graphon_factors(labels)
    u, lattice, left, right = (
        ops.array(a.astype(np.float32)) for a in (labels, lattice, left[queried], right)
    )
    # The draws travel with the parameters, so that no compiler can work the laws out in advance.
    draws = [generator.dirichlet(np.ones(BINS), size.batch), generator.random((size.batch, 1))]
    parameters: dict[str, Any] = {
        "trunk": make_layers(2, *hidden, size.rank),
        "branch": make_layers(size.moments, *hidden, size.rank),
        "draws": [a.astype(np.float32) for a in draws],
    }

    def step(p: Any, _: None, state: Array, __: Array) -> tuple[Array, Array]:
        mass, shift = (ops.detach(a) for a in p["draws"])
        level = lattice + shift
        level, below = level - xp.floor(level), xp.cumsum(mass, 1) - mass
        y = sum(xp.clip((level - below[:, k, None]) / mass[:, k, None], 0, 1) for k in range(BINS)) / BINS
        x = u * y + (u * y) ** 2
        at = x[:, queried]
        target = at**2 - 2 * at * (x @ right @ left.T) + x**2 @ right @ (left**2).T
        features = xp.stack([(xp.abs(x) ** j + u**j).mean(1) for j in range(1, size.moments + 1)], 1)
        branch = mlp(p["branch"], features, xp.tanh)
        z = xp.tanh(mlp(p["trunk"][:-1], xp.stack([u[queried] + 0 * at, at], -1), xp.tanh))
        basis, bias = p["trunk"][-1]
        value = (z * (branch @ basis.T)[:, None]).sum(-1) + (branch @ bias)[:, None]
        return state, ((value - target) ** 2).mean()

    once = ops.array(np.zeros(1, np.float32))
    flops = 6 * count_weights(parameters["trunk"][:-1]) * size.batch * len(labels[queried])
    return Model(parameters, step, lambda p, scan: scan(p, None, once, (once,))[1], flops)


if __name__ == "__main__":
    time_gradient(
        regression, __doc__, batch=16, particles=987, queries=64, width=32, depth=2, rank=16, moments=4
    )

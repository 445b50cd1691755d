"""One loss and gradient of two networks of the default forecaster, `joint` and `centered`, in JAX or PyTorch.

Each is a residual network whose head gives every channel a quantile function at each lead, and the loss is
the CRPS on 16 levels. The windows' features, dropout and the optimiser are left out, in the peer's favour.
"""

import argparse
from statistics import NormalDist
from typing import Any

import numpy as np
from frameworks import Array, Framework, Model, count_weights, make_layers, mlp, normal, time_gradient

SIZES = {"batch": 64, "channels": 27, "horizon": 37, "features": 595, "width": 128, "blocks": 2, "knots": 32}
SLOPE_KNOT_COUNT = 6
TAILS = np.array([0.02, 0.06, 0.12, 0.19, 0.26, 0.33, 0.40, 0.47], np.float32)


def make_hat_basis(knot_count: int, horizon: int) -> Array:
    """[knot][lead] weights of linear interpolation."""
    knots, leads = np.linspace(1, horizon, knot_count), np.arange(1, horizon + 1)
    return np.array([np.interp(leads, knots, row) for row in np.eye(knot_count)], np.float32)


def build_ensemble(ops: Framework, size: argparse.Namespace) -> Model:
    xp, width, head_count = ops.xp, size.width, size.knots + 2 * SLOPE_KNOT_COUNT + 2
    networks = [
        [
            make_layers(size.features, width),
            *(make_layers(width, width, width) for _ in range(size.blocks)),
            make_layers(width, size.channels * head_count),
        ]
        for _ in range(2)
    ]
    features = ops.array(normal(len(networks), size.batch, size.features))
    truth = ops.array(normal(size.batch * size.channels, size.horizon))
    median_basis = ops.array(make_hat_basis(size.knots, size.horizon))
    slope_basis = ops.array(make_hat_basis(SLOPE_KNOT_COUNT, size.horizon))

    def compute_crps(network: Any, x: Array) -> Array:
        embed, *blocks, last = network
        hidden = mlp(embed, x, ops.swish)
        for block in blocks:
            hidden = hidden + mlp(block, ops.norm(hidden), ops.swish)
        head = mlp(last, hidden, ops.swish).reshape(-1, head_count)
        error, total = truth - head[:, : size.knots] @ median_basis, 0
        for side in range(2):
            first, tail = size.knots + side * SLOPE_KNOT_COUNT, head[:, head_count - 2 + side, None]
            slope = xp.exp(head[:, first : first + SLOPE_KNOT_COUNT] @ slope_basis)
            curvature = 0.15 * slope * (tail + xp.sqrt(1 + tail**2))
            for level in TAILS.tolist():
                score = -NormalDist().inv_cdf(level)
                excess = (2 * side - 1) * error - score * (slope + score * curvature)
                total = total + (1 - 2 * level) * excess + xp.sqrt(excess**2 + 1e-5)
        return xp.mean(total)

    def loss(parameters: Any, _: Any) -> Array:
        return sum(compute_crps(network, x) for network, x in zip(parameters, features, strict=True))

    flops = 6 * size.batch * sum(count_weights(*network) for network in networks)
    return Model(networks, None, loss, flops)


if __name__ == "__main__":
    time_gradient(build_ensemble, __doc__, **SIZES)

"""The least cost of one agent's time-discrete problem in one dimension, by dynamic programming on a grid."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def compute_optimal_cost(
    step: Callable[[Array, Array, float], Array],
    running: Callable[[Array, Array], Array],
    terminal: Callable[[Array], Array],
    states: Array,
    controls: Array,
    steps: int,
) -> Array:
    """The value at time 0 on `states`. `step(x, a, xi)` is the next state for a standard normal draw xi, and
    `running(x, a)` the cost of one step."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    x, a = np.meshgrid(states, controls, indexing="ij")
    value = terminal(states)
    for _ in range(steps):
        future = sum(
            w * np.interp(step(x, a, xi), states, value) for xi, w in zip(nodes, weights, strict=True)
        )
        value = (running(x, a) + future / weights.sum()).min(axis=1)
    return value

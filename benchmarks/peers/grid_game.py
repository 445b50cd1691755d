"""The Nash equilibrium of input/bench/grid.in in NumPy, by dynamic programming on a grid of the circle.

It uses what this one model allows: the noise is applied by FFT, and the best control has a closed form.
"""

import argparse

import numpy as np
from frameworks import Array, report_timing

HORIZON, COUPLING, DISCOUNT, TOLERANCE = 20, 2, 0.5, 1e-4


def solve_game(node_count: int, step_count: int) -> float:
    """Iterates best responses until the order parameter stops changing, and returns the cost."""
    h, dx = HORIZON / step_count, 2 * np.pi / node_count
    x, k = dx * np.arange(node_count), np.arange(node_count // 2 + 1)
    heat, cosine = np.exp(-h * k**2 / 2), np.cos(x)
    start: Array = (
        sum(np.exp(-((x + 2 * np.pi * j) ** 2) / 2) for j in range(-2, 2)) * dx / np.sqrt(2 * np.pi)
    )
    orders, controls = np.full(step_count, start @ cosine), np.zeros((step_count, node_count))
    while True:
        value = np.zeros(node_count)
        for n in reversed(range(step_count)):
            spectrum = np.exp(-DISCOUNT * h) * heat * np.fft.rfft(value)
            ahead, slope = np.fft.irfft([spectrum, 1j * k * spectrum])
            origin = x + h * slope  # The state from which the best step lands on x.
            controls[n] = np.interp(x, origin, -slope, period=2 * np.pi)
            value = np.interp(x, origin, h * slope**2 / 2 + ahead, period=2 * np.pi)
            value += h * COUPLING * (1 - orders[n] * cosine)
        mass, previous_orders = start, orders.copy()
        for n in range(step_count):
            orders[n] = mass @ cosine
            cell, fraction = np.divmod((x + h * controls[n]) / dx, 1)
            cell = cell.astype(int)
            moved = np.bincount(cell % node_count, mass * (1 - fraction), node_count)
            moved += np.bincount((cell + 1) % node_count, mass * fraction, node_count)
            mass = np.fft.irfft(heat * np.fft.rfft(moved))
        if np.abs(orders - previous_orders).max() < TOLERANCE:
            return float(value @ start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, help="an even number")
    parser.add_argument("steps", type=int)
    options = parser.parse_args()
    report_timing(
        lambda: solve_game(options.nodes, options.steps), cost=solve_game(options.nodes, options.steps)
    )


if __name__ == "__main__":
    main()

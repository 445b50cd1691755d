"""The systemic-risk model's Riccati equations in SciPy: the cost in continuous time, by DOP853, and in 50
Euler steps.

Labels are Gauss points or a network's nodes, scaled so that adjoints are transposes. It uses what this one
model allows: scalar states, a unit price of control, no constant term, and the symmetry of the social
optimum.
"""

import argparse

import numpy as np
from frameworks import Array, report_timing
from scipy.integrate import solve_ivp

STEPS = 50
OPTIONS = {"method": "DOP853", "rtol": 1e-8, "atol": 1e-10}


def discretise(edges: str | None) -> tuple[Array, Array, Array]:
    """The labels, their weights and the graphon's matrix."""
    if edges is None:
        nodes, weights = np.polynomial.legendre.leggauss(12)
        u, w = (nodes + 1) / 2, weights / 2
        return u, w, np.sqrt(np.outer(w, w)) * np.exp(-np.outer(u, u))
    rows, columns = np.loadtxt(edges, int).T
    count = rows.max() + 1
    matrix = np.zeros((count, count))
    np.add.at(matrix, (rows, columns), 1)
    return np.arange(count) / count, np.full(count, 1 / count), matrix / matrix.sum(1, keepdims=True)


def compute_costs(u: Array, w: Array, graphon: Array, nash: bool) -> tuple[float, float]:
    n, h, rate, noise = len(u), 1 / STEPS, 0.4 + 0.4 * u, w * (0.3 + 0.4 * u) ** 2
    apart, start = np.eye(n) - graphon, np.sqrt(w) * (1 + 2 * u)
    drift = -rate[:, None] * apart
    charge = 2 * (apart if nash else apart.T @ apart)

    def local_rates(_: float, y: Array) -> Array:
        return np.append(2 - 2 * rate * y[:-1] - y[:-1] ** 2, noise @ y[:-1])

    def rates(_: float, y: Array) -> Array:
        p = y.reshape(n, n)
        if nash:
            return (p @ (drift - p) - rate[:, None] * p + charge).ravel()
        half = p @ (drift - p / 2)
        return (half + half.T + charge).ravel()

    def mean_rates(t: float, y: Array) -> Array:
        z, a = apart @ y[:-1], -field.sol(1 - t).reshape(n, n) @ y[:-1]
        return np.append(a - rate * z, 2 * z @ z + a @ a)

    local = solve_ivp(local_rates, (0, 1), np.append(np.full(n, 2.0), 0), **OPTIONS).y[:, -1]
    field = solve_ivp(rates, (0, 1), charge.ravel(), dense_output=nash, **OPTIONS)
    continuous = local[-1] + 0.25 * w @ local[:-1]
    if nash:
        end = solve_ivp(mean_rates, (0, 1), np.append(start, 0), **OPTIONS).y[:, -1]
        continuous += end[-1] + 2 * np.sum((apart @ end[:-1]) ** 2)
    else:
        continuous += start @ field.y[:, -1].reshape(n, n) @ start

    k, p, gains, discrete = np.full(n, 2.0), charge, [], 0.0
    for _ in range(STEPS):
        discrete += h * noise @ k
        k = 2 * h + (1 - h * rate) ** 2 * k / (1 + h * k)
        gains.append(np.linalg.solve(np.eye(n) + h * p, p + h * p @ drift))
        p = h * charge + gains[-1] + h * (-rate[:, None] * gains[-1] if nash else drift.T @ gains[-1])
    mean = start
    for gain in reversed(gains):
        z, a = apart @ mean, -gain @ mean
        mean, discrete = mean + h * (a - rate * z), discrete + h * (2 * z @ z + a @ a)
    return float(continuous), float(discrete + 0.25 * w @ k + 2 * np.sum((apart @ mean) ** 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("equilibrium", choices=["social", "nash"])
    parser.add_argument("edges", nargs="?", help="a network's edge list; without one, G = exp(-uv)")
    options = parser.parse_args()
    found: dict[str, float] = {}

    def solve() -> None:
        found["continuous"], found["discrete"] = compute_costs(
            *discretise(options.edges), options.equilibrium == "nash"
        )

    solve()
    report_timing(solve, **found)


if __name__ == "__main__":
    main()

"""Measures how often the 90% intervals of run.task = calibrate cover the true parameters.

Each trial adds Gaussian noise to the exact curves of input/calibration.in (k = 1.5, d = 2) and fits them.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DECK = Path(__file__).resolve().parent.parent / "input/calibration.in"
TRUTH = {"k": 1.5, "d": 2.0}
STEP_COUNT = 40
LABEL_COUNT = 128


def compute_curves(row_count: int) -> NDArray[np.float64]:
    """Returns rows of time, E[x] and E[u x] under Euler's steps."""
    u = (np.arange(LABEL_COUNT) + 0.5) / LABEL_COUNT
    coupling = np.exp(-TRUTH["d"] * np.abs(u[:, None] - u)) / LABEL_COUNT
    means, rows = 4 * u**2, []
    for step in range(1, STEP_COUNT + 1):
        means = means + 2 / STEP_COUNT * TRUTH["k"] * (coupling @ means - means)
        if step % (STEP_COUNT // row_count) == 0:
            rows.append([2 * step / STEP_COUNT, means.mean(), (u * means).mean()])
    return np.array(rows)


def fit_curves(program: str, rows: NDArray[np.float64], directory: Path) -> dict[str, dict[str, float]]:
    np.savetxt(directory / "data.csv", rows, delimiter=",", header="time,mean_x,mean_u_x", comments="")
    settings = [f"data.path={directory}/data.csv", f"run.output={directory}/out"]
    sizes = [f"model.steps={STEP_COUNT}", f"model.particles={2 * LABEL_COUNT}"]
    subprocess.run([program, str(DECK), *settings, *sizes], check=True, stdout=subprocess.DEVNULL)
    summary: dict[str, dict[str, float]] = json.loads((directory / "out/summary.json").read_text())
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of mfp_hpc")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--rows", type=int, default=4, help="a divisor of 40")
    parser.add_argument("--noise", type=float, nargs=2, default=[0.003, 0.003], help="of each column")
    arguments = parser.parse_args()
    generator, exact = np.random.default_rng(0), compute_curves(arguments.rows)
    covered_counts = dict.fromkeys(TRUTH, 0)
    for _ in range(arguments.trials):
        with tempfile.TemporaryDirectory() as directory:
            rows = exact + generator.normal(size=exact.shape) * [0, *arguments.noise]
            summary = fit_curves(arguments.program, rows, Path(directory))
        for name, value in TRUTH.items():
            covered_counts[name] += (
                abs(summary["fitted"][name] - value) <= 1.645 * summary["fitted_error"][name]
            )
    for name, count in covered_counts.items():
        print(f"{name}: covered in {count} of {arguments.trials} trials")


if __name__ == "__main__":
    main()

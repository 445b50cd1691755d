"""Times the Python package: `fit` against the command line, and `predict` against the number of series."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mfp
import numpy as np
import pandas as pd

ROW_COUNT, HORIZON = 120, 12


def make_panel(series_count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    season = np.sin(np.arange(ROW_COUNT) * 2 * np.pi / 7)
    values = random.uniform(5, 50, (series_count, 1)) * (
        3 + season + random.normal(0, 0.3, (series_count, ROW_COUNT))
    )
    days = np.tile(pd.date_range("2024-01-01", periods=ROW_COUNT), series_count)
    return pd.DataFrame(
        {"day": days, "store": np.arange(series_count).repeat(ROW_COUNT), "sales": values.ravel().round(3)}
    )


def measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="mfp_hpc")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    frame, forecaster = make_panel(50), mfp.Forecaster(horizon=HORIZON, series="store", progress=False)
    python_seconds, program_seconds = [], []
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(Path(directory, "panel.csv"), index=False)
        keys = ["run.task=forecast", "data.path=panel.csv", "data.series=store", f"data.horizon={HORIZON}"]
        for index in range(options.rounds):
            command = [options.program, *keys, f"run.output=run{index}"]
            run_program = partial(subprocess.run, command, cwd=directory, check=True, capture_output=True)
            program_seconds.append(measure_seconds(run_program))
            python_seconds.append(measure_seconds(partial(forecaster.fit, frame)))
    python, program = statistics.median(python_seconds), statistics.median(program_seconds)
    print(f"fit: {python:.2f} s; command line: {program:.2f} s; ratio {python / program:.3f}\n")

    print("| Series | `predict` | Per series |\n|---|---|---|")
    for series_count in (1, 100, 10_000, 100_000):
        predict = partial(forecaster.predict, make_panel(series_count))
        round_count = max(options.rounds, 200 // series_count)
        seconds = statistics.median(measure_seconds(predict) for _ in range(round_count))
        print(f"| {series_count:,} | {1e3 * seconds:.4g} ms | {1e6 * seconds / series_count:.4g} µs |")


if __name__ == "__main__":
    main()

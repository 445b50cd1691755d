"""Simulated panels with a known noise level, each with one property of real data, under default settings.

    forecast_scenarios.py PATH_OF_MFP_HPC [SCENARIO ...]

`error_ratio` is the mean absolute error over that of the true conditional mean, so 1 is the optimum.
A scenario passes with error_ratio <= its limit, coverage of the 90% interval in [0.78, 0.99], and no negative
bound for counts. Only the series in `scored` count. $MFP_SEED, if it is set, seeds the panels.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

HORIZON = 14
SCENARIOS = {  # name: largest error_ratio
    "clean": 1.3,
    "typo_in_training": 1.5,
    "typo_in_last_row": 3,
    "one_large_series": 1.5,
    "sizes_over_nine_decades": 1.5,
    "large_offsets": 1.5,
    "short_history": 8,
    "late_level_shift": 2,
    "late_trend": 2.5,
    "late_launch": 2,
    "late_noise": 1.5,
    "late_known_flag": 2,
    "disjoint_periods": 1.5,
    "counts": 1.3,
    "three_seasons_monthly": 2,
}


@dataclass
class Panel:
    """Arrays are [series, row]; the last HORIZON rows are the truth."""

    mean: np.ndarray
    values: np.ndarray
    first_dates: pd.DatetimeIndex
    frequency: str = "D"
    known: np.ndarray | None = None
    scored: slice | None = None


def generate_panel(scenario: str, seed: int) -> Panel:
    generator = np.random.default_rng(seed)
    series_count = 24
    row_count, season = (36 + HORIZON, 12) if scenario == "three_seasons_monthly" else (300 + HORIZON, 7)
    rows = np.arange(row_count)
    phases = generator.uniform(0, 2 * np.pi, (series_count, 1))
    mean = generator.uniform(80, 120, (series_count, 1)) + 10 * np.sin(2 * np.pi * rows / season + phases)
    noise = generator.normal(size=mean.shape)
    panel = Panel(mean, mean, pd.DatetimeIndex(["2021-01-01"] * series_count))
    factors: np.ndarray = np.ones((series_count, 1))
    match scenario:
        case "one_large_series":
            factors[-1], panel.scored = 10 ** generator.uniform(3, 5), slice(0, -1)
        case "sizes_over_nine_decades":
            factors = np.logspace(-2, 7, series_count)[:, None]
        case "large_offsets":
            mean += generator.uniform(0, 1e8, (series_count, 1))
        case "late_level_shift":
            mean += generator.uniform(200, 1000) * (rows > generator.uniform(0.82, 0.88) * row_count)
        case "late_trend":
            mean += generator.uniform(0.5, 1) * np.maximum(rows - 0.78 * row_count, 0)
        case "late_launch":
            factors = rows > generator.uniform(0.62, 0.7) * row_count
        case "late_noise":
            noise *= np.where(rows > 0.8 * row_count, generator.uniform(3, 4), 1)
        case "late_known_flag":
            panel.known = (generator.random(mean.shape) < 0.2) * (rows > 0.62 * row_count)
            mean += generator.uniform(20, 40) * panel.known
        case "disjoint_periods":
            panel.first_dates += pd.to_timedelta(400 * (np.arange(series_count) % 4), "D")
            mean += 60 * (np.arange(series_count)[:, None] % 4)
        case "counts":
            mean = generator.uniform(0.3, 3, (series_count, 1)) * np.exp(
                np.sin(2 * np.pi * rows / season + phases)
            )
            noise = generator.poisson(mean) - mean
        case "three_seasons_monthly":
            panel.frequency = "MS"
    panel.mean, panel.values = factors * mean, factors * (mean + noise)
    match scenario:
        case "typo_in_training":
            panel.values[-1, generator.integers(20, 150)] = 10 ** generator.uniform(5, 9)
        case "typo_in_last_row":
            panel.values[:6, -HORIZON - 1] *= 10
            panel.scored = slice(0, 6)
        case "short_history":
            panel.values[12:, : -HORIZON - generator.integers(5, 9)] = np.nan
            panel.scored = slice(12, None)
    return panel


def write_panel(panel: Panel, path: Path) -> None:
    frames = []
    for index, values in enumerate(panel.values):
        dates = pd.date_range(panel.first_dates[index], periods=len(values), freq=panel.frequency)
        frame = pd.DataFrame(
            {"id": f"s{index:02}", "date": dates, "y": np.append(values[:-HORIZON], [np.nan] * HORIZON)}
        )
        frames.append(
            frame.dropna() if panel.known is None else frame.assign(flag=panel.known[index].astype(int))
        )
    pd.concat(frames).to_csv(path, index=False)


def run_scenario(program: str, scenario: str, seed: int = 0) -> tuple[bool, str]:
    panel = generate_panel(scenario, seed)
    with tempfile.TemporaryDirectory() as directory:
        write_panel(panel, Path(directory, "panel.csv"))
        settings = [
            "run.task=forecast",
            "data.series=id",
            f"data.horizon={HORIZON}",
            f"data.path={directory}/panel.csv",
        ]
        settings += [] if panel.known is None else ["data.known=flag"]
        process = subprocess.run(
            [program, *settings, f"run.output={directory}/out"], capture_output=True, text=True
        )
        if process.returncode:
            return False, f"{scenario}: {' '.join(process.stderr.split())[:120]}"
        table = pd.read_csv(Path(directory, "out/forecast.csv"))
    scored = panel.scored or slice(None)
    forecast, lower, upper = (
        table[c].to_numpy().reshape(-1, HORIZON)[scored] for c in ("forecast", "lower_90", "upper_90")
    )
    truth, mean = panel.values[scored, -HORIZON:], panel.mean[scored, -HORIZON:]
    error_ratio = (np.abs(forecast - truth).mean(1) / np.abs(mean - truth).mean(1)).mean()
    coverage = ((lower <= truth + 1e-9) & (truth - 1e-9 <= upper)).mean()
    passed = (
        error_ratio <= SCENARIOS[scenario]
        and 0.78 <= coverage <= 0.99
        and (scenario != "counts" or lower.min() >= 0)
    )
    return (
        passed,
        f"{scenario}: error_ratio {error_ratio:.3g}, coverage {coverage:.2f}, lowest bound {lower.min():.3g}",
    )


if __name__ == "__main__":
    failure_count = 0
    for name in sys.argv[2:] or SCENARIOS:
        passed, description = run_scenario(sys.argv[1], name, int(os.environ.get("MFP_SEED", "0")))
        failure_count += not passed
        print("pass" if passed else "FAIL", description, flush=True)
    sys.exit(failure_count > 0)

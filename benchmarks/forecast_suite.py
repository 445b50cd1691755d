"""Out-of-sample scores of mfp_hpc, with default settings, beside other forecasters.

    forecast_suite.py METHOD [CASE ...]     METHOD: the path of mfp_hpc, or a key of BASELINES
    forecast_suite.py table SCORES.jsonl    geometric means over the cases, relative to Chronos-2

$MFP_SEED, if it is set, is the run.seed of mfp_hpc.
The files of forecast_suite.json must be in $MFP_DATA/suite. forecast_suite.jsonl has the baselines' scores.

The last `origins` horizons of each series are removed. mfp_hpc trains once, on the rows before the first
origin, and predicts from the longer history at each later one. ETS and Theta are refitted at each origin,
without covariates. Chronos-2 is pretrained, sees 1,024 steps, and may have seen some of these series.

Errors are divided by the mean seasonal difference of the series before the first origin: `mase` for the
median, `rmsse` for the mean (Chronos-2: its median), `quantile_loss` for twice the pinball loss over LEVELS.
The baselines need `pip install statsforecast chronos-forecasting`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

LEVELS = np.array([0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95])
MEDIAN_INDEX = 5
REFERENCE_DIRECTORY = Path(__file__).resolve().parent


@dataclass
class Case:
    """Forecasts are arrays [origin, series, channel, lead, statistic]: the mean, then the quantiles."""

    file: Path
    time: str
    horizon: int
    season: int
    origins: int
    series: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        frame = pd.read_csv(self.file, encoding="utf-8-sig")
        for name in self.known:
            if not pd.api.types.is_numeric_dtype(frame[name]):
                frame[name] = frame[name] != "0"
        self.channels = self.channels or [name for name in frame if name != self.time]
        frame = frame[[*self.series, self.time, *self.channels, *self.known]].astype(
            dict.fromkeys(self.known, float)
        )
        self.frames = (
            [group for _, group in frame.groupby(self.series, sort=False)] if self.series else [frame]
        )
        self.removed_row_counts = [self.horizon * count for count in range(self.origins, 0, -1)]

    def split_frames(self, removed_row_count: int) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
        """Returns (history, future) for each series."""
        return [
            (frame[:-removed_row_count], frame[-removed_row_count:][: self.horizon]) for frame in self.frames
        ]


def load_cases(path: Path, data_directory: Path) -> dict[str, Case]:
    specs = json.loads(path.read_text())
    return {name: Case(**spec | {"file": data_directory / spec["file"]}) for name, spec in specs.items()}


def read_forecast(case: Case, path: Path) -> np.ndarray:
    table = pd.read_csv(path, dtype={"series": str, "channel": str})
    table["series"] = table.series.str.replace(r"\W", "", regex=True) if case.series else ""
    columns = ["forecast", *(f"q{level:g}" for level in LEVELS)]
    rows = {key: group[columns].to_numpy() for key, group in table.groupby(["series", "channel"])}
    names = pd.Series(["".join(map(str, frame[case.series].iloc[0])) for frame in case.frames])
    return np.array(
        [[rows[name, c] for c in case.channels] for name in names.str.replace(r"\W", "", regex=True)]
    )


def forecast_product(case: Case, program: str) -> np.ndarray:
    lists = {"series": case.series, "known": case.known}
    training = ["run.task=forecast", f"data.horizon={case.horizon}"]
    training += [f"run.seed={os.environ.get('MFP_SEED', '1')}"]
    training += [f"data.{key}={','.join(names)}" for key, names in lists.items() if names]
    forecasts = []
    with tempfile.TemporaryDirectory() as directory:
        for origin, removed_row_count in enumerate(case.removed_row_counts):
            frames = [
                pd.concat([history, future.drop(columns=case.channels)]) if case.known else history
                for history, future in case.split_frames(removed_row_count)
            ]
            pd.concat(frames).to_csv(f"{directory}/{origin}.csv", index=False)
            settings = [f"run.load={directory}/0", "run.mode=predict"] if origin else training
            paths = [f"data.path={directory}/{origin}.csv", f"run.output={directory}/{origin}"]
            quantiles = "forecast.quantiles=" + ",".join(map(str, LEVELS))
            subprocess.run([program, *settings, *paths, quantiles], check=True, stdout=subprocess.DEVNULL)
            forecasts.append(read_forecast(case, Path(directory, str(origin), "forecast.csv")))
    return np.array(forecasts)


def forecast_statistical(case: Case, model_name: str) -> np.ndarray:
    from statsforecast import models

    widths = [90, 80, 60, 40, 20]
    columns = [
        "mean",
        *(f"lo-{width}" for width in widths),
        "mean",
        *(f"hi-{width}" for width in widths[::-1]),
    ]

    def forecast_channel(values: pd.Series) -> np.ndarray:
        recent = values.to_numpy(float, copy=True)[-max(500, 10 * case.season) :]
        result = getattr(models, model_name)(season_length=case.season).forecast(
            y=recent, h=case.horizon, level=widths
        )
        return np.column_stack([result[column] for column in columns])

    splits = map(case.split_frames, case.removed_row_counts)
    return np.array(
        [[[forecast_channel(history[c]) for c in case.channels] for history, _ in s] for s in splits]
    )


@cache
def load_chronos() -> Any:
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def forecast_chronos(case: Case) -> np.ndarray:
    forecasts = []
    for removed_row_count in case.removed_row_counts:
        inputs = [
            {
                "target": history[case.channels].to_numpy(float).T,
                "past_covariates": {name: history[name].to_numpy() for name in case.known},
                "future_covariates": {name: future[name].to_numpy() for name in case.known},
            }
            for history, future in case.split_frames(removed_row_count)
        ]
        quantiles, _ = load_chronos().predict_quantiles(
            inputs,
            prediction_length=case.horizon,
            quantile_levels=LEVELS.tolist(),
            context_length=1024,
            batch_size=64,
        )
        forecasts.append([values.numpy()[..., [MEDIAN_INDEX, *range(len(LEVELS))]] for values in quantiles])
    return np.array(forecasts)


BASELINES: dict[str, Callable[[Case], np.ndarray]] = {
    "seasonal_naive": partial(forecast_statistical, model_name="SeasonalNaive"),
    "ets": partial(forecast_statistical, model_name="AutoETS"),
    "theta": partial(forecast_statistical, model_name="AutoTheta"),
    "chronos2": forecast_chronos,
}


def compute_scores(case: Case, forecasts: np.ndarray) -> dict[str, float]:
    splits = [case.split_frames(count) for count in case.removed_row_counts]
    truth = np.array([[future[case.channels].to_numpy(float).T for _, future in split] for split in splits])
    differences = [history[case.channels].diff(case.season) for history, _ in splits[0]]
    absolute_scale = np.array([d.abs().mean() for d in differences])[..., None]
    squared_scale = np.array([(d**2).mean() for d in differences])
    errors = truth[..., None] - forecasts[..., 1:]
    pinball = np.maximum(LEVELS * errors, (LEVELS - 1) * errors)
    return {
        "mase": (np.abs(errors[..., MEDIAN_INDEX]) / absolute_scale).mean(),
        "rmsse": np.sqrt(((truth - forecasts[..., 0]) ** 2).mean((0, 3)) / squared_scale).mean(),
        "quantile_loss": (2 * pinball.mean(-1) / absolute_scale).mean(),
        "coverage_90": ((errors[..., 0] >= 0) & (errors[..., -1] <= 0)).mean(),
    }


def score_method(method: str, name: str, case: Case) -> dict[str, str | float]:
    start_time = time.perf_counter()
    forecasts = BASELINES[method](case) if method in BASELINES else forecast_product(case, method)
    scores = compute_scores(case, forecasts) | {"seconds": time.perf_counter() - start_time}
    return {
        "method": Path(method).name,
        "case": name,
        **{key: round(float(v), 4) for key, v in scores.items()},
    }


def compute_relative_scores(records: pd.DataFrame) -> pd.DataFrame:
    logarithms = np.log(records.set_index(["method", "case"])[["mase", "rmsse", "quantile_loss"]])
    return np.exp(logarithms.sub(logarithms.loc["chronos2"], level="case").groupby("method").mean())


if __name__ == "__main__":
    if sys.argv[1] == "table":
        print(compute_relative_scores(pd.read_json(sys.argv[2], lines=True)).round(3))
    else:
        cases = load_cases(REFERENCE_DIRECTORY / "forecast_suite.json", Path(os.environ["MFP_DATA"], "suite"))
        for case_name in sys.argv[2:] or cases:
            print(json.dumps(score_method(sys.argv[1], case_name, cases[case_name])), flush=True)

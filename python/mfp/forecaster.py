"""Fits a forecaster to a data frame, and forecasts with it."""

import ctypes
import operator
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from mfp_post.run import parse_settings
from mfp_post.source import decode_text, open_hdf5

from . import _structures as c
from ._frames import Data, Table, convert_to_polars, copy_array, decode_texts, is_polars
from ._library import Communicator, Error, call_function, list_keys, load_model, lock
from .runs import Result, Settings, run

#: A keyword without a section is sought in these, in order.
SECTIONS = ("data", "forecast", "train", "run")


def _find_key(keyword: str) -> str:
    """The deck key of `horizon`, `data_horizon` or `data.horizon`. The library reports an unknown one."""
    candidates = [f"{section}.{keyword}" for section in SECTIONS] + [keyword.replace("_", ".", 1)]
    default = keyword if "." in keyword else candidates[0]
    return next((key for key in candidates if key in list_keys()), default)


class _Model:
    """A loaded MfpForecastModel, and the bytes of its file."""

    def __init__(self, path: Path) -> None:
        self.handle = load_model(self, "MfpForecastModel", path)
        path = path / "model.h5" if path.is_dir() else path
        self.content = path.read_bytes()
        with open_hdf5(path) as file:
            self.settings = parse_settings(decode_text(file.attrs["deck"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_model_from_bytes, (self.content,)


def _load_model_from_bytes(content: bytes) -> _Model:
    with tempfile.TemporaryDirectory(prefix="mfp-") as directory:
        (Path(directory) / "model.h5").write_bytes(content)
        return _Model(Path(directory))


class Forecaster:
    """A probabilistic forecaster. The keywords are deck keys, such as `horizon=24` or `known=["promo"]`.

    The data is a pandas or Polars frame, or a NumPy array [row], [row, channel] or [series, row, channel].
    Results are Polars frames for Polars data, and otherwise pandas frames. `fit` and `backtest` are
    collective over `comm`, by default all ranks of the job, and use rank 0's data. The other calls are local.
    """

    def __init__(
        self, *, comm: Communicator | None = None, progress: bool = True, verbose: bool = False, **keys: Any
    ) -> None:
        self.settings = {_find_key(keyword): value for keyword, value in keys.items()}
        self.comm, self.progress, self.verbose = comm, progress, verbose
        #: the outputs of the latest `fit` or `backtest`: scores, arrays and figures
        self.result: Result | None = None
        self._model: _Model | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"comm": None, "result": None}

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.settings.items())
        return f"<Forecaster {settings}; {'fitted' if self._model else 'not fitted'}>"

    def _run_task(self, data: Data, overrides: Settings) -> Result:
        settings = {"run.task": "forecast"} | self.settings | dict(overrides)
        in_memory = not settings.get("run.output")
        self.result = run(
            settings,
            comm=self.comm,
            data=data,
            in_memory=in_memory,
            progress=self.progress,
            verbose=self.verbose,
        )
        if self.result.status != "finished":
            reason = self.result.summary["stopped_by"]
            raise Error(f"the run was stopped by {reason}; the same call resumes it from {self.result.path}")
        return self.result

    def fit(self, data: Data) -> Self:
        """Trains on `data`. With the keyword `output` it writes that directory, and resumes from it."""
        self._model = _Model(self._run_task(data, {}).path)
        return self

    def backtest(
        self, data: Data, origins: int | None = None, quantiles: Sequence[float] | None = None
    ) -> Any:
        """Retrains at rolling origins, and returns the rows of backtest.csv. A fitted model is kept."""
        overrides: dict[str, Any] = {"run.mode": "backtest"}
        if origins is not None:
            overrides["forecast.origins"] = origins
        if quantiles is not None:
            overrides["forecast.quantiles"] = list(quantiles)
        if output := self.settings.get("run.output"):
            overrides["run.output"] = Path(output) / "backtest"
        table = Table(data)
        result = self._run_task(table, overrides)
        labels = dict.fromkeys(("series", "origin", "time", "channel"), "str")
        frame = pd.read_csv(result.path / "backtest.csv", dtype=labels, keep_default_na=False, na_values="")
        for name in labels:  # the file protects spreadsheets from text that looks like a formula
            frame[name] = frame[name].str.replace(r"^'(?=[-+=@\s])", "", regex=True)
        frame["series"] = table.restore_ids(result.settings.get("data.series", ""), pd.Index(frame["series"]))
        for name in ("origin", "time"):
            frame[name] = table.parse_times(result.settings.get("data.time", ""), pd.Index(frame[name]))
        return convert_to_polars(frame) if is_polars(data) else frame

    def predict(self, data: Data, quantiles: Sequence[float] | None = None) -> Any:
        """The rows of forecast.csv, past the end of each series. Known columns need rows for that future."""
        request = c.ForecastOptions()
        if quantiles is not None:
            levels = np.array(quantiles, float).ravel()
            request.quantile_count, request.quantiles = len(levels), levels.ctypes.data
        return self._forecast(data, request)

    def sample(self, data: Data, count: int, seed: int | None = None) -> Any:
        """The rows of samples.csv: `count` joint paths. The default `seed` is that of the training run."""
        if not 0 < operator.index(count) < 2**31:
            raise Error(f"the sample count is {count}, expected a positive integer below 2^31")
        seed = int(self._get_model().settings["run.seed"]) if seed is None else seed
        return self._forecast(data, c.ForecastOptions(sample_count=count, seed=seed))

    def _get_model(self) -> _Model:
        if self._model is None:
            raise Error("the forecaster has no model; call fit or Forecaster.load first")
        return self._model

    def _forecast(self, data: Data, options: c.ForecastOptions) -> Any:
        model, table, result = self._get_model(), Table(data), c.ForecastResult()
        with lock:  # the result's arrays last until the model's next call
            pointers = map(ctypes.byref, (table.structure, options, result))
            call_function("MfpForecastModelPredictTable", model.handle, *pointers)
            frame = _convert_result(result, options.sample_count, table, model.settings)
        return convert_to_polars(frame) if is_polars(data) else frame

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model.h5 that `run.load` also reads. An existing file is replaced atomically."""
        content, path = self._get_model().content, Path(path)
        with tempfile.TemporaryDirectory(prefix=".mfp-", dir=path.parent) as directory:
            with open(Path(directory, path.name), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **keywords: Any) -> Self:
        """Loads a model.h5, or its directory. `fit` and `backtest` then use its settings and `keywords`."""
        forecaster = cls(**keywords)
        forecaster._model = _Model(Path(path).expanduser())
        saved = {
            key: value
            for key, value in forecaster._model.settings.items()
            if not key.startswith("run.") or key == "run.seed"
        }
        forecaster.settings = saved | {"data.path": None, "data.test_path": None} | forecaster.settings
        return forecaster


def _convert_result(
    result: c.ForecastResult, sample_count: int, table: Table, settings: Settings
) -> pd.DataFrame:
    rows = copy_array(result.rows, c.FORECAST_ROW, result.row_count)
    series = pd.Index(decode_texts(result.series_names, result.series_count), dtype="str")
    labels = {
        "series": table.restore_ids(settings.get("data.series", ""), series),
        "time": table.convert_times(
            settings.get("data.time", ""), copy_array(result.times, c.FORECAST_TIME, result.time_count)
        ),
        "channel": pd.Index(decode_texts(result.channel_names, result.channel_count), dtype="str"),
    }
    columns: dict[str, Any] = {
        name: values.array.take(rows[name].repeat(max(1, sample_count))) for name, values in labels.items()
    }
    if sample_count:
        columns["sample"] = np.tile(np.arange(sample_count), len(rows))
        columns["value"] = copy_array(result.samples, float, len(rows) * sample_count)
    else:
        names = result.header.decode().split(",")
        columns |= zip(names, copy_array(result.values, float, len(rows), len(names)).T, strict=True)
    return pd.DataFrame(columns, copy=False)

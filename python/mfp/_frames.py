"""Converts data frames and arrays to the library's typed columns, and results back to frames."""

import ctypes
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import _structures as c
from ._library import Error, encode_text, encode_texts

#: A pandas or Polars frame or series, a dictionary of columns, or a NumPy array.
Data = Any

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
MAX_EXACT_INTEGER = 2**53


def is_polars(data: Data) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(data, polars.DataFrame | polars.LazyFrame | polars.Series)


def _list_polars_columns(data: Data) -> Iterator[tuple[str, Any]]:
    import polars as pl

    frame = data.to_frame() if isinstance(data, pl.Series) else data.lazy().collect()
    for column in frame.iter_columns():
        if column.dtype in (
            pl.String,
            pl.Categorical,
            pl.Enum,
        ):  # encoded here, without a string for each row
            categories = column.cast(pl.String).drop_nulls().unique(maintain_order=True)
            codes = column.cast(pl.String).cast(pl.Enum(categories)).to_physical().cast(pl.Int32)
            yield column.name, pd.Categorical.from_codes(codes.fill_null(-1).to_numpy(), categories.to_list())
        elif zone := getattr(column.dtype, "time_zone", None):
            yield column.name, pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(zone)
        else:
            yield column.name, pd.Index(column.to_numpy())


def _convert_array(array: NDArray[Any]) -> pd.DataFrame:
    """[row], [row, channel] or [series, row, channel]."""
    if array.dtype.names:
        return pd.DataFrame(array)
    if not 1 <= array.ndim <= 3 or not array.size:
        raise Error(
            f"the array has shape {array.shape}, expected [row], [row, channel] or [series, row, channel]"
        )
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(float), np.nan)
    names = ["value"] if array.ndim == 1 else [f"channel_{index}" for index in range(array.shape[-1])]
    frame = pd.DataFrame(array.reshape(-1, len(names)), columns=names)
    series_count = len(array) if array.ndim == 3 else 1
    frame.insert(0, "series", np.arange(series_count).repeat(len(frame) // series_count))
    return frame


def _list_columns(data: Data) -> Iterator[tuple[str, Any]]:
    """Each column's name and pandas values. An index that is named, or that holds times, is a column too."""
    if is_polars(data):
        yield from _list_polars_columns(data)
        return
    if isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    elif isinstance(data, Mapping):
        data = pd.DataFrame(dict(data))
    elif isinstance(data, np.ndarray | list):
        data = _convert_array(np.asanyarray(data))
    elif not isinstance(data, pd.DataFrame):
        raise TypeError(f"the data is a {type(data).__name__}, expected a data frame or an array")
    for level, name in enumerate(data.index.names):
        values = data.index.get_level_values(level)
        is_time = _is_time(values.dtype)
        if name is None and (is_time or values.dtype.kind == "O"):
            name = "time" if is_time else "index"
        if name is not None and name not in data.columns:
            yield str(name), values
    for name, values in data.items():
        yield "_".join(map(str, name)) if isinstance(name, tuple) else str(name), values


class Table:
    """An MfpInputTable, with the arrays that it points to."""

    def __init__(self, data: Data) -> None:
        columns = list(_list_columns(data))
        self.dtypes = {name: values.dtype for name, values in columns}
        is_array = isinstance(data, np.ndarray | list) and not np.asarray(data).dtype.names
        #: what the data's form implies, as deck keys
        self.settings = {"data.series": "series", "data.time": "row"} if is_array else {}
        #: whether times with a zone keep one local time of day, which then holds after a clock change
        self._follows_local_time = False
        self._arrays: list[NDArray[Any]] = []
        if not columns:
            raise Error("the data has no columns")
        converted = [
            self._convert_column(name, values.array if hasattr(values, "array") else values)
            for name, values in columns
        ]
        self.structure = c.InputTable(
            row_count=len(columns[0][1]),
            column_count=len(converted),
            columns=(c.InputColumn * len(converted))(*converted),
        )

    def _get_address(self, values: Any, dtype: type) -> int:
        self._arrays.append(np.ascontiguousarray(values, dtype))
        return self._arrays[-1].ctypes.data

    def _convert_column(self, name: str, values: Any) -> c.InputColumn:
        column = c.InputColumn(name=encode_text(name))
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.to_timestamp()
        kind = values.dtype.kind
        if kind in "iuf":
            numbers = values.to_numpy(float, na_value=np.nan)
            if kind == "f" or not (np.abs(numbers) >= MAX_EXACT_INTEGER).any():  # larger ids go as text
                column.type, column.values = c.COLUMN_REAL, self._get_address(numbers, float)
                return column
        if kind in "mM":
            times = pd.DatetimeIndex(values) if kind == "M" else pd.TimedeltaIndex(values)
            column.type = c.COLUMN_TIMESTAMP if kind == "M" else c.COLUMN_DURATION
            column.ticks_per_second = TICKS_PER_SECOND[times.unit]
            column.values = self._get_address(times.array.view("i8"), np.int64)
            if isinstance(times, pd.DatetimeIndex) and times.tz:
                self._set_zone(column, times)
            return column
        if isinstance(values, pd.Categorical):
            codes, categories = values.codes, values.categories
        else:
            codes, categories = pd.factorize(values)
        column.type, column.values = c.COLUMN_TEXT, self._get_address(codes, np.int32)
        column.string_count, column.strings = len(categories), encode_texts(map(str, categories.tolist()))
        return column

    def _set_zone(self, column: c.InputColumn, times: pd.DatetimeIndex) -> None:
        local_times = times.tz_localize(None).dropna()
        self._follows_local_time |= (local_times - local_times.normalize()).nunique() == 1
        if name := getattr(times.tz, "key", None):
            column.zone = encode_text(name)
        else:
            offsets = (times.tz_localize(None) - times.tz_convert(None)).total_seconds()
            column.utc_offsets = self._get_address(offsets.fillna(0), np.int32)

    def _find_time_dtype(self, name: str) -> Any:
        """The dtype of the column `name`, or else of the first column of times; None if there is neither."""
        first = next((dtype for dtype in self.dtypes.values() if _is_time(dtype)), None)
        return self.dtypes.get(name.strip('"'), first)

    def convert_times(self, name: str, times: NDArray[Any]) -> pd.Index:
        """Converts MfpForecastTime records to the type of the time column `name`."""
        dtype = self._find_time_dtype(name)
        if dtype is None or not _is_time(dtype):
            texts = np.strings.decode(times["text"])
            return (
                _convert_numbers(times["number"], dtype)
                if np.isfinite(times["number"]).all()
                else pd.Index(texts)
            )
        code = "m8" if dtype.kind == "m" else "M8"
        is_local = self._follows_local_time
        values = (times["seconds"] + is_local * times["utc_offset"]).astype(f"{code}[s]")
        if times["nanoseconds"].any():
            values = values + times["nanoseconds"].astype("m8[ns]")
        return _cast_times(pd.Index(values), dtype, is_local)

    def parse_times(self, name: str, texts: pd.Index) -> pd.Index:
        """Converts the times of an output file to the type of the time column `name`."""
        dtype = self._find_time_dtype(name)
        if dtype is None or not _is_time(dtype):
            numbers = np.asarray(pd.to_numeric(texts, errors="coerce"), float)
            return _convert_numbers(numbers, dtype) if np.isfinite(numbers).all() else texts
        if dtype.kind == "m":
            return _cast_times(pd.to_timedelta(texts), dtype)
        if self._follows_local_time:
            texts = texts.str.replace(r"(?<=:\d\d)(Z|[-+]\d\d:?\d\d)$", "", regex=True)
        times = pd.to_datetime(texts, format="ISO8601", utc=True).tz_convert(None)
        return _cast_times(times, dtype, self._follows_local_time)

    def restore_ids(self, name: str, ids: pd.Index) -> pd.Index:
        """Converts series ids, which are text in the library, to the type of the id column `name`."""
        dtype = self.dtypes.get(name.strip('"'))
        dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
        if dtype is None or dtype.kind not in "iuf":
            return ids
        return pd.Index(pd.to_numeric(ids)).astype(dtype)


def _is_time(dtype: Any) -> bool:
    return dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype)


def _convert_numbers(numbers: NDArray[np.float64], dtype: Any) -> pd.Index:
    is_integer = (dtype is None or dtype.kind != "f") and (numbers % 1 == 0).all()
    return pd.Index(numbers.astype(np.int64) if is_integer else numbers)


def _cast_times(times: Any, dtype: Any, is_local: bool = False) -> pd.Index:
    """`times` have no zone. If `dtype` has one, they are in UTC unless `is_local`."""
    if isinstance(dtype, pd.PeriodDtype):
        return times.to_period(dtype.freq)
    if zone := getattr(dtype, "tz", None):
        options = {"ambiguous": np.ones(len(times), bool), "nonexistent": "shift_forward"}
        times = times.tz_localize(zone if is_local else "UTC", **options).tz_convert(zone)
    unit = getattr(dtype, "unit", None) or np.datetime_data(getattr(dtype, "numpy_dtype", dtype))[0]
    return times.as_unit(unit) if unit in TICKS_PER_SECOND else times


def copy_array(address: int | None, dtype: Any, *shape: int) -> NDArray[Any]:
    """Copies an array that the library owns."""
    array: NDArray[Any] = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, address or 0, array.nbytes)
    return array


def decode_texts(texts: Any, count: int) -> list[str]:
    return [text.decode(errors="replace") for text in texts[:count]]


def convert_to_polars(frame: pd.DataFrame) -> Any:
    """polars.from_pandas would need PyArrow."""
    import polars as pl

    def convert_column(name: str, values: Any) -> pl.Series:
        if values.dtype.kind in "mM" and values.dt.unit == "s":  # Polars has no such unit
            values = values.dt.as_unit("ms")
        if zone := getattr(values.dtype, "tz", None):
            utc = pl.Series(name, values.dt.tz_convert(None).to_numpy())
            return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(str(zone))
        return pl.Series(name, values.tolist() if values.dtype.kind == "O" else values.to_numpy())

    return pl.DataFrame([convert_column(str(name), values) for name, values in frame.items()])

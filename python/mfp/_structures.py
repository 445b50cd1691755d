"""The structures and constants of include/mfp, as ctypes declarations."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_void_p,
)

import numpy as np

MUST_ABORT = 2
QUIET = 1
COMM_WORLD, COMM_SELF = -1, -2
COLUMN_REAL, COLUMN_TEXT, COLUMN_TIMESTAMP, COLUMN_DURATION = range(4)

ProgressFunction = CFUNCTYPE(c_int, c_void_p, c_char_p, c_int64, c_int64, c_char_p)
OutputFunction = CFUNCTYPE(None, c_void_p, c_char_p, c_void_p, c_int64)


class InputColumn(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("values", c_void_p),
        ("string_count", c_int32),
        ("strings", POINTER(c_char_p)),
        ("ticks_per_second", c_int64),
        ("utc_offsets", c_void_p),
        ("zone", c_char_p),
    )


class InputTable(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("row_count", c_int64),
        ("column_count", c_int32),
        ("columns", POINTER(InputColumn)),
    )


class RunRequest(Structure):
    _fields_ = (
        ("deck", c_char_p),
        ("overrides", POINTER(c_char_p)),
        ("flags", c_int),
        ("table", POINTER(InputTable)),
        ("report_progress", ProgressFunction),
        ("receive_output", OutputFunction),
        ("context", c_void_p),
    )


class RunOutcome(Structure):
    _fields_ = (("finished", c_bool), ("folder", c_char * 4096))


class Particles(Structure):
    _fields_ = (("count", c_int64), ("labels", c_void_p), ("states", c_void_p))


class FeedbackModelInfo(Structure):
    _fields_ = (("states", c_int), ("controls", c_int), ("horizon", c_double), ("sees_law", c_bool))


class ForecastOptions(Structure):
    _fields_ = (
        ("quantile_count", c_int),
        ("quantiles", c_void_p),
        ("sample_count", c_int),
        ("seed", c_int64),
    )


FORECAST_ROW = np.dtype([("series", "i4"), ("time", "i4"), ("channel", "i4")])
FORECAST_TIME = np.dtype(
    [("text", "S128"), ("number", "f8"), ("seconds", "i8"), ("nanoseconds", "i4"), ("utc_offset", "i4")]
)


class ForecastResult(Structure):
    _fields_ = (
        ("row_count", c_int64),
        ("rows", c_void_p),
        ("header", c_char_p),
        ("column_count", c_int),
        ("values", c_void_p),
        ("samples", c_void_p),
        ("series_count", c_int32),
        ("time_count", c_int32),
        ("channel_count", c_int32),
        ("series_names", POINTER(c_char_p)),
        ("times", c_void_p),
        ("channel_names", POINTER(c_char_p)),
    )

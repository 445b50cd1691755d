"""Figures, tables and labelled arrays from runs of mfp_hpc."""

from .array import Array
from .run import Run, Snapshot, find_runs, open_run
from .source import RunError

__all__ = ["Array", "Run", "RunError", "Snapshot", "find_runs", "open_run"]
__version__ = "0.2.0"

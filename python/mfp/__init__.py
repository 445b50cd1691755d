"""Forecasting, control and simulation with mfp_hpc, from Python. See doc/python.md."""

from mfp_post import __version__

from ._library import Error
from .feedback import Feedback
from .forecaster import Forecaster
from .runs import Result, run

__all__ = ["Error", "Feedback", "Forecaster", "Result", "__version__", "run"]

"""Evaluates a learned feedback on arrays."""

import ctypes
import os

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _structures as c
from ._library import Error, call_function, load_library, load_model


class Feedback:
    """The control a(t, u, x, mu) in a model.h5 of control.method = deep_graphon, or in its directory.

    States are [particle, component] in the deck's order, or [particle] if there is one component. Labels lie
    in [0, 1], and a single label applies to all particles. No call is collective.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._handle = load_model(self, "MfpFeedbackModel", path)
        info = load_library().MfpFeedbackModelGetInfo(self._handle)
        self.state_count: int = info.states
        self.control_count: int = info.controls
        self.horizon: float = info.horizon
        #: whether the control depends on the population
        self.sees_law: bool = info.sees_law

    def _convert_particles(self, labels: ArrayLike, states: ArrayLike) -> tuple[c.Particles, object]:
        """The structure, and the arrays that it points to."""
        values = np.asarray(states, float)
        if values.ndim < 2:
            values = values.reshape((-1, 1) if self.state_count == 1 else (1, -1))
        if values.ndim != 2 or values.shape[1] != self.state_count:
            raise Error(f"states has shape {np.shape(states)}, expected (particles, {self.state_count})")
        arrays = _expand_per_particle("labels", labels, len(values)), np.ascontiguousarray(values.T)
        return c.Particles(len(values), *(array.ctypes.data for array in arrays)), arrays

    def observe(self, labels: ArrayLike, states: ArrayLike, weights: ArrayLike = 1) -> None:
        """Sets the population mu for later calls. The weights need not sum to 1."""
        particles, _arrays = self._convert_particles(labels, states)
        weights = _expand_per_particle("weights", weights, particles.count)
        address = ctypes.c_void_p(weights.ctypes.data)
        call_function("MfpFeedbackModelObserve", self._handle, ctypes.byref(particles), address)

    def __call__(self, time: float, labels: ArrayLike, states: ArrayLike) -> NDArray[np.float64]:
        """The controls [particle, component], within their bounds. If `sees_law`, call `observe` first."""
        particles, _arrays = self._convert_particles(labels, states)
        controls = np.empty((self.control_count, particles.count))
        arguments = ctypes.c_double(time), ctypes.byref(particles), ctypes.c_void_p(controls.ctypes.data)
        call_function("MfpFeedbackModelEvaluate", self._handle, *arguments)
        return controls.T


def _expand_per_particle(name: str, values: ArrayLike, count: int) -> NDArray[np.float64]:
    if np.shape(values) not in ((), (count,)):
        raise Error(f"{name} has shape {np.shape(values)}, expected one number or ({count},)")
    return np.full(count, values, float)

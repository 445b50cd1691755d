"""Which datasets of a results file give the coordinates of which axes. See doc/files.md."""

from collections.abc import Hashable, Mapping
from posixpath import dirname, join

import numpy as np
import xarray as xr

from .array import Array, open_variable
from .source import Source

#: A longer coordinate, such as a snapshot's labels, gets no index, which would read all of it.
MAX_INDEXED_SIZE = 65536

#: For each axis, the datasets that may label it. Each is sought beside the array, then in the groups above.
COORDINATES = {
    "time": ("time", "path_lead", "observables/time"),
    "iteration": ("iteration",),
    "validation_iteration": ("validation_iteration",),
    "label": ("labels",),
    "particle": ("labels",),
    "bin": ("by_label/edges",),
    "state": ("trajectories/names",),
    "control": ("trajectories/control_names",),
    "channel": ("data/channels",),
    "part": ("name",),
    "level": ("quantile_level", "level"),
    "mode": ("modes",),
    "node_0": ("nodes_0",),
    "node_1": ("nodes_1",),
    "parameter": ("parameters",),
    "network": ("moments",),
}


def _get_axis_names(source: Source, name: str) -> tuple[str, ...]:
    """Valid, distinct keywords: the second `state` of a matrix becomes `other_state`."""
    shape, _, axes = source.datasets[name]
    stored = axes.split(",") if axes else ["index"] * len(shape)
    names: list[str] = []
    for axis in stored:
        axis = axis.replace(" ", "_")
        while axis in names:
            axis = f"other_{axis}"
        names.append(axis)
    return tuple(names)


def _find_nearest_dataset(source: Source, name: str, candidates: tuple[str, ...]) -> str | None:
    while name:
        name = dirname(name)
        for candidate in candidates:
            if join(name, candidate) in source.datasets:
                return join(name, candidate)
    return None


def _open_coordinate(source: Source, name: str, dim: str, size: int) -> xr.Variable | None:
    if dim == "lead":
        return xr.Variable(dim, np.arange(1, size + 1))
    if dim == "time" and name.endswith("/history"):  # steps from the origin, like the leads
        return xr.Variable(dim, np.arange(1 - size, 1))
    candidates = COORDINATES.get(dim.removeprefix("other_"), ())
    if dim == "level" and name.startswith("by_label/probabilities/"):
        candidates = (name.replace("/probabilities/", "/levels/", 1),)
    found = _find_nearest_dataset(source, name, candidates)
    if found is None or len(shape := source.datasets[found].shape) != 1 or shape[0] < size:
        return None
    if dim == "bin":
        return xr.Variable(dim, np.convolve(source.read(found), [0.5, 0.5], "valid"))
    return open_variable(source, found, (dim,))[:size]  # an array may hold only the first few names


def open_array(source: Source, name: str) -> Array:
    variable = open_variable(source, name, _get_axis_names(source, name))
    found = {str(dim): _open_coordinate(source, name, str(dim), size) for dim, size in variable.sizes.items()}
    coordinates = {dim: coordinate for dim, coordinate in found.items() if coordinate is not None}
    array = Array(variable, xr.Coordinates(coordinates, indexes={}), name=name)
    for dim, coordinate in coordinates.items():
        if coordinate.size <= MAX_INDEXED_SIZE:
            array = array.set_xindex(dim)
    return array


def merge_arrays(arrays: Mapping[str, Array]) -> xr.Dataset:
    """Where two arrays give one axis name different lengths, the later one's axis becomes ARRAY_AXIS."""
    sizes: dict[Hashable, int] = {}
    variables, coordinates = {}, {}
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].ndim):
        renamed = {dim: f"{name}_{dim}" for dim, n in array.sizes.items() if sizes.setdefault(dim, n) != n}
        array = array.rename(renamed)
        variables[name] = array.variable
        coordinates.update({dim: coordinate.variable for dim, coordinate in array.coords.items()})
    return xr.Dataset({name: v for name, v in variables.items() if name not in coordinates}, coordinates)

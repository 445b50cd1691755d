"""Datasets of an HDF5 file as xarray objects, of which only the selected part is ever read."""

from typing import Any, Self

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from .source import Index, Source, Values


class _StoredDataset(BackendArray):
    def __init__(self, source: Source, name: str) -> None:
        self.source, self.name = source, name
        self.shape, self.dtype = source.datasets[name].shape, source.datasets[name].dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        is_vectorized = isinstance(key, indexing.VectorizedIndexer)
        if not is_vectorized and 0 in (shape := indexing.LazilyIndexedArray(self, key).shape):
            return np.empty(shape, self.dtype)  # xarray and h5py each refuse some empty selections
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_selection)

    def _read_selection(self, index: Index) -> Values:
        """`index` holds integers, slices and at most one increasing array."""
        for axis, key in enumerate(key for key in index if not np.isscalar(key)):
            # HDF5 is slow on a long list, so a dense one is taken from the range that it spans.
            if isinstance(key, np.ndarray) and 8 * len(key) > np.ptp(key):
                span = tuple(slice(key[0], key[-1] + 1) if item is key else item for item in index)
                return np.take(self.source.read(self.name, span), np.asarray(key - key[0]), axis)
        return self.source.read(self.name, index)


def open_variable(source: Source, name: str, dims: tuple[str, ...]) -> xr.Variable:
    """Numbers are read on demand. Text is read at once, since its width is not known until then."""
    if source.datasets[name].dtype.kind in "SO":
        return xr.Variable(dims, source.read(name))
    return xr.Variable(dims, indexing.LazilyIndexedArray(_StoredDataset(source, name)))


def _find_indices(dim: str, coordinate: Values, key: Any) -> int | Values:
    if isinstance(key, slice):
        low = -np.inf if key.start is None else key.start
        high = np.inf if key.stop is None else key.stop
        inside = (coordinate >= low) | np.isclose(coordinate, low, rtol=1e-12, atol=0)
        inside &= (coordinate <= high) | np.isclose(coordinate, high, rtol=1e-12, atol=0)
        return np.flatnonzero(inside)[:: key.step]
    if np.ndim(key):
        return np.array([_find_indices(dim, coordinate, item) for item in np.asarray(key)], dtype=int)
    if coordinate.dtype.kind not in "UO":
        return int(np.nanargmin(np.abs(coordinate - key)))
    if key not in coordinate.tolist():
        raise KeyError(f"there is no {dim} {key!r}; there are {', '.join(coordinate[:20])}")
    return int(coordinate.tolist().index(key))


class Array(xr.DataArray):
    """An xarray.DataArray whose `sel` takes the nearest coordinate, since times and labels are rounded."""

    __slots__ = ()

    def _check_dims(self, dims: Any) -> None:
        for dim in set(dims) - set(self.dims):
            raise KeyError(
                f"{self.name} has no axis {dim!r}; it has {', '.join(map(str, self.dims)) or 'none'}"
            )

    def coordinate(self, dim: str) -> Values:
        """The times, labels or names along an axis; the indices if it has none."""
        self._check_dims([dim])
        return self[dim].values

    def tolist(self) -> Any:
        return self.values.tolist()

    def isel(self, indexers: Any = None, *arguments: Any, **keywords: Any) -> Self:
        self._check_dims(keywords.keys() - {"drop", "missing_dims"})
        return super().isel(indexers, *arguments, **keywords)

    def sel(self, indexers: Any = None, *arguments: Any, **keys: Any) -> Self:
        """With a dictionary, or any of xarray's own options, this is xarray's `sel`."""
        if indexers is not None or keys.keys() & {"method", "tolerance", "drop"}:
            return super().sel(indexers, *arguments, **keys)
        return self.isel({dim: _find_indices(dim, self.coordinate(dim), key) for dim, key in keys.items()})

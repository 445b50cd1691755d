"""One HDF5 file of a run. It is open only while it is read, so a study may hold thousands."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 2

Values = NDArray[Any]
Index = tuple[int | slice | Values, ...]


class RunError(Exception):
    """A fault in the user's files or request. The message stands alone."""


def decode_text(text: bytes | str) -> str:
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise RunError(
            f"{path} is in a newer format (version {version}) than this mfp-post reads; upgrade it"
        )


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    # Files are renamed into place once complete, so no lock is needed; many clusters have none.
    try:
        with h5py.File(path, "r", locking=False) as file:
            if decode_text(file.attrs.get("format", "")) != "mfp_hpc":
                raise RunError(f"{path} was not written by mfp_hpc")
            check_version(path, int(file.attrs["format_version"]))
            yield file
    except (OSError, RuntimeError) as error:
        raise RunError(f"cannot read {path}: {error}") from error


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: str  #: their names, between commas


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_hdf5(path) as file:
            self._stamp = self._current_stamp()
            self.attributes = {name: decode_text(value) for name, value in file.attrs.items()}

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns

    @contextmanager
    def _reopen(self) -> Iterator[h5py.File]:
        with open_hdf5(self.path) as file:
            if self._current_stamp() != self._stamp:
                raise RunError(f"{self.path} was replaced after the run was opened; open it again")
            yield file

    @cached_property
    def datasets(self) -> dict[str, Layout]:
        found = {}

        def add_dataset(name: str, item: h5py.HLObject) -> None:
            if isinstance(item, h5py.Dataset):
                found[name] = Layout(item.shape, item.dtype, decode_text(item.attrs.get("axes", "")))

        with self._reopen() as file:
            file.visititems(add_dataset)
        return found

    def read(self, name: str, index: Index = ()) -> Values:
        with self._reopen() as file:
            dataset = file[name]
            if h5py.check_string_dtype(dataset.dtype):
                return np.array(dataset.asstr("utf-8", "replace")[index], dtype=str)
            return np.asarray(dataset[index])

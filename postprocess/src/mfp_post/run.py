"""An output directory: finished, stopped, killed or still running."""

import difflib
import json
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from posixpath import basename, dirname
from typing import Any

import xarray as xr

from .array import Array
from .layout import merge_arrays, open_array
from .source import RunError, Source, check_version, open_hdf5

RUN_FILES = ("resolved.in", "summary.json", "results.h5")

#: The columns of the training curves in a checkpoint.
CURVES = {
    "loss_curve": ("iteration", "loss", "gradient_norm", "learning_rate"),
    "validation_curve": ("validation_iteration", "validation", "wasserstein"),
}


def parse_settings(deck: str) -> dict[str, str]:
    """A resolved deck, in which each setting has one line, as {"section.key": value}."""
    settings, section = {}, ""
    for line in deck.split("\n"):
        if line.startswith("["):
            section = line.strip("[] \r")
        elif "=" in line and not line.startswith("#"):
            key, value = line.split("=", 1)
            settings[f"{section}.{key.strip()}"] = value.strip()
    return settings


def _read_checkpoint_curves(path: Path) -> dict[str, Array]:
    arrays = {}
    with open_hdf5(path) as file:
        for group in ("train", *(f"sweep/{moments}" for moments in file.get("sweep", ()))):
            for curve, columns in CURVES.items():
                if f"{group}/{curve}" not in file:
                    continue
                rows = file[f"{group}/{curve}"][: file[f"{group}/{curve}_counts"][0]]
                for column, values in zip(columns, rows.T, strict=False):
                    name = f"{group}/{column}"
                    if len(rows) and (column != "wasserstein" or (values > 0).any()):
                        arrays[name] = Array(values, {columns[0]: rows[:, 0]}, columns[0], name)
    return arrays


def _list_openers(source: Source) -> dict[str, Callable[[], Array]]:
    return {name: cache(partial(open_array, source, name)) for name in source.datasets}


class _ArrayMapping(Mapping[str, Array]):
    path: Path

    @cached_property
    @abstractmethod
    def _openers(self) -> dict[str, Callable[[], Array]]:
        """For each array's name, a function that opens it."""

    def __getitem__(self, name: str) -> Array:
        if name not in self._openers:
            nearest = "".join(
                f"; the nearest is {n}" for n in difflib.get_close_matches(name, self._openers, 1)
            )
            raise KeyError(f"{self.path} has no array {name}{nearest}")
        return self._openers[name]().copy(deep=False)

    def dataset(self, group: str = "") -> xr.Dataset:
        """The arrays of one HDF5 group, such as "trajectories". Their values are read on demand."""
        arrays = {basename(name): self[name] for name in self if dirname(name) == group.strip("/")}
        if not arrays:
            groups = ", ".join(sorted({dirname(name) for name in self} - {""})) or "none"
            raise KeyError(f"{self.path} has no group {group!r}; it has {groups}")
        return merge_arrays(arrays)

    def __contains__(self, name: object) -> bool:
        return name in self._openers

    def __iter__(self) -> Iterator[str]:
        return iter(self._openers)

    def __len__(self) -> int:
        return len(self._openers)

    def __bool__(self) -> bool:
        return True

    __eq__ = object.__eq__
    __hash__ = object.__hash__


class Snapshot(_ArrayMapping):
    """All particles at one time: `labels`, `weights` and `states/NAME`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _openers(self) -> dict[str, Callable[[], Array]]:
        return _list_openers(Source(self.path))

    @property
    def time(self) -> float:
        return float(self["time"].values)


class Run(_ArrayMapping):
    """Maps the name of each dataset to an Array. Until a run has results, these are its training curves."""

    def __init__(self, path: Path) -> None:
        self.path = path
        #: summary.json; empty for a run that was killed or is still going
        self.summary: dict[str, Any] = self._read_summary()
        #: "finished", "stopped" or, without a summary, "unfinished"
        self.status: str = self.summary.get("status", "unfinished")
        resolved = path / "resolved.in"
        #: the text of resolved.in
        self.deck = (
            resolved.read_text("utf-8", "replace") if resolved.exists() else self.provenance.get("deck", "")
        )
        #: every setting as text, by "section.key"
        self.settings = parse_settings(self.deck)
        self.task: str = self.summary.get("task") or self.settings.get("run.task", "")
        if not self.task:
            raise RunError(f"{path} was not written by mfp_hpc")

    def _read_summary(self) -> dict[str, Any]:
        path = self.path / "summary.json"
        if not path.exists():
            return {}
        try:
            summary: dict[str, Any] = json.loads(path.read_bytes())
            check_version(path, summary["run"]["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(f"{path} is damaged, or was not written by mfp_hpc") from error
        return summary

    @cached_property
    def _results(self) -> Source | None:
        # While a finished run is being extended, its results.h5 is out of date.
        path = self.path / "results.h5"
        if self.summary:
            current = path.name in self.summary["run"]["files"]
        else:
            current = not (self.path / "checkpoint.h5").exists()
        return Source(path) if current and path.exists() else None

    @cached_property
    def _openers(self) -> dict[str, Callable[[], Array]]:
        if self._results:
            return _list_openers(self._results)
        checkpoint = self.path / "checkpoint.h5"
        curves = _read_checkpoint_curves(checkpoint) if checkpoint.exists() else {}
        return {name: curve.copy for name, curve in curves.items()}

    @property
    def provenance(self) -> dict[str, Any]:
        """The attributes of results.h5: versions, libraries and checksums."""
        return self._results.attributes if self._results else {}

    @cached_property
    def scalars(self) -> dict[str, Any]:
        """The summary, flat: `observables.order` stands for a nested entry."""
        flat = {}
        for name, value in self.summary.items():
            if not isinstance(value, dict):
                flat[name] = value
            elif name != "run":
                flat.update({f"{name}.{inner}": entry for inner, entry in value.items()})
        return flat

    @property
    def snapshots(self) -> list[Snapshot]:
        paths = (self.path / "snapshots").glob("[0-9]*[0-9].h5")
        return [Snapshot(path) for path in sorted(paths, key=lambda path: (len(path.name), path.name))]

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.task}, {self.status}>"


def _is_run(directory: Path) -> bool:
    return any((directory / name).is_file() for name in RUN_FILES)


def _resolve_directory(path: str | os.PathLike[str]) -> Path:
    directory = Path(path).expanduser()
    if not directory.exists():
        raise RunError(f"there is no directory {directory}")
    if directory.is_dir():
        return directory
    if directory.name not in (*RUN_FILES, "model.h5", "checkpoint.h5"):
        raise RunError(
            f"{directory} is no output directory of mfp_hpc; give the directory that holds summary.json"
        )
    return directory.parent


def open_run(path: str | os.PathLike[str]) -> Run:
    """Opens an output directory."""
    directory = _resolve_directory(path)
    if not _is_run(directory):
        raise RunError(f"{directory} holds no run: it has none of {', '.join(RUN_FILES)}")
    return Run(directory)


def _find_run_directories(directory: Path, visited: set[Path]) -> Iterator[Path]:
    if directory.resolve() in visited:
        return
    visited.add(directory.resolve())
    if _is_run(directory):
        yield directory
    else:
        for inner in sorted(directory.iterdir()):
            if inner.is_dir() and not inner.name.startswith("."):
                yield from _find_run_directories(inner, visited)


def find_runs(*paths: str | os.PathLike[str]) -> list[Run]:
    """Opens each run at or below these directories, once. A run's previous/ is left out."""
    found: dict[Path, Path] = {}
    for path in paths:
        directories = list(_find_run_directories(_resolve_directory(path), set()))
        if not directories:
            raise RunError(f"{path} holds no run: no directory there has any of {', '.join(RUN_FILES)}")
        found.update({directory.resolve(): directory for directory in directories})
    return [Run(directory) for directory in found.values()]

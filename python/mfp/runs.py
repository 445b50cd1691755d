"""Runs a deck or a dictionary of settings."""

import ctypes
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mfp_post import Run

from . import _structures as c
from ._frames import Data, Table
from ._library import Communicator, Error, call_function, encode_text, encode_texts, get_communicator
from ._progress import monitor_progress
from .feedback import Feedback

Settings = Mapping[str, Any]


class Result(Run):
    """A run's outputs: `summary`, `dataset(group)`, `result[name]` and all else that mfp_post.Run has."""

    _temporary_directory: object = None  # deleted with the result

    def feedback(self) -> Feedback:
        """The learned feedback of a control run."""
        return Feedback(self.path)

    def report(self, directory: str | os.PathLike[str] | None = None) -> Path:
        """Does what `mfp-post report` does, and returns the path of the page."""
        from mfp_post.command import REPORT_DIRECTORY
        from mfp_post.report import Options, write_report

        return write_report([self], Path(directory or self.path / REPORT_DIRECTORY), Options())

    def figures(self) -> dict[str, Any]:
        """The report's Matplotlib figures, by name."""
        from mfp_post.figures import canvas, plot_run

        with canvas.use_style():
            return {plot.name: plot.figure for plot in plot_run(self, ())}


def _format_item(item: Any) -> str:
    return '"' + str(item).replace('"', '""') + '"' if isinstance(item, str | os.PathLike) else str(item)


def format_value(value: Any) -> str:
    """A value in a deck's syntax. Text is taken as typed in a deck, except as an item of a list."""
    if isinstance(value, list | tuple | range | np.ndarray):
        return ", ".join(map(_format_item, value))
    return "" if value is None else _format_item(value) if isinstance(value, os.PathLike) else str(value)


def _flatten_settings(settings: Settings) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{name}", item) for name, item in _flatten_settings(value))
        else:
            yield key, value


def _format_override(key: str, value: Any) -> str:
    is_formula = key.partition(".")[0] in ("equations", "graphons", "observables")
    if is_formula and isinstance(value, list | tuple | np.ndarray):
        return f"{key}=[{', '.join(map(str, value))}]"
    return f"{key}={format_value(value)}"


def run(
    deck: str | os.PathLike[str] | Settings,
    overrides: Settings | None = None,
    comm: Communicator | None = None,
    *,
    data: Data | None = None,
    in_memory: bool = False,
    progress: bool = True,
    verbose: bool = False,
) -> Result:
    """Does what `mfp_hpc DECK OVERRIDES` does. It is collective over `comm`, by default all ranks of the job.

    `deck` is a path or a dictionary. Dictionaries are flat, {"model.steps": 50}, or nested by section.
    `data` is a frame or an array that takes the place of data.path. With `in_memory` there is no output
    directory and no checkpoint, and the outputs last as long as the result. `verbose` prints the log.
    """
    path, sections = (None, deck) if isinstance(deck, Mapping) else (encode_text(deck), {})
    table = data if isinstance(data, Table | None) else Table(data)
    implied = table.settings if table else {}
    settings = [*implied.items(), *_flatten_settings(sections), *_flatten_settings(overrides or {})]
    handle, rank, _ = get_communicator(comm)
    request = c.RunRequest(
        deck=path,
        overrides=encode_texts(_format_override(*setting) for setting in settings),
        flags=0 if verbose else c.QUIET,
        table=ctypes.pointer(table.structure) if table else None,
    )
    outputs: dict[str, bytes] = {}
    if in_memory:
        request.receive_output = c.OutputFunction(
            lambda _, name, start, size: outputs.update({name.decode(): ctypes.string_at(start, size)})
        )
    outcome = c.RunOutcome()
    with monitor_progress(progress and not verbose and rank == 0) as report_progress:
        request.report_progress = c.ProgressFunction(report_progress)
        call_function("MfpRunRequestExecute", handle, ctypes.byref(request), ctypes.byref(outcome))
    result = _open_outputs(outputs) if in_memory else Result(Path(os.fsdecode(outcome.folder)))
    if result.summary.get("stopped_by") == "callback":
        raise KeyboardInterrupt("another rank was interrupted")
    if in_memory and not outcome.finished:
        raise Error(f"the run was stopped by {result.summary['stopped_by']}; set run.output to resume it")
    return result


def _open_outputs(outputs: Mapping[str, bytes]) -> Result:
    """Each rank gets a private copy, since nodes may share no temporary directory."""
    directory = tempfile.TemporaryDirectory(prefix="mfp-")
    for name, content in outputs.items():
        path = Path(directory.name, name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    result = Result(Path(directory.name))
    result._temporary_directory = directory
    return result

"""Sorts runs into variants: those that differ in nothing but their seed."""

import math
import os
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .run import Run, parse_settings
from .source import RunError, decode_text, open_hdf5

#: Settings that cannot change a result.
IGNORED_KEYS = ("run.wall_limit", "run.checkpoint_every", "run.ranks_per_population", "data.source")

#: Settings that only change how a model is tested.
EVALUATION_KEYS = (
    "forecast.history_noise",
    "forecast.noisy_share",
    "forecast.reference_predictors",
    "forecast.saved_windows",
)

#: What makes one experiment another. Wherever these, or the formulas, differ, a variant's label says so.
PRIMARY_KEYS = (
    "run.task",
    "data.path",
    "control.method",
    "control.equilibrium",
    "forecast.agent",
    "forecast.graphon",
    "data.horizon",
    "forecast.predictors",
    "forecast.history_noise",
    "forecast.noisy_share",
    "operator.target",
    "operator.transport",
    "operator.moments",
)
FORMULAS = ("graphons.", "equations.")

#: Automatic settings follow others, so several may tell the same variants apart. The later go unnamed first.
KEY_PRIORITY = (
    "model.particles",
    "train.iterations",
    "ranks",
    "",
    "train.",
    "record.",
    "run.",
    "status",
    "trained.",
    "checksum",
)
MAX_LABEL_LENGTH = 56


class SeedStatistics(NamedTuple):
    mean: float
    standard_deviation: float  #: the sample's; NaN for one seed
    values: list[float]  #: one for each seed


def parse_number(text: object) -> float | None:
    try:
        number = float(str(text))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _merge_training_settings(settings: dict[str, str]) -> dict[str, str]:
    """Puts how a loaded model was made in place of its path, so that its seeds are one variant."""
    try:
        with open_hdf5(Path(settings["run.load"].strip('"'))) as model:
            training_settings = parse_settings(decode_text(model.attrs["deck"])) | {
                "checksum": decode_text(model.attrs["data_checksum"])
            }
    except RunError:
        return settings  # the model has gone, so only its path tells it from another
    changed = {
        f"trained.{key}": value
        for key, value in training_settings.items()
        if settings.get(key, value) != value and not key.startswith(("run.", *EVALUATION_KEYS))
    }
    return (
        training_settings | settings | changed | {"run.seed": training_settings["run.seed"], "run.load": ""}
    )


def _get_effective_settings(run: Run) -> tuple[dict[str, str], str]:
    """All else that decides a run's results, and its seed."""
    settings = run.settings | {"status": run.status, "checksum": run.provenance.get("data_checksum", "")}
    if settings.get("run.load"):
        settings = _merge_training_settings(settings)
    seed = settings.pop("run.seed", "")
    return {key: value for key, value in settings.items() if key not in IGNORED_KEYS}, seed


@dataclass
class Variant:
    settings: dict[str, str]
    seeds: dict[str, list[Run]]
    label: str = ""

    @property
    def runs(self) -> list[Run]:
        return [run for repeats in self.seeds.values() for run in repeats]

    def compute_statistics(self, metric: str) -> SeedStatistics | None:
        """Over the seeds; one that was run again counts once. NaN if any seed has no value."""
        found = [[run.scalars.get(metric) for run in repeats] for repeats in self.seeds.values()]
        if not any(metric in run.scalars for run in self.runs):
            return None
        values = [statistics.fmean(math.nan if v is None else v for v in repeats) for repeats in found]
        mean = statistics.fmean(values)
        deviation = statistics.stdev(values) if len(values) > 1 and math.isfinite(mean) else math.nan
        return SeedStatistics(mean, deviation, values)

    def row(self, keys: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.settings.get(key, "") for key in keys)


def _group_by_settings(described: Iterable[tuple[Run, dict[str, str], str]]) -> list[Variant]:
    variants: dict[frozenset[tuple[str, str]], Variant] = {}
    for run, settings, seed in described:
        variant = variants.setdefault(frozenset(settings.items()), Variant(settings, defaultdict(list)))
        variant.seeds[seed].append(run)
    return list(variants.values())


def _get_key_priority(key: str) -> int:
    if key in PRIMARY_KEYS:
        return PRIMARY_KEYS.index(key)
    return len(PRIMARY_KEYS) + KEY_PRIORITY.index(max(filter(key.startswith, KEY_PRIORITY), key=len))


def get_relative_names(runs: Sequence[Run]) -> dict[Run, str]:
    """Each run's path below the directory that holds them all."""
    paths = [Path(os.path.abspath(run.path)) for run in runs]
    common = os.path.commonpath([path.parent for path in paths])
    return {run: str(path.relative_to(common)) for run, path in zip(runs, paths, strict=True)}


def describe_settings(keys: Iterable[str], values: Iterable[str]) -> str:
    parts = []
    for key, value in zip(keys, values, strict=True):
        name = key.partition(".")[2] or key
        if key == "data.path":
            value = Path(value).name
        if value:
            parts.append(value if key in PRIMARY_KEYS[:4] else f"{name} = {value}")
    return ", ".join(parts)


class Study:
    """`varying` are the settings that differ among the variants, and `keys` the few that tell them apart."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = list(runs)
        self.names = get_relative_names(runs)
        described = [(run, *_get_effective_settings(run)) for run in runs]
        self.variants = _group_by_settings(described)
        repeated = (repeats for variant in self.variants for repeats in variant.seeds.values())
        if any(len({run.summary.get("ranks") for run in repeats}) > 1 for repeats in repeated):
            self.variants = _group_by_settings(
                (run, settings | {"ranks": str(run.summary.get("ranks", ""))}, seed)
                for run, settings, seed in described
            )
        all_items = dict.fromkeys(key for variant in self.variants for key in variant.settings)
        self.varying = sorted(
            (key for key in all_items if self._count_distinct([key]) > 1), key=_get_key_priority
        )
        self.keys = list(self.varying)
        for key in reversed(self.varying):
            fewer = [other for other in self.keys if other != key]
            if (
                key not in PRIMARY_KEYS
                and not key.startswith(FORMULAS)
                and self._count_distinct(fewer) == len(self.variants)
            ):
                self.keys = fewer
        self.labelled_by_directory = self._assign_labels()
        if not self.labelled_by_directory:
            self.variants.sort(key=lambda v: [(parse_number(text) or 0, text) for text in v.row(self.keys)])

    def _count_distinct(self, keys: Sequence[str]) -> int:
        return len({variant.row(keys) for variant in self.variants})

    def _assign_labels(self) -> bool:
        """By the keys where that is brief and clear, or else, returning True, by the runs' directories."""
        labels = [describe_settings(self.keys, variant.row(self.keys)) for variant in self.variants]
        clear = len(set(labels)) == len(labels) and all(
            0 < len(label) <= MAX_LABEL_LENGTH for label in labels
        )
        for variant, label in zip(self.variants, labels, strict=True):
            more = f" and {len(variant.runs) - 1} more" if len(variant.runs) > 1 else ""
            variant.label = label if clear else self.names[variant.runs[0]] + more
        return not clear

    @property
    def unlabelled_keys(self) -> list[str]:
        """The settings that differ, and that the labels do not show."""
        shown = ("status", "checksum", *([] if self.labelled_by_directory else self.keys))
        return [key for key in self.varying if key not in shown]

    def split_by_task(self) -> dict[str, "Study"]:
        tasks = dict.fromkeys(run.task for run in self.runs)
        if len(tasks) == 1:
            return dict.fromkeys(tasks, self)
        return {task: Study([run for run in self.runs if run.task == task]) for task in tasks}

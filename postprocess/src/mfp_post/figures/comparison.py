"""Several runs of one task: their scores against what differs among them, and their curves together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..study import EVALUATION_KEYS, Study, Variant, describe_settings, parse_number
from ..table import choose_metrics
from . import canvas
from .canvas import (
    BLUE,
    GREY,
    Plot,
    add_legend,
    create_grid,
    create_panels,
    format_legend_entry,
    shorten_text,
)
from .particles import list_observables
from .training import VALIDATION_NAMES

MAX_LINES, MAX_ROWS, MAX_PANELS, MAX_BANDS = 12, 60, 6, 4

SCORES = {
    "test_mse": "test MSE",
    "test_crps": "test CRPS, scaled",
    "test_mae": "test MAE",
    "wasserstein_squared": "W₂² to a large population",
    "cost": "cost",
    "gap": "relative gap to Riccati",
    "exploitability": "exploitability",
    "relative_error": "relative error",
}

#: The papers' studies: the file, the title and the axis.
STUDIES = {
    "forecast.predictors": ("predictor_count", "Error by number of predictors", "predictors N"),
    "forecast.history_noise": ("noise", "Error by noise in the history", "noise, in z-scores"),
    "forecast.noisy_share": (
        "noisy_share",
        "Error by share of noisy observations",
        "share of the history with noise",
    ),
    "operator.moments": ("moments", "Error by number of moments", "moments"),
}

Lines = Mapping[str, Sequence[tuple[float, Variant]]]


def _metric_varies(study: Study, metric: str) -> bool:
    values = [value for run in study.runs if (value := parse_number(run.scalars.get(metric))) is not None]
    return bool(values) and np.ptp(values) > 1e-6 * np.abs(values).max()


def _select_scores(study: Study) -> dict[str, str]:
    names = [name for name in choose_metrics(study) if name in SCORES or name.startswith("observables.")]
    names = [name for name in names if _metric_varies(study, name)]
    return {name: SCORES.get(name, shorten_text(name.partition(".")[2])) for name in names[:MAX_PANELS]}


def group_into_lines(study: Study, key: str) -> Lines:
    """The variants in which `key` is a number, in order, on one line for each choice of the other keys."""
    others = [other for other in study.keys if other != key]
    lines = defaultdict(list)
    for variant in study.variants:
        if (value := parse_number(variant.settings.get(key))) is not None:
            lines[describe_settings(others, variant.row(others))].append((value, variant))
    return {label: sorted(line, key=lambda point: point[0]) for label, line in lines.items()}


def _draw_lines(axes: Axes, lines: Lines, metric: str) -> None:
    for number, (label, line) in enumerate(lines.items()):
        points = [
            (x, seed_statistics)
            for x, variant in line
            if (seed_statistics := variant.compute_statistics(metric))
        ]
        style = canvas.get_line_style(number)
        xs = [x for x, _ in points]
        axes.plot(
            xs,
            [seed_statistics.mean for _, seed_statistics in points],
            **style,
            marker="o",
            label=format_legend_entry(label or "these runs"),
        )
        endpoints = [
            (min(seed_statistics.values), max(seed_statistics.values)) for _, seed_statistics in points
        ]
        axes.vlines(
            xs,
            [low for low, _ in endpoints],
            [high for _, high in endpoints],
            color=style["color"],
            linewidth=0.9,
        )


def _draw_ridge(axes: Axes, lines: Lines) -> None:
    for line in lines.values():
        points = [
            (x, seed_statistics.mean)
            for x, variant in line
            if (seed_statistics := variant.compute_statistics("linear_mse"))
        ]
        axes.plot(*np.reshape(points, (-1, 2)).T, "--", color=GREY, linewidth=0.9, label="ridge regression")


def _plot_scores_by_key(study: Study, key: str, lines: Lines) -> Plot:
    name, title, axis = STUDIES.get(key, (f"by-{key}", f"Scores by {key}", shorten_text(key)))
    scores = _select_scores(study)
    figure, panels = create_panels(len(scores))
    for axes, (metric, label) in zip(panels, scores.items(), strict=True):
        _draw_lines(axes, lines, metric)
        if metric == "test_mse" and key in EVALUATION_KEYS:
            _draw_ridge(axes, lines)
        axes.set(xlabel=axis, ylabel=label)
        canvas.set_value_ticks(axes.xaxis, [x for line in lines.values() for x, _ in line])
        canvas.fit_scale(axes.yaxis)
    if len(lines) > 1 or key in EVALUATION_KEYS:
        add_legend(figure)
    others = [other for other in study.unlabelled_keys if other not in study.keys]
    also = f" The runs also differ in {shorten_text(', '.join(others), 200)}." if others else ""
    return Plot(
        name, title, f"Means over the seeds. Bars reach from the lowest seed to the highest.{also}", figure
    )


def _plot_parameter_studies(study: Study) -> Iterator[Plot]:
    found = {key: group_into_lines(study, key) for key in study.keys if key != "ranks"}
    lengths = {
        key: max(map(len, lines.values())) for key, lines in found.items() if 0 < len(lines) <= MAX_LINES
    }
    for key, length in lengths.items():
        if length >= max(2, min(3, max(lengths.values()))):
            yield _plot_scores_by_key(study, key, found[key])


def _plot_variant_scores(study: Study) -> Plot:
    scores, variants = dict(list(_select_scores(study).items())[:3]), study.variants[:MAX_ROWS]
    figure, grid = create_grid(1, len(scores), 0.4 + 0.26 * len(variants), sharey=True)
    figure.set_figwidth(canvas.WIDTH)
    for axes, (metric, label) in zip(grid[0], scores.items(), strict=True):
        for row, variant in enumerate(variants):
            if seed_statistics := variant.compute_statistics(metric):
                axes.plot(
                    seed_statistics.values,
                    [row] * len(seed_statistics.values),
                    "|",
                    color=GREY,
                    markersize=9,
                    label="one seed",
                )
                axes.plot(seed_statistics.mean, row, "o", color=BLUE, label="mean")
        axes.set(xlabel=label, ylim=(len(variants) - 0.5, -0.5), xmargin=0.1)
        axes.grid(True)
        axes.locator_params("x", nbins=3)
        canvas.fit_scale(axes.xaxis)
    grid[0, 0].set_yticks(range(len(variants)), [shorten_text(variant.label, 44) for variant in variants])
    if any(len(variant.seeds) > 1 for variant in variants):
        add_legend(figure)
    truncation_note = (
        f" The first {MAX_ROWS} of {len(study.variants)}." if len(study.variants) > MAX_ROWS else ""
    )
    return Plot("scores", "Scores", f"Each variant's seeds, and their mean.{truncation_note}", figure)


def _choose_styles(variants: Sequence[Variant], keys: Sequence[str]) -> list[dict[str, Any]]:
    """The colour follows the last key and the dashes the others, if there are enough of both."""
    colours = list(dict.fromkeys(variant.row(keys[-1:]) for variant in variants))
    dashes = list(dict.fromkeys(variant.row(keys[:-1]) for variant in variants))
    if len(variants) <= 3 or len(colours) > 6 or len(dashes) > 4:
        return [canvas.get_line_style(number) for number in range(len(variants))]
    return [
        canvas.get_line_style(colours.index(v.row(keys[-1:])) + 6 * dashes.index(v.row(keys[:-1])))
        for v in variants
    ]


def _draw_variant_curves(axes: Axes, study: Study, name: str) -> None:
    """Each variant's mean curve, in a band from its lowest seed to its highest."""
    variants = study.variants[:MAX_LINES]
    for variant, style in zip(variants, _choose_styles(variants, study.keys), strict=True):
        arrays = [repeats[0][name] for repeats in variant.seeds.values() if name in repeats[0]]
        if not arrays:
            continue
        grids = [array[array.dims[0]].values for array in arrays]
        x = min(grids, key=lambda grid: grid[-1])  # seeds that were stopped have come unequally far
        curves = np.array([np.interp(x, grid, a.values) for grid, a in zip(grids, arrays, strict=True)])
        max_count = 100 if name == "train/loss" else canvas.MAX_POINTS
        x, curves = canvas.average_blocks(x, max_count), canvas.average_blocks(curves, max_count)
        axes.plot(
            x, curves.mean(0), **style, marker="o" * (len(x) < 4), label=format_legend_entry(variant.label)
        )
        if len(curves) > 1 and len(variants) <= MAX_BANDS:
            axes.fill_between(x, curves.min(0), curves.max(0), color=style["color"], alpha=0.18, linewidth=0)


def _plot_curves(
    study: Study, file: str, title: str, x_name: str, names: Mapping[str, str]
) -> Iterator[Plot]:
    runs = [run for variant in study.variants[:MAX_LINES] for run in variant.runs]
    names = {name: label for name, label in names.items() if any(name in run for run in runs)}
    if not names:
        return
    figure, panels = create_panels(len(names))
    for axes, (name, label) in zip(panels, names.items(), strict=True):
        _draw_variant_curves(axes, study, name)
        axes.set(xlabel=x_name, ylabel=label)
        if file != "observables":
            canvas.set_integer_ticks(axes.xaxis)
        if file == "training":
            canvas.fit_scale(axes.yaxis)
    add_legend(figure)
    truncation_note = (
        f" The first {MAX_LINES} of {len(study.variants)} variants."
        if len(study.variants) > MAX_LINES
        else ""
    )
    yield Plot(
        file,
        title,
        f"Means over the seeds. Any bands reach from the lowest seed to the highest.{truncation_note}",
        figure,
    )


def create_plots(study: Study) -> Iterator[Plot]:
    if _select_scores(study):
        studies = list(_plot_parameter_studies(study))
        yield from studies or [_plot_variant_scores(study)]
    validation = VALIDATION_NAMES.get(study.runs[0].task, "validation error")
    curves = {
        "train/loss": "loss",
        "train/validation": validation,
        "train/wasserstein": "Wasserstein distance",
    }
    if "control.method" in study.varying:
        curves["train/loss"] = "loss, which each method defines"
    yield from _plot_curves(study, "training", "Training", "iteration", curves)
    errors = {"errors/by_lead/mse": "test MSE", "errors/by_lead/coverage_90": "share inside the 90% interval"}
    yield from _plot_curves(study, "errors_by_lead", "Errors by lead", "sampling steps ahead", errors)
    observables = list(dict.fromkeys(name for run in study.runs for name in list_observables(run)))[
        :MAX_PANELS
    ]
    yield from _plot_curves(
        study,
        "observables",
        "Observables",
        "time t",
        {f"observables/{n}": shorten_text(n) for n in observables},
    )

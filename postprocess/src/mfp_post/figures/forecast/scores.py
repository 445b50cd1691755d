"""Test scores beside the baselines, calibration, and the ensemble's members."""

import numpy as np

from ...run import Run
from .. import canvas
from ..canvas import AMBER, BLUE, GREEN, GREY, INK, Plot, add_legend, create_grid, create_panels, shorten_text
from .windows import describe_step

MAX_BARS = 24

FORECASTERS = {
    "mse": ("this model", BLUE),
    "linear_mse": ("ridge regression", GREEN),
    "last_value_mse": ("last value", GREY),
    "seasonal_naive_mse": ("seasonal naive", AMBER),
}


def _list_forecasters(run: Run) -> dict[str, tuple[str, str]]:
    return {name: style for name, style in FORECASTERS.items() if f"errors/{name}" in run}


def plot_errors_by_lead(run: Run) -> Plot:
    figure, (errors, coverage) = create_panels(2)
    lead = run["errors/by_lead/mse"].coordinate("lead")
    marker = "o" * (len(lead) <= 12 or bool(np.isnan(run["errors/by_lead/mse"].values).any()))
    for name, (label, colour) in _list_forecasters(run).items():
        errors.plot(lead, run[f"errors/by_lead/{name}"].values, color=colour, marker=marker, label=label)
    if not canvas.fit_scale(errors.yaxis, 200):
        errors.set_ylim(bottom=0)
    errors.set_ylabel("test MSE, in z-scores")
    covered = 100 * run["errors/by_lead/coverage_90"].values
    coverage.axhline(90, color=INK, linewidth=0.7, linestyle="--")
    coverage.plot(lead, covered, color=BLUE, marker=marker)
    coverage.set(ylabel="truth inside the interval (%)", ylim=(min(70, np.nanmin(covered) - 5), 101))
    for axes in (errors, coverage):
        axes.set_xlabel(f"{describe_step(run)} ahead")
        canvas.set_integer_ticks(axes.xaxis)
    add_legend(figure)
    return Plot(
        "errors_by_lead",
        "Errors by lead",
        "Over all test windows. The dashed line is the nominal 90%.",
        figure,
    )


def plot_errors_by_channel(run: Run) -> Plot:
    errors = run["errors/by_channel/mse"]
    shown = np.sort(np.argsort(-np.nan_to_num(errors.values, nan=-1), kind="stable")[:MAX_BARS])
    figure, (axes,) = create_panels(1, 0.5 + 0.22 * len(shown))
    for (name, (label, colour)), marker in zip(_list_forecasters(run).items(), "oDs^", strict=False):
        values = run[f"errors/by_channel/{name}"].values[shown]
        axes.plot(values, range(len(shown)), marker, color=colour, label=label, zorder=3 + (name == "mse"))
    axes.set_yticks(range(len(shown)), [shorten_text(name) for name in errors.coordinate("channel")[shown]])
    axes.set(xlabel="test MSE, in z-scores", ylim=(len(shown) - 0.5, -0.5))
    if not canvas.fit_scale(axes.xaxis, 30):
        axes.set_xlim(left=0)
    add_legend(figure)
    truncation_note = (
        f", for the worst {len(shown)} of {errors.shape[0]} channels" if errors.shape[0] > len(shown) else ""
    )
    return Plot(
        "errors_by_channel", "Errors by channel", f"Over all test windows and leads{truncation_note}.", figure
    )


def plot_calibration(run: Run) -> Plot:
    figure, (calibration, errors) = create_panels(2)
    levels, frequencies = (run[f"calibration/{name}"].values for name in ("level", "frequency"))
    calibration.plot([0, 1], [0, 1], color=INK, linewidth=0.7, linestyle="--")
    calibration.plot(levels, frequencies, color=BLUE, marker="o", markersize=3)
    calibration.set(xlabel="quantile level", ylabel="fraction of truths below it", xlim=(0, 1), ylim=(0, 1))
    for name, label, colour, style in (
        ("mase", "MASE", BLUE, "-"),
        ("crps", "scaled CRPS", BLUE, ":"),
        ("seasonal_naive_mase", "MASE of seasonal naive", AMBER, "-"),
    ):
        curve = run[f"errors/by_lead/{name}"]
        errors.plot(
            curve.coordinate("lead"),
            curve.values,
            color=colour,
            linestyle=style,
            marker="o" * (curve.size <= 12),
            label=label,
        )
    errors.set(xlabel=f"{describe_step(run)} ahead", ylabel="scaled error", ylim=(0, None))
    canvas.set_integer_ticks(errors.xaxis)
    add_legend(figure)
    caption = (
        "Over all test windows. Calibrated quantiles follow the diagonal. "
        "Errors are scaled for each series, so that no series dominates."
    )
    return Plot("calibration", "Calibration and scaled errors", caption, figure)


def plot_members(run: Run) -> Plot:
    names = [name.replace("_", " ") for name in run["parts/name"].values]
    score = "crps" if "parts/validation_crps" in run else "mse"
    figure, grid = create_grid(1, 2, 0.2 + 0.25 * len(names), sharey=True)
    for axes, name, title in zip(
        grid[0],
        (f"validation_{score}", "weight"),
        (f"validation {score.upper()}", "weight in the forecast"),
        strict=True,
    ):
        axes.bar_label(
            axes.barh(names, run[f"parts/{name}"].values, 0.6, color=BLUE),
            fmt="%.3g",
            padding=3,
            fontsize=7.5,
        )
        axes.set(xlabel=title, xmargin=0.15, ylim=(len(names) - 0.5, -0.5))
    caption = "The forecast combines these members, with weights fitted on the validation windows."
    return Plot("parts", "Ensemble members", caption, figure)

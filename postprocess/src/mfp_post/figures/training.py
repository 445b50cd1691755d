"""The course of training, for every task that trains."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from ..run import Run
from .canvas import BLUE, RED, Plot, average_blocks, create_panels, fit_scale, set_integer_ticks

VALIDATION_NAMES = {"forecast": "validation error", "operator": "relative error on validation laws"}


def _draw_training_curve(axes: Axes, run: Run, name: str, title: str) -> None:
    iteration, values = run["train/iteration"].values, run[name].values
    blocks = min(80, max(20, len(values) // 8))
    axes.plot(iteration, values, color=BLUE, alpha=0.25, linewidth=0.5, rasterized=True)
    axes.plot(
        average_blocks(iteration, blocks),
        average_blocks(values, blocks),
        color=BLUE,
        marker="o" * (len(values) == 1),
    )
    axes.set(xlabel="iteration", ylabel=title)
    set_integer_ticks(axes.xaxis)
    fit_scale(axes.yaxis)


def _draw_validation_curve(axes: Axes, run: Run, name: str, title: str) -> None:
    iteration = run["train/validation_iteration"].values
    axes.plot(iteration, run[name].values, color=RED, marker="o" * (len(iteration) <= 40), markersize=3)
    axes.set(xlabel="iteration", ylabel=title)
    set_integer_ticks(axes.xaxis)
    fit_scale(axes.yaxis)


def create_plots(run: Run) -> Iterator[Plot]:
    if "train/loss" not in run:
        return
    validated = "train/validation" in run
    figure, axes = create_panels(2 + validated)
    _draw_training_curve(axes[0], run, "train/loss", "loss")
    _draw_training_curve(axes[-1], run, "train/gradient_norm", "norm of the gradient")
    if validated:
        _draw_validation_curve(
            axes[1], run, "train/validation", VALIDATION_NAMES.get(run.task, "validation error")
        )
    yield Plot(
        "training",
        "Training",
        "Pale lines show every recorded iteration, and dark ones their local mean.",
        figure,
    )

    if "train/wasserstein" in run and np.isfinite(run["train/wasserstein"].values).any():
        figure, axes = create_panels(1)
        _draw_validation_curve(axes[0], run, "train/wasserstein", "Wasserstein distance")
        caption = (
            "The distance between one window's populations before and after an update, which is one stage of "
            "fictitious play. It shrinks as play settles, and also as the step size decays."
        )
        yield Plot("wasserstein", "Distance between successive stages", caption, figure)

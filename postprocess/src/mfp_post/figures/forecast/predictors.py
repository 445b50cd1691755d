"""The predictors of the paper's model and of the point forecaster, and their graphon."""

import numpy as np

from ...run import Run
from .. import canvas
from ..canvas import RED, Plot, add_legend, create_grid, shorten_text
from .windows import (
    MAX_COLUMNS,
    describe_step,
    draw_history,
    draw_truth,
    format_window_title,
    read_in_data_units,
)


def plot_predictors(run: Run, group: str, channels: list[int]) -> Plot:
    paths = run[f"{group}/paths"]
    lead, names = paths.coordinate("time"), paths.coordinate("channel")
    labels, weights = (run[f"{group}/{name}"].isel(window=0).values for name in ("labels", "shares"))
    shown = canvas.sample_indices(len(labels), 128)
    # With forecast.start = observed, a predictor waits until the time of its observation.
    starts = (labels[shown] - 1) * -lead[0]
    times = np.maximum(lead, starts[:, None])
    figure, grid = create_grid(
        len(channels) + 1, 1, 1.5, sharex=True, height_ratios=[2] * len(channels) + [1]
    )
    figure.set_figwidth(canvas.WIDTH)
    *panels, vote = grid[:, 0]
    for axes, channel in zip(panels, channels, strict=True):
        states = read_in_data_units(run, f"{group}/paths", 0, channel)
        lines = canvas.draw_paths(axes, times, states.T[shown], labels[shown])
        canvas.draw_points(axes, starts, states[0, shown], labels[shown])
        draw_history(axes, run, group, 0, channel, max(-lead[0], lead[-1] / 4))
        draw_truth(axes, run, group, 0, channel)
        ahead = lead >= 0
        axes.plot(lead[ahead], (states * weights).sum(1)[ahead], color=RED, linewidth=1.8, label="vote")
        axes.set_ylabel(shorten_text(names[channel], 22))
    canvas.draw_paths(vote, times, weights.T[shown], labels[shown])
    vote.set(xlabel=f"{describe_step(run)} from the forecast's origin", ylabel="share of\nthe vote")
    vote.set_ylim(0, 1.1 * weights.max())
    figure.align_ylabels()
    canvas.add_colour_bar(figure, lines, grid, "label u")
    add_legend(figure)
    caption = (
        "The leading population, on the first window. Each predictor starts from one past observation, "
        "whose time is its label: 0 is the oldest in the context, and 1 the origin. "
        "Their vote is this population's forecast."
    )
    return Plot("predictors", "The predictors' paths", caption, figure)


def plot_graphon(run: Run, group: str) -> Plot:
    windows = canvas.sample_indices(run[f"{group}/graphon"].sizes["window"], MAX_COLUMNS)
    weights = run[f"{group}/graphon"].isel(window=windows).values
    colours = canvas.choose_colours(weights)
    figure, grid = create_grid(1, len(windows), 2.1, sharey=True)
    for axes, window, values in zip(grid[0], windows, weights, strict=True):
        edges = canvas.compute_cell_edges(run[f"{group}/labels"].isel(window=window).values, 0, 1)
        mesh = canvas.draw_heat_map(axes, edges, edges, values.T, **colours)
        axes.set(xlabel="label v of the other", title=format_window_title(run, group, window))
    grid[0, 0].set_ylabel("label u")
    canvas.add_colour_bar(figure, mesh, grid, "W(u, v)")
    caption = (
        "How strongly predictor u feels predictor v, averaged over the time steps. Each cell is one pair."
    )
    return Plot("graphon", "The learned graphon", caption, figure)

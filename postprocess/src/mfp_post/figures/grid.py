"""The grid method's solution: state probabilities, densities, value functions and controls."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..array import Array
from ..run import Run
from ..source import Values
from . import canvas
from .canvas import INK, Plot, create_grid, shorten_text
from .particles import MAX_TIMES, plot_levels

MAX_CONTROLS, MAX_LABELS = 2, 24
MODE_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.")
MIN_RELATIVE_DENSITY = 1e-4  #: States with less than this fraction of the peak density are not drawn.


def _list_decisions(run: Run) -> dict[str, Array]:
    controls = [name for name in run if name.startswith("grid/controls/")][:MAX_CONTROLS]
    return {"value": run["grid/value"]} | {
        f"control {shorten_text(name.rpartition('/')[2], 12)}": run[name] for name in controls
    }


def _crop_to_support(run: Run, array: Array) -> Array:
    """Selects the times to draw, and the nodes that the population reaches at those times."""
    times = canvas.sample_indices(array.sizes["time"], MAX_TIMES)
    density = run["grid/density"].isel(time=times)
    node_axes = [str(dim) for dim in density.dims[3:]]
    relative = density / density.max(["label", "mode", *node_axes])
    ranges = {}
    for dim in node_axes:
        reached = np.flatnonzero(relative.max(set(density.dims) - {dim}).values > MIN_RELATIVE_DENSITY)
        ranges[dim] = slice(max(0, reached[0] - 1), reached[-1] + 2)
    return array.isel(time=times, **ranges)


def _format_time(array: Array, index: int) -> str:
    return f"t = {array.coordinate('time')[index]:.3g}" if array.sizes["time"] > 1 else "stationary"


def _draw_curves(run: Run, arrays: dict[str, Array]) -> Figure:
    """One continuous state: a curve for each label and discrete state."""
    arrays = {title: _crop_to_support(run, array) for title, array in arrays.items()}
    first = next(iter(arrays.values()))
    labels = canvas.sample_indices(first.sizes["label"], MAX_LABELS)
    figure, grid = create_grid(len(arrays), first.sizes["time"], 1.9, sharex=True)
    for row, (title, array) in zip(grid, arrays.items(), strict=True):
        for time, axes in enumerate(row):
            for mode, style in zip(range(array.sizes["mode"]), MODE_STYLES, strict=False):
                curves = array.isel(time=time, mode=mode, label=labels)
                lines = canvas.draw_paths(
                    axes, curves.coordinate("node_0"), curves.values, curves.coordinate("label")
                )
                lines.set_linestyle(style)
                if array.sizes["mode"] > 1:
                    name = canvas.format_legend_entry(array.coordinate("mode")[mode])
                    axes.plot([], [], style, color=INK, linewidth=0.8, label=name)
            axes.set_title(_format_time(array, time) if array is first else "")
            axes.grid(True)
            if title == "density":
                axes.set_ylim(0, 1.05 * axes.dataLim.ymax)
        row[0].set_ylabel(title)
    for axes in grid[-1]:
        axes.set_xlabel(shorten_text(run["grid/names"].values[0]))
    figure.align_ylabels()
    if len(labels) > 1:
        canvas.add_colour_bar(figure, lines, grid, "label u")
    canvas.add_legend(figure)
    return figure


def _draw_maps(run: Run, arrays: dict[str, Array]) -> Figure:
    """Two continuous states: the density of the population, or another array at the median label."""
    figure, grid = create_grid(
        len(arrays), min(MAX_TIMES, run["grid/time"].size), 1.9, sharex=True, sharey=True
    )
    names = [shorten_text(name) for name in run["grid/names"].values]
    for row, (title, complete) in zip(grid, arrays.items(), strict=True):
        array = _crop_to_support(run, complete)
        maps: Values = (
            np.einsum("tlmxy,l->txy", array.values, run["grid/weights"].values)
            if title == "density"
            else array.sel(label=0.5).isel(mode=0).values
        )
        edges = [canvas.compute_cell_edges(array.coordinate(dim)) for dim in ("node_0", "node_1")]
        colours = canvas.choose_colours(maps)
        if title == "density":
            maps, title = maps / maps.max((1, 2), keepdims=True), "density / panel's peak"
            colours = {"cmap": canvas.DENSITY_COLOURS, "vmin": 0, "vmax": 1}
        for time, axes in enumerate(row):
            mesh = canvas.draw_heat_map(axes, edges[0], edges[1], maps[time], **colours)
            axes.set(
                xlabel=names[0], ylabel=names[1], title=_format_time(array, time) * (row[0] is grid[0, 0])
            )
            axes.label_outer()
        canvas.add_colour_bar(figure, mesh, row, title)
    return figure


def create_plots(run: Run) -> Iterator[Plot]:
    if "grid/value" not in run:
        return
    dimension = run["grid/value"].ndim - 3
    modes = run["grid/modes"].values
    if 1 < len(modes) < run["grid/probabilities"].size:
        figure = plot_levels({"probability": run["grid/probabilities"]}, modes)
        yield Plot("grid_probabilities", "State probabilities by label", "From the grid solution.", figure)
    if dimension == 0:
        figure, caption = plot_levels(_list_decisions(run), modes), "A column for each state."
    else:
        draw = _draw_curves if dimension == 1 else _draw_maps
        caption = "The law of the state given the label." if dimension == 1 else "Averaged over the labels."
        yield Plot(
            "grid_density", "Densities on the grid", caption, draw(run, {"density": run["grid/density"]})
        )
        figure = draw(run, _list_decisions(run))
        caption = "On the states that the population reaches" + ", for the label 0.5" * (dimension == 2)
        caption += f" and {shorten_text(modes[0])}." if dimension == 2 and len(modes) > 1 else "."
    yield Plot("grid_value", "Value function and controls", caption, figure)

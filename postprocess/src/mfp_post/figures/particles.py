"""What was recorded of a formula model's particles, in a simulation or under a control."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ..array import Array
from ..run import Run
from ..source import Values
from . import canvas
from .canvas import BLUE, INK, MAX_POINTS, Plot, add_legend, create_grid, create_panels, shorten_text

MAX_STATES, MAX_OBSERVABLES, MAX_TIMES, MAX_PATHS, MAX_PARTICLES = 4, 12, 4, 64, 5000
MAX_LEVELS = 5


def subsample_times(array: Array) -> Array:
    """No more times than a figure can show."""
    return array.isel(time=slice(None, None, -(-array.sizes["time"] // MAX_POINTS)))


def list_observables(run: Run) -> list[str]:
    """In the deck's order."""
    declared = [key.removeprefix("observables.") for key in run.settings if key.startswith("observables.")]
    names = [name.removeprefix("observables/") for name in run if name.startswith("observables/")]
    ordered = [name for stem in declared for name in names if name.partition("[")[0] == stem]
    return sorted(ordered, key=lambda name: (declared.index(name.partition("[")[0]), len(name), name))


def _plot_observables(run: Run, names: list[str]) -> Plot:
    figure, panels = create_panels(len(names), 1.9 if len(names) > 3 else 2.2)
    for axes, name in zip(panels, names, strict=True):
        curve = subsample_times(run[f"observables/{name}"])
        time = curve.coordinate("time")
        if f"by_population/{name}" in run:
            each = subsample_times(run[f"by_population/{name}"]).isel(population=slice(32)).values
            axes.plot(time, each, color=BLUE, alpha=0.2, linewidth=0.5)[0].set_label("one population")
        compared = f"riccati/observables/{name}" in run
        axes.plot(time, curve.values, color=BLUE, label="this run" if compared else "")
        if compared:
            axes.plot(
                time,
                subsample_times(run[f"riccati/observables/{name}"]).values,
                "--",
                color=INK,
                lw=0.9,
                label="Riccati",
            )
        axes.set(xlabel="time t", ylabel=shorten_text(name))
    add_legend(figure)
    return Plot(
        "observables", "Observables", "Averaged over the particles, and over the populations.", figure
    )


def _plot_trajectories(run: Run, states: list[int]) -> Plot:
    recorded = subsample_times(run["trajectories/states"])
    particles = canvas.sample_indices(recorded.sizes["particle"], MAX_PATHS)
    shown = [(recorded.coordinate("state")[k], recorded.isel(state=k)) for k in states]
    if "trajectories/controls" in run:
        controls = subsample_times(run["trajectories/controls"])
        shown += [
            (f"control {n}", controls.isel(control=k))
            for k, n in enumerate(controls.coordinate("control")[:2])
        ]
    figure, panels = create_panels(len(shown))
    for axes, (name, array) in zip(panels, shown, strict=True):
        paths = array.isel(particle=particles)
        lines = canvas.draw_paths(axes, paths.coordinate("time"), paths.values, paths.coordinate("particle"))
        axes.set(xlabel="time t", ylabel=shorten_text(name))
    canvas.add_colour_bar(figure, lines, panels, "label u")
    return Plot(
        "trajectories", "Trajectories", f"{len(particles)} particles of the first population.", figure
    )


def _plot_moments(run: Run, states: list[int]) -> Plot:
    bins = canvas.sample_indices(run["by_label/mean"].sizes["bin"], MAX_PATHS)
    mean, variance = (
        subsample_times(run[f"by_label/{name}"]).isel(bin=bins) for name in ("mean", "variance")
    )
    figure, grid = create_grid(len(states), 2, 2.1 if len(states) == 1 else 1.4, sharex=True)
    for row, state in zip(grid, states, strict=True):
        curves = mean.isel(state=state).values, np.sqrt(variance.isel(state=state).values)
        for axes, title, values in zip(row, ("mean", "deviation"), curves, strict=True):
            lines = canvas.draw_paths(axes, mean.coordinate("time"), values.T, mean.coordinate("bin"))
            axes.set_ylabel(f"{title} of {shorten_text(mean.coordinate('state')[state], 14)}")
            axes.set_xlabel("time t" if state == states[-1] else "")
            axes.grid(True)
    figure.align_ylabels()
    canvas.add_colour_bar(figure, lines, grid, "label u")
    return Plot("moments", "Means and deviations by label", "One line for each bin of labels.", figure)


def plot_levels(arrays: Mapping[str, Array], level_names: Values) -> Figure:
    """A row for each array [time, label, level], and a column for each of the first levels."""
    level_count = min(len(level_names), MAX_LEVELS)
    figure, grid = create_grid(len(arrays), level_count, 2.0, sharex=True, sharey="row")
    lines = None
    for row, (title, array) in zip(grid, arrays.items(), strict=True):
        array = subsample_times(array)[:, canvas.sample_indices(array.shape[1], MAX_PATHS), :level_count]
        time, labels, values = array.coordinate("time"), array.coordinate(str(array.dims[1])), array.values
        for level, axes in enumerate(row):
            if len(time) > 1:
                lines = canvas.draw_paths(axes, time, values[..., level].T, labels)
            else:
                axes.plot(labels, values[0, :, level], color=BLUE, marker="o" * (len(labels) < 20))
            axes.set(xlabel="time t" if len(time) > 1 else "label u", ylabel=title)
            axes.set_title(shorten_text(level_names[level]) * (row[0] is grid[0, 0]))
            axes.grid(True)
            axes.label_outer()
    figure.align_ylabels()
    if lines and len(labels) > 1:
        canvas.add_colour_bar(figure, lines, grid, "label u")
    return figure


def _plot_probabilities(run: Run, state: str) -> Plot:
    levels = run[f"by_label/levels/{state}"].values
    figure = plot_levels({"probability": run[f"by_label/probabilities/{state}"]}, levels)
    caption = "One line for each bin of labels."
    caption += f" The first {MAX_LEVELS} of {len(levels)} levels." * (len(levels) > MAX_LEVELS)
    return Plot(f"probabilities-{state}", f"Probabilities of {shorten_text(state)} by label", caption, figure)


def _plot_densities(run: Run, states: list[int], reached: int) -> Plot:
    density = run["histograms/density"].isel(time=canvas.sample_indices(reached, MAX_TIMES))
    edges = run["histograms/edges"].isel(time=canvas.sample_indices(reached, MAX_TIMES))
    labels, times = run["by_label/edges"].values, density.coordinate("time")
    figure, grid = create_grid(
        len(states), len(times), 2.0 if len(states) == 1 else 1.5, sharex=True, sharey="row"
    )
    for row, state in zip(grid, states, strict=True):
        cells = edges.isel(state=state).values
        for axes, time, values, cell_edges in zip(
            row, times, density.isel(state=state).values, cells, strict=True
        ):
            colours = {"cmap": canvas.DENSITY_COLOURS, "norm": Normalize(0, 1)}
            mesh = canvas.draw_heat_map(
                axes, labels, cell_edges, np.where(values > 0, values / np.nanmax(values), np.nan), **colours
            )
            axes.set(
                xlabel="label u",
                ylabel=shorten_text(density.coordinate("state")[state], 18),
                xticks=[0, 0.5, 1],
            )
            axes.set(ylim=(cells.min(), cells.max()), title=f"t = {time:.4g}" if state == states[0] else "")
            axes.label_outer()
    canvas.add_colour_bar(figure, mesh, grid, "density / panel's peak")
    caption = "Each column of cells is the law of the state given the label. White cells hold no particle."
    return Plot("densities", "Densities by label", caption, figure)


def _plot_snapshots(run: Run, names: list[str]) -> Plot:
    all_items = run.snapshots
    snapshots = [all_items[k] for k in canvas.sample_indices(len(all_items), MAX_TIMES)]
    total = snapshots[0]["labels"].shape[0]
    sample = slice(
        None, None, -(-total // MAX_PARTICLES) | 1
    )  # odd, since neighbours may be antithetic twins
    figure, grid = create_grid(1, len(snapshots), 2.0, sharex=True, sharey=True)
    for axes, snapshot in zip(grid[0], snapshots, strict=True):
        labels = snapshot["labels"].isel(particle=sample).values
        columns = [("label u", labels)] + [
            (n, snapshot[f"states/{n}"].isel(particle=sample).values) for n in names[:2]
        ]
        (x_name, x), (y_name, y) = columns[-2:]
        points = canvas.draw_points(axes, x, y, labels)
        axes.set(xlabel=shorten_text(x_name), ylabel=shorten_text(y_name), title=f"t = {snapshot.time:.4g}")
        axes.label_outer()
    canvas.add_colour_bar(figure, points, grid, "label u")
    caption = f"{len(labels):,} of {total:,} particles. ParaView opens them all from snapshots.xdmf."
    return Plot("snapshots", "Snapshots", caption, figure)


def create_plots(run: Run, requested: Sequence[str]) -> Iterator[Plot]:
    if "by_label/mean" not in run:
        return
    names = run["by_label/mean"].coordinate("state")
    states = canvas.select_indices(names, requested, MAX_STATES)
    if observables := list_observables(run)[:MAX_OBSERVABLES]:
        yield _plot_observables(run, observables)
    if "trajectories/states" in run:
        yield _plot_trajectories(run, states)
    is_finite = {state: f"by_label/probabilities/{names[state]}" in run for state in states}
    yield from (_plot_probabilities(run, names[state]) for state in states if is_finite[state])
    if not (states := [state for state in states if not is_finite[state]]):
        return
    if "histograms/density" in run:
        reached = np.isfinite(run["histograms/edges"].isel(state=0, edge=0).values).sum()
        yield _plot_densities(run, states, int(reached))
    yield _plot_moments(run, states)
    if run.snapshots:
        yield _plot_snapshots(run, names[states].tolist())

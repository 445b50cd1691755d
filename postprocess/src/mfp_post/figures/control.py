"""Feedbacks, and how they compare with the Riccati solution."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..run import Run
from . import canvas
from .canvas import BLUE, INK, Plot, add_legend, create_grid, create_panels, shorten_text
from .particles import subsample_times

METHODS = {"deep_graphon": "Deep Graphon", "deep_bsde": "Deep BSDE", "given": "given policy"}
REFERENCE = "riccati/trajectories/states"


def plot_riccati_comparison(runs: Mapping[str, Run], requested: Sequence[str]) -> Iterator[Plot]:
    """Runs share the figure if they have the first one's Riccati paths, and so its model and its noise."""
    runs = {label: run for label, run in runs.items() if REFERENCE in run}
    if not runs:
        return
    first = next(iter(runs.values()))
    paths = subsample_times(first[REFERENCE]).values
    compatible = (
        (label, run) for label, run in runs.items() if run[REFERENCE].shape == first[REFERENCE].shape
    )
    runs = {
        label: run
        for label, run in compatible
        if np.allclose(subsample_times(run[REFERENCE]).values, paths, rtol=1e-6)
    }

    recorded = first[REFERENCE]
    count = recorded.sizes["particle"]
    particles = [count // 6, count // 2, 5 * count // 6] if count > 3 else list(range(count))
    rows = [("states", "state", k) for k in canvas.select_indices(recorded.coordinate("state"), requested, 2)]
    rows += [
        ("controls", "control", k) for k in range(min(2, first["trajectories/controls"].sizes["control"]))
    ]
    figure, grid = create_grid(len(rows), len(particles), 1.6, sharex=True)
    for (row, column), axes in np.ndenumerate(grid):
        name, dim, position = rows[row]
        selection = {dim: position, "particle": particles[column]}
        exact = subsample_times(first[f"riccati/trajectories/{name}"])
        time = exact.coordinate("time")
        for number, (label, run) in enumerate(runs.items()):
            path = subsample_times(run[f"trajectories/{name}"]).isel(**selection).values
            width = 2.2 + 2.4 * (len(runs) - 1 - number) / len(
                runs
            )  # a later line leaves an earlier one in sight
            axes.plot(
                time,
                path,
                **canvas.get_line_style(number),
                linewidth=width,
                alpha=0.55,
                label=canvas.format_legend_entry(METHODS.get(label, label)),
            )
        axes.plot(
            time, exact.isel(**selection).values, color=INK, linewidth=0.8, dashes=(3, 2), label="Riccati"
        )
        axes.set_title("" if row else f"label u = {recorded.coordinate('particle')[particles[column]]:.3f}")
        axes.set_ylabel("" if column else f"{dim} {shorten_text(exact.coordinate(dim)[position], 14)}")
        axes.set_xlabel("time t" if row == len(rows) - 1 else "")
    figure.align_ylabels(grid[:, 0])
    add_legend(figure)
    caption = (
        "The same particles under the same noise, steered by each control. record.labels picks the particles."
    )
    yield Plot("riccati_trajectories", "Trajectories against the Riccati solution", caption, figure)


def _plot_feedback(run: Run, requested: Sequence[str]) -> Plot:
    table = run["feedback/controls"]
    table = table.isel(time=canvas.sample_indices(table.sizes["time"], 4))
    states, controls = table.coordinate("state").tolist(), table.coordinate("control")
    chosen = [states.index(name) for name in requested if name in states] or range(min(2, len(states)))
    # A vector of controls mostly answers a vector of states component by component.
    pairs = [(s, s) for s in chosen] if len(states) <= len(controls) > 1 and len(states) > 1 else []
    pairs = pairs or [(s, c) for s in chosen for c in range(min(2, len(controls)))]
    times, labels = table.coordinate("time"), canvas.compute_cell_edges(table.coordinate("label"), 0, 1)
    figure, grid = create_grid(
        len(pairs), len(times), 2.0 if len(pairs) == 1 else 1.6, sharex=True, sharey="row"
    )
    for row, (state, control) in zip(grid, pairs, strict=True):
        maps, points = (
            table.isel(state=state, control=control).values,
            run["feedback/states"].isel(state=state).values,
        )
        colours = canvas.choose_colours(maps)
        for axes, time, values in zip(row, times, maps, strict=True):
            mesh = canvas.draw_heat_map(axes, labels, canvas.compute_cell_edges(points), values, **colours)
            if values.min() < 0 < values.max():
                axes.contour(table.coordinate("label"), points, values.T, [0], colors=INK, linewidths=0.6)
            axes.set(xlabel="label u", ylabel=shorten_text(states[state], 18), xticks=[0, 0.5, 1])
            axes.set_title(f"t = {time:.3g}" if (state, control) == pairs[0] else "")
            axes.label_outer()
        canvas.add_colour_bar(figure, mesh, row, f"control {shorten_text(controls[control], 12)}")
    caption = (
        "The control by label and state, given the population's law at that time; the line marks zero. "
        "Other states are held at their means. The corners may lie where no particle went in training."
    )
    return Plot("feedback", "The learned feedback", caption, figure)


def _plot_gains(run: Run) -> Plot:
    """The slope of the learned feedback at its middle point, beside the Riccati gain S."""
    table = run["feedback/controls"].isel(state=0, control=0)
    points = run["feedback/states"].isel(state=0).values
    middle, half_width = len(points) // 2, len(points) // 6
    endpoints = [middle - half_width, middle + half_width]
    figure, (axes,) = create_panels(1, 2.5)
    exact = run["riccati/gains/S"].isel(control=0, state=0)
    for number, row in enumerate(canvas.sample_indices(table.sizes["time"], 4)):
        time = table.coordinate("time")[row]
        slopes = np.diff(table.isel(time=row, point=endpoints).values)[:, 0] / np.diff(points[endpoints])
        style = canvas.get_line_style(number)
        axes.plot(exact.coordinate("label"), exact.sel(time=time).values, **style, label=f"t = {time:.3g}")
        axes.plot(table.coordinate("label"), slopes, "o", color=style["color"], markersize=2.5)
    control, state = (
        shorten_text(run["feedback/controls"].coordinate(dim)[0], 12) for dim in ("control", "state")
    )
    axes.set(xlabel="label u", ylabel=f"∂{control} / ∂{state}", xlim=(0, 1))
    add_legend(figure)
    caption = "Dots: the learned slope, within a deviation of the mean state. Lines: the Riccati gain S."
    return Plot("gains", "Feedback gains against the Riccati solution", caption, figure)


def _plot_riccati_gains(run: Run) -> Plot:
    label_slice = slice(None, None, -(-run["riccati/labels"].shape[0] // canvas.MAX_CELLS))
    selected = subsample_times(run["riccati/gains/S"]).isel(control=0, state=0, label=label_slice)
    times, labels = (
        canvas.compute_cell_edges(selected.coordinate("time")),
        canvas.compute_cell_edges(selected.coordinate("label"), 0, 1),
    )
    constant = subsample_times(run["riccati/gains/Gamma"]).isel(control=0, label=label_slice).values
    maps = {"S(t, u)": (times, selected.values, "time t")}
    if "riccati/gains/Sbar" in run:
        kernel = (
            run["riccati/gains/Sbar"]
            .isel(time=0, control=0, state=0, label=label_slice, other_label=label_slice)
            .values
        )
        maps["S̄(0, u, v)"] = (labels, kernel.T, "label v of the other")
    if np.abs(constant).max() > 1e-12 * np.abs(selected.values).max():
        maps["Γ(t, u)"] = (times, constant, "time t")
    figure, grid = create_grid(1, len(maps), 2.0, sharey=True)
    for axes, (title, (edges, values, name)) in zip(grid[0], maps.items(), strict=True):
        canvas.add_colour_bar(figure, canvas.draw_heat_map(axes, edges, labels, values), axes, "")
        axes.set(xlabel=name, title=title)
    grid[0, 0].set_ylabel("label u")
    caption = (
        "The exact control is S(t, u) X + E[S̄(t, u, V) X′] + Γ(t, u), over another particle (V, X′). "
        "These are the entries for the first control and the first state; a Γ that is zero is left out."
    )
    return Plot("riccati", "The Riccati feedback", caption, figure)


def _plot_unseen_laws(run: Run) -> Plot:
    cost, gap, error = (run[f"unseen_laws/{name}"].values for name in ("cost", "gap", "gap_error"))
    figure, (axes,) = create_panels(1)
    axes.axhline(0, color=INK, linewidth=0.6)
    axes.errorbar(cost, gap, 2 * error, fmt="o", color=BLUE, elinewidth=0.8, markersize=3)
    axes.set(xlabel="cost from this initial law", ylabel="relative gap to Riccati")
    caption = "One point for each law that training never saw. Bars reach two standard errors either way."
    return Plot("unseen_laws", "Unseen initial laws", caption, figure)


def create_plots(run: Run, requested: Sequence[str]) -> Iterator[Plot]:
    yield from plot_riccati_comparison({run.settings.get("control.method", ""): run}, requested)
    if "feedback/controls" in run:
        yield _plot_feedback(run, requested)
    if "riccati/gains/S" in run:
        if "feedback/controls" in run:
            yield _plot_gains(run)
        yield _plot_riccati_gains(run)
    if "unseen_laws/gap" in run:
        yield _plot_unseen_laws(run)

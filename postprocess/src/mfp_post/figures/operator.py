"""A learned operator against its target, and its error by the number of moments."""

from collections.abc import Iterator

from ..run import Run
from . import canvas
from .canvas import INK, Plot, add_legend, create_grid, create_panels


def _plot_examples(run: Run) -> Plot:
    count = run["examples/labels"].shape[0]
    sample = {"particle": slice(None, None, -(-count // canvas.MAX_POINTS)), "law": slice(3)}
    target, learned = (run[f"examples/{name}"].isel(output=0, **sample) for name in ("target", "prediction"))
    states, labels = run["examples/states"].isel(state=0, **sample).values, target.coordinate("particle")
    figure, grid = create_grid(2, len(states), 1.7, sharex=True, sharey="row")
    for law, (x, exact, found) in enumerate(zip(states, target.values, learned.values, strict=True)):
        points = canvas.draw_points(grid[0, law], x, exact, labels)
        canvas.draw_points(grid[1, law], x, found - exact, labels)
        grid[0, law].set_title(f"law {law + 1}")
        grid[1, law].axhline(0, color=INK, linewidth=0.5)
        grid[1, law].set_xlabel(canvas.shorten_text(run.settings["model.states"].split(",")[0].split("[")[0]))
    grid[0, 0].set_ylabel("target")
    grid[1, 0].set_ylabel("network − target")
    figure.align_ylabels(grid[:, 0])
    canvas.add_colour_bar(figure, points, grid, "label u")
    caption = (
        f"The target {run.settings['operator.target']} and the network's error, at particles of unseen laws."
    )
    return Plot("operator", "The learned operator", caption, figure)


def _plot_moments(run: Run) -> Plot:
    groups = {
        int(name.split("/")[1]): name
        for name in run
        if name.startswith("sweep/") and name.endswith("/validation")
    }
    if "train/validation" in run:
        groups[int(run.settings["operator.moments"])] = "train/validation"
    figure, panels = create_panels(1 + ("sweep/relative_error" in run))
    for number, (moments, name) in enumerate(sorted(groups.items())):
        label = f"{moments} moment" + "s" * (moments != 1)
        panels[0].plot(
            run[name].coordinate("validation_iteration"),
            run[name].values,
            **canvas.get_line_style(number),
            label=label,
        )
    panels[0].set(xlabel="iteration", ylabel="relative error on validation laws")
    if "sweep/relative_error" in run:
        counts, errors = run["sweep/moments"].values, run["sweep/relative_error"].values
        panels[1].plot(counts, errors, color=canvas.GREY, linewidth=0.8)
        colours = [canvas.get_line_style(number)["color"] for number in range(len(counts))]
        panels[1].scatter(counts, errors, 24, colours, zorder=3)
        panels[1].set(xlabel="moments", ylabel="relative error on test laws")
        canvas.set_value_ticks(panels[1].xaxis, counts)
    for axes in panels:
        canvas.fit_scale(axes.yaxis)
    add_legend(figure)
    return Plot(
        "moments", "Error by number of moments", "Each network is trained afresh, on the same laws.", figure
    )


def create_plots(run: Run) -> Iterator[Plot]:
    if "examples/target" in run:
        yield _plot_examples(run)
    if any(name.startswith("sweep/") and name.endswith("/validation") for name in run):
        yield _plot_moments(run)

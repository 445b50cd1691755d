"""Time, efficiency and memory against the number of ranks."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ..run import Run
from ..study import Study, describe_settings, parse_number
from . import canvas
from .canvas import GREY, Plot, add_legend, create_panels, format_legend_entry

#: A line's runs, by their number of ranks.
Line = dict[int, list[Run]]

#: Weak scaling grows one of these with the ranks.
SIZES = ("model.particles", "train.batch", "forecast.predictors")
TIMES = {
    "seconds_per_iteration": "seconds per iteration",
    "seconds_per_step": "seconds per step",
    "seconds": "seconds",
}


def _group_by_work(study: Study, size: str | None) -> dict[str, Line]:
    """Runs that do the same work, or the same `size` for each rank, on several numbers of ranks."""
    keys = [key for key in study.keys if key not in ("ranks", size)]
    lines: dict[tuple[str, float], Line] = defaultdict(lambda: defaultdict(list))
    for variant in study.variants:
        amount = parse_number(variant.settings.get(size)) if size else 1
        for run in variant.runs:
            if run.status == "finished" and amount:
                ranks = run.summary["ranks"]
                lines[describe_settings(keys, variant.row(keys)), amount / ranks if size else 0][
                    ranks
                ].append(run)
    return {
        ", ".join(
            filter(None, [label, size and f"{size.partition('.')[2]} per rank = {size_per_rank:g}"])
        ): dict(sorted(line.items()))
        for (label, size_per_rank), line in lines.items()
        if len(line) > 1
    }


def _compute_medians(line: Line, name: str) -> Sequence[float]:
    return [statistics.median(run.summary[name] for run in runs) for runs in line.values()]


def _plot_scaling(lines: dict[str, Line], kind: str) -> Plot:
    runs = [run for line in lines.values() for runs in line.values() for run in runs]
    timed = next(name for name in TIMES if all(run.summary.get(name) for run in runs))
    figure, (time, efficiency, memory) = create_panels(3)
    for number, (label, line) in enumerate(lines.items()):
        ranks, seconds = np.array(list(line)), np.array(_compute_medians(line, timed))
        ideal = seconds[0] * (ranks[0] / ranks if kind == "strong" else np.ones(len(ranks)))
        style = canvas.get_line_style(number)
        time.plot(ranks, seconds, marker="o", **style, label=format_legend_entry(label or "measured"))
        time.plot(ranks, ideal, "--", color=GREY, linewidth=0.8, label="ideal", zorder=1)
        efficiency.plot(ranks, 100 * ideal / seconds, marker="o", **style)
        memory.plot(ranks, _compute_medians(line, "peak_mib"), marker="o", **style)
    efficiency.axhline(100, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    for axes, name in ((time, TIMES[timed]), (efficiency, "efficiency (%)"), (memory, "peak MiB on a rank")):
        axes.set(xlabel="ranks", ylabel=name)
        canvas.set_value_ticks(axes.xaxis, [run.summary["ranks"] for run in runs])
        if axes is not time or not canvas.fit_scale(axes.yaxis, 3):
            axes.set_ylim(0, 1.08 * axes.dataLim.ymax)
    add_legend(figure)
    work = "The same work" if kind == "strong" else "The same work for each rank"
    caption = f"{work}. Efficiency is relative to the fewest ranks, and repeated runs give their median."
    return Plot(f"{kind}_scaling", f"{kind.capitalize()} scaling", caption, figure)


def create_plots(study: Study) -> Iterator[Plot]:
    if strong := _group_by_work(study, None):
        yield _plot_scaling(strong, "strong")
    if weak := {
        label: line
        for size in SIZES
        if size in study.keys
        for label, line in _group_by_work(study, size).items()
    }:
        yield _plot_scaling(weak, "weak")

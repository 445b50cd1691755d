"""Forecast windows over their history: fans of quantiles, and sample paths."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib import dates as mdates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...run import Run
from ...source import Values
from .. import canvas
from ..canvas import (
    AMBER,
    BLUE,
    GREY,
    INK,
    add_legend,
    create_grid,
    shorten_text,
)

MAX_COLUMNS, MAX_PANELS = 3, 6
HISTORY_HORIZONS, MIN_HISTORY_STEPS = 4, 48  #: the history drawn, as far as the context reaches

# The codes of src/io/time/calendar.h, and the units in which a step is described.
AXIS_NUMBER, STEP_MONTHS, STEP_OPEN = 1, 1, 2
MONTHS = {12: "year", 3: "quarter", 1: "month"}
SECONDS = {604800: "week", 86400: "day", 3600: "hour", 60: "minute", 1: "second"}


def read_in_data_units(run: Run, name: str, window: int, channel: int) -> Values:
    mean, scale = (run[f"data/{part}"].isel(channel=channel).values for part in ("mean", "scale"))
    values: Values = mean + scale * run[name].isel(window=window, channel=channel).values.astype(float)
    return values


def describe_step(run: Run) -> str:
    """The sampling step's name, in the plural."""
    axis, kind, step = (run[f"data/calendar/{name}"].values.item() for name in ("axis", "kind", "step"))
    units = MONTHS if kind == STEP_MONTHS else SECONDS if axis != AXIS_NUMBER else {}
    for length, unit in units.items():
        if step >= length and step % length == 0:
            name = f"{unit}s" if step == length else f"{step / length:g}-{unit} steps"
            return f"open {name}" if kind == STEP_OPEN else name
    return "sampling steps"


def _draw_observations(axes: Axes, x: Values, y: Values, colour: str, label: str) -> None:
    """Marks each observation where there are few, so that a line across a gap is not taken for data."""
    observed = np.isfinite(x) & np.isfinite(y)
    sparse = observed.sum() < 20 or observed.sum() < 0.9 * np.isfinite(x).sum()
    if observed.any():
        axes.plot(
            x[observed],
            y[observed],
            color=colour,
            linewidth=0.9,
            marker="o" * int(sparse),
            markersize=1.8,
            label=label,
        )


def draw_history(axes: Axes, run: Run, group: str, window: int, channel: int, steps: float) -> None:
    past = run[f"{group}/history"].coordinate("time")
    shown = past >= -steps
    _draw_observations(
        axes,
        past[shown],
        read_in_data_units(run, f"{group}/history", window, channel)[shown],
        GREY,
        "history",
    )
    axes.axvline(0, color=GREY, linewidth=0.5, linestyle=":")


def draw_truth(axes: Axes, run: Run, group: str, window: int, channel: int) -> None:
    if f"{group}/truth" in run:
        lead = run[f"{group}/lead"].isel(window=window).values
        _draw_observations(
            axes, lead, read_in_data_units(run, f"{group}/truth", window, channel), INK, "truth"
        )


def format_window_title(run: Run, group: str, window: int, max_length: int = 27) -> str:
    series, origin = (run[f"{group}/{name}"].values[window] for name in ("series_name", "origin_text"))
    title = f"{shorten_text(series, 24)}\nafter {shorten_text(origin)}"
    return title.replace("\n", ", ") if len(title) < max_length else title


def _set_date_ticks(axes: Axes, run: Run, group: str, window: int, max_tick_count: int) -> None:
    """The axis stays in steps, so that closed days leave no gap."""
    seconds = run[f"{group}/dates"].isel(window=window).values
    steps = np.arange(len(seconds)) + 1 - run[f"{group}/history"].sizes["time"]
    days = mdates.date2num(np.datetime64("1970-01-01")) + seconds / 86400
    first, last = np.interp(axes.get_xlim(), steps, days)
    if not mdates.date2num(np.datetime64("0002")) < first < last < mdates.date2num(np.datetime64("9998")):
        return
    locator = mdates.AutoDateLocator(minticks=2, maxticks=max_tick_count)
    ticks = np.asarray(locator.tick_values(mdates.num2date(first), mdates.num2date(last)))
    ticks = ticks[(ticks >= first) & (ticks <= last)]
    labels = mdates.ConciseDateFormatter(locator, show_offset=False).format_ticks(ticks.tolist())
    axes.set_xticks(np.interp(ticks, days, steps), labels)


def _draw_band(axes: Axes, lead: Values, lower: Values, upper: Values, alpha: float, label: str) -> None:
    if np.isfinite(lead).sum() > 1:
        axes.fill_between(lead, lower, upper, color=BLUE, alpha=alpha, linewidth=0, label=label)
    else:
        axes.vlines(lead, lower, upper, color=BLUE, alpha=alpha + 0.1, linewidth=5, label=label)


def draw_fan(axes: Axes, run: Run, group: str, window: int, channel: int) -> None:
    def read_curve(name: str) -> Values:
        return read_in_data_units(run, f"{group}/{name}", window, channel)

    lead = run[f"{group}/lead"].isel(window=window).values
    marker = "o" * int(np.isfinite(lead).sum() < 8)
    axes.plot(lead, read_curve("forecast"), color=BLUE, marker=marker, markersize=3, label="forecast")
    _draw_band(axes, lead, read_curve("lower_90"), read_curve("upper_90"), 0.15, "90% interval")
    if f"{group}/quantiles" in run:
        quantiles = dict(zip(run[f"{group}/quantile_level"].values, read_curve("quantiles"), strict=True))
        _draw_band(axes, lead, quantiles[0.1], quantiles[0.9], 0.12, "80%")
        _draw_band(axes, lead, quantiles[0.25], quantiles[0.75], 0.2, "50%")
        baseline = read_curve("seasonal_naive")
        axes.plot(
            lead, baseline, color=AMBER, linewidth=0.7, dashes=(3, 1.5), label="seasonal naive", zorder=1.5
        )


def draw_samples(axes: Axes, run: Run, group: str, window: int, channel: int) -> None:
    lead = run[f"{group}/lead"].isel(window=window).values
    paths = read_in_data_units(run, f"{group}/samples", window, channel)
    marker = "_" * int(np.isfinite(lead).sum() == 1)
    lines = axes.plot(lead, paths.T, color=BLUE, alpha=0.3, linewidth=0.6, marker=marker, zorder=1.5)
    lines[0].set_label("sample paths")


def plot_windows(
    run: Run,
    group: str,
    channels: Sequence[int],
    draw: Callable[[Axes, Run, str, int, int], None],
    history_horizons: float = HISTORY_HORIZONS,
) -> tuple[Figure, list[int]]:
    """The figure, and the windows that it shows."""
    names, window_count = (
        run[f"{group}/forecast"].coordinate("channel"),
        run[f"{group}/forecast"].sizes["window"],
    )
    windows = canvas.sample_indices(window_count, MAX_PANELS if len(channels) == 1 else MAX_COLUMNS)
    cells = [(window, channel) for channel in channels for window in windows]
    is_grid = len(windows) > 1 and len(channels) > 1
    column_count = len(windows) if is_grid else min(2, len(cells))
    row_count = -(-len(cells) // column_count)
    figure, grid = create_grid(row_count, column_count, max(1.05 if is_grid else 1.6, 2.4 / row_count))
    figure.set_figwidth(canvas.WIDTH)
    for unused in grid.flat[len(cells) :]:
        unused.remove()
    history_horizons = min(history_horizons, 2) if column_count == MAX_COLUMNS else history_horizons
    step_count = max(MIN_HISTORY_STEPS, history_horizons * int(run["data/horizon"].values))
    for index, (axes, (window, channel)) in enumerate(zip(grid.flat, cells, strict=False)):
        draw_history(axes, run, group, window, channel, step_count)
        draw_truth(axes, run, group, window, channel)
        draw(axes, run, group, window, channel)
        if f"{group}/dates" in run:
            _set_date_ticks(axes, run, group, window, 1 + 12 // column_count)
        if channel == channels[0]:
            axes.set_title(format_window_title(run, group, window, 84 // column_count))
        if len(windows) == 1 or index % column_count == 0:
            axes.set_ylabel(shorten_text(names[channel], max(16, 36 // row_count)))
        axes.tick_params(labelbottom=not is_grid or channel == channels[-1])
    figure.align_ylabels()
    relation = ", by date; the dotted line is" if f"{group}/dates" in run else " from"
    figure.supxlabel(f"{describe_step(run)}{relation} the forecast's origin")
    add_legend(figure)
    return figure, windows

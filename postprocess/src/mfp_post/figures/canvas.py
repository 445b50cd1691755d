"""The look that all figures share."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps, font_manager, style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from ..source import RunError, Values
from ..table import to_single_line

WIDTH = 7.2  #: inches: the two columns of a journal's page
MAX_POINTS = 2000  #: of a curve
MAX_CELLS = 512  #: along a side of a heat map

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, RED, GREEN, PINK, AMBER, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
INK, GREY = "#1c2430", "#8a929c"
COLOURS = (BLUE, RED, GREEN, PINK, AMBER, SKY)
DENSITY_COLOURS, SIGNED_COLOURS = "magma_r", "RdBu_r"
LABEL_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.9, 256)))  # its end is too pale on white

STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a channel may be called "price in $ or $"
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.edgecolor": "#444444",
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.offset_threshold": 5,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.minor.width": 0.4,
    "ytick.minor.width": 0.4,
    "figure.labelsize": 8.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
    "agg.path.chunksize": 10000,
}

#: Tried in turn for each character, so that names in other scripts show where the system has such a font.
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS", "Noto Sans")


@dataclass
class Plot:
    name: str  #: of its file
    title: str
    caption: str
    figure: Figure


@contextmanager
def use_style() -> Iterator[None]:
    installed = set(font_manager.get_font_names())
    fonts = {"font.family": [font for font in FONTS if font in installed]}
    with style.context(["default", STYLE | fonts]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def shorten_text(text: object, max_count: int = 28) -> str:
    """A user's name, on one line that fits beside an axis."""
    line = to_single_line(str(text))
    return line if len(line) <= max_count else f"{line[: max_count // 2]}…{line[1 - max_count // 2 :]}"


def select_indices(names: Values, requested: Sequence[str], max_count: int) -> list[int]:
    """The positions of the wanted names, or else the first few."""
    known = names.tolist()
    for name in requested:
        if name not in known:
            raise RunError(
                f"there is no channel or state {name}; there are {shorten_text(', '.join(known), 200)}"
            )
    return [known.index(name) for name in requested] or list(range(min(max_count, len(known))))


def sample_indices(count: int, max_count: int) -> list[int]:
    """At most so many positions, from the first to the last."""
    return sorted({round(k) for k in np.linspace(0, count - 1, min(count, max_count)).tolist()})


def create_grid(rows: int, columns: int, height: float = 2.3, **sharing: Any) -> tuple[Figure, Any]:
    """A figure and its axes [rows, columns], each about `height` inches high."""
    figure = Figure((min(WIDTH, 1.6 + 3.2 * columns), 0.5 + rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def create_panels(count: int, height: float = 2.1, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure of so many axes, in rows of two or three."""
    columns = 2 if count == 4 else min(count, 3)
    figure, axes = create_grid(-(-count // columns), columns, height, **sharing)
    for unused in axes.flat[count:]:
        unused.remove()
    for used in axes.flat[:count]:
        used.grid(True)
    return figure, list(axes.flat[:count])


def get_line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % 6], "linestyle": ("-", "--", "-.", ":")[number // 6 % 4]}


def add_legend(figure: Figure) -> None:
    """One legend above all panels."""
    entries = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            entries[label] = handle
    if entries:
        columns = max(1, int(figure.get_figwidth() * 15 / (7 + max(map(len, entries)))))
        fit = sum(7 + len(label) for label in entries) < figure.get_figwidth() * 15
        columns = len(entries) if fit else columns
        figure.set_figheight(figure.get_figheight() + 0.18 * -(-len(entries) // columns))
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=columns)


def format_legend_entry(text: object) -> str:
    """A user's text as a legend's entry. Matplotlib would leave out one that starts with an underscore."""
    return "\u200b" + shorten_text(text, 64)


def _format_tick(value: float, _: int | None = None) -> str:
    if 1e-3 <= value < 1e5:
        return f"{value:g}"
    exponent = math.floor(math.log10(value) + 1e-9)
    factor = f"{value / 10.0**exponent:.3g}×".removeprefix("1×")
    return factor + "10" + str(exponent).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _make_logarithmic(axis: Axis, span: float) -> None:
    getattr(axis.axes, f"set_{'x' if axis is axis.axes.xaxis else 'y'}scale")("log")
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if span > 200 else (1, 2, 5)))
    axis.set_major_formatter(ticker.FuncFormatter(_format_tick))
    axis.set_minor_formatter(ticker.NullFormatter())


def fit_scale(axis: Axis, min_ratio: float = 8) -> bool:
    """Makes the axis logarithmic if what is drawn is positive and spans such a factor."""
    low, high = axis.get_data_interval()
    if not 0 < min_ratio * low < high < math.inf:
        return False
    _make_logarithmic(axis, high / low)
    return True


def set_value_ticks(axis: Axis, values: Sequence[float] | Values) -> None:
    """Puts the ticks at the values of a study, on a logarithmic scale if they spread more evenly there."""
    ticks = np.unique(values)
    if (
        len(ticks) > 2
        and ticks[0] > 0
        and np.ptp(np.diff(np.log(ticks))) / np.log(ticks[-1] / ticks[0])
        < np.ptp(np.diff(ticks)) / np.ptp(ticks)
    ):
        _make_logarithmic(axis, ticks[-1] / ticks[0])
    positions = axis.get_transform().transform(ticks)
    indices = [0]
    for k in range(1, len(ticks)):
        if positions[k] - positions[indices[-1]] > 0.09 * np.ptp(positions):
            indices.append(k)
    axis.set_ticks(
        ticks[indices], [_format_tick(tick) if tick > 0 else f"{tick:g}" for tick in ticks[indices]]
    )
    axis.set_minor_locator(ticker.NullLocator())


def set_integer_ticks(axis: Axis) -> None:
    axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def add_colour_bar(figure: Figure, colours: ScalarMappable, axes: Any, label: str) -> None:
    rows = np.shape(axes)[0] if np.ndim(axes) == 2 else 1
    bar = figure.colorbar(colours, ax=axes, label=label, aspect=20 * rows, pad=0.02)
    bar.ax.spines[:].set_visible(False)


def draw_paths(axes: Axes, time: Values, paths: Values, labels: Values) -> LineCollection:
    """paths [particle, time], coloured by their labels. `time` may have that shape too."""
    segments = np.stack(np.broadcast_arrays(time, paths), axis=-1)
    lines = LineCollection(
        list(segments), cmap=LABEL_COLOURS, norm=Normalize(0, 1), linewidths=0.8, array=labels
    )
    axes.add_collection(lines)
    axes.autoscale_view()
    return lines


def draw_points(axes: Axes, x: Values, y: Values, labels: Values) -> ScalarMappable:
    size = np.clip(3000 / len(x), 1.5, 12)
    return axes.scatter(x, y, size, labels, cmap=LABEL_COLOURS, vmin=0, vmax=1, linewidths=0, rasterized=True)


def choose_colours(values: Values) -> dict[str, Any]:
    """Colours that diverge from zero for values of both signs, and else that run through their range."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if min(-low, high) > 0.05 * max(-low, high):
        return {"cmap": SIGNED_COLOURS, "norm": Normalize(-max(-low, high), max(-low, high))}
    margin = 0 if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 1
    return {"cmap": "YlGnBu", "norm": Normalize(low - margin, high + margin)}


def compute_cell_edges(centres: Values, low: float | None = None, high: float | None = None) -> Values:
    first, last = centres[0] if low is None else low, centres[-1] if high is None else high
    return np.concatenate([[first], (centres[1:] + centres[:-1]) / 2, [last if last > first else first + 1]])


def draw_heat_map(
    axes: Axes, x_edges: Values, y_edges: Values, values: Values, **colours: Any
) -> ScalarMappable:
    """values [x, y], of which no more are drawn than there are pixels."""
    x_step, y_step = (-(-size // MAX_CELLS) for size in values.shape)
    x_edges, y_edges = (
        np.append(x_edges[:-1:x_step], x_edges[-1]),
        np.append(y_edges[:-1:y_step], y_edges[-1]),
    )
    values = values[::x_step, ::y_step]
    axes.grid(False)
    return axes.pcolormesh(x_edges, y_edges, values.T, rasterized=True, **(colours or choose_colours(values)))


def average_blocks(values: Values, max_count: int = 200) -> Values:
    """Averages runs of neighbours along the last axis, so that a noisy curve shows its trend."""
    starts = np.unique(np.linspace(0, values.shape[-1], max_count, endpoint=False).astype(int))
    means: Values = np.add.reduceat(values, starts, axis=-1) / np.diff(starts, append=values.shape[-1])
    return means

"""Selects the figures of a forecasting run."""

from collections.abc import Iterator, Sequence

from ...run import Run
from .. import canvas
from ..canvas import Plot
from .predictors import plot_graphon, plot_predictors
from .scores import plot_calibration, plot_errors_by_channel, plot_errors_by_lead, plot_members
from .windows import draw_fan, draw_samples, plot_windows

MAX_CHANNELS = 6


def _describe_omissions(run: Run, group: str, windows: list[int], channels: list[int]) -> str:
    text = ""
    if f"{group}/series_count" in run:
        shown_count, count = (
            len(set(run[f"{group}/series"].values[windows])),
            int(run[f"{group}/series_count"]),
        )
        text += f" {shown_count} of {count:,} series are drawn." * (shown_count < count)
    count = run[f"{group}/forecast"].sizes["channel"]
    return text + f" {len(channels)} of {count} channels; --channel picks others." * (len(channels) < count)


def create_plots(run: Run, requested: Sequence[str]) -> Iterator[Plot]:
    group = "examples" if "examples/forecast" in run else "future"
    if f"{group}/forecast" not in run:
        return
    names = run[f"{group}/forecast"].coordinate("channel")
    channels = canvas.select_indices(names, requested, MAX_CHANNELS)
    first_channels = channels if requested else channels[:2]
    for source, name, title, caption in (
        (
            "examples",
            "forecasts",
            "Forecasts over the truth",
            "Evenly spaced test windows, in the data's units.",
        ),
        ("future", "future", "The future", "Past the end of the data. forecast.csv has every series."),
    ):
        if f"{source}/forecast" in run:
            figure, windows = plot_windows(run, source, channels, draw_fan)
            yield Plot(name, title, caption + _describe_omissions(run, source, windows, channels), figure)
    if f"{group}/samples" in run:
        figure, windows = plot_windows(run, group, first_channels, draw_samples, 1)
        caption = "Joint paths from the predictive law."
        yield Plot(
            "samples",
            "Sample paths",
            caption + _describe_omissions(run, group, windows, first_channels),
            figure,
        )
    if "errors/mse" in run:
        yield plot_errors_by_lead(run)
        if len(names) > 1:
            yield plot_errors_by_channel(run)
    if "calibration/frequency" in run:
        yield plot_calibration(run)
    if f"{group}/paths" in run:
        yield plot_predictors(run, group, first_channels)
    if f"{group}/graphon" in run and run.settings["forecast.graphon"] != "none":
        yield plot_graphon(run, group)
    if "parts/name" in run and run["parts/name"].shape[0] > 1:
        yield plot_members(run)

"""A calibrated model over the data that it was fitted to."""

from collections.abc import Iterator

import numpy as np

from ..run import Run
from .canvas import BLUE, INK, Plot, add_legend, create_panels, shorten_text
from .particles import MAX_OBSERVABLES, subsample_times


def create_plots(run: Run) -> Iterator[Plot]:
    names = [name.removeprefix("fit/data/") for name in run if name.startswith("fit/data/")][:MAX_OBSERVABLES]
    if not names:
        return
    figure, panels = create_panels(len(names))
    for axes, name in zip(panels, names, strict=True):
        curve = subsample_times(run[f"observables/{name}"])
        axes.plot(curve.coordinate("time"), curve.values, color=BLUE, label="fitted model")
        times, values = (run[f"fit/{group}/{name}"].values for group in ("time", "data"))
        axes.plot(times, values, "o", color=INK, markersize=np.clip(200 / len(times), 1, 3), label="data")
        axes.set(xlabel="time t", ylabel=shorten_text(name))
    add_legend(figure)
    columns = (run[f"fit/{name}"].values for name in ("parameters", "values", "errors"))
    estimates = [f"{name} = {value:.4g} ± {error:.2g}" for name, value, error in zip(*columns, strict=True)]
    yield Plot("fit", "The fit over the data", f"With standard errors: {', '.join(estimates)}.", figure)

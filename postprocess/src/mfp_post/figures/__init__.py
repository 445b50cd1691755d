"""Which figures a run or a study gets. Each is drawn only if the run holds what it shows."""

from collections.abc import Iterator, Sequence

from ..run import Run
from ..study import Study
from . import calibration, comparison, control, forecast, grid, operator, particles, scaling, training
from .canvas import Plot


def plot_run(run: Run, requested: Sequence[str]) -> Iterator[Plot]:
    if run.task == "forecast":
        yield from forecast.create_plots(run, requested)
    elif run.task == "operator":
        yield from operator.create_plots(run)
    else:
        yield from calibration.create_plots(run)
        yield from grid.create_plots(run)
        yield from control.create_plots(run, requested)
        yield from particles.create_plots(run, requested)
    yield from training.create_plots(run)


def plot_study(study: Study) -> Iterator[Plot]:
    yield from scaling.create_plots(study)
    yield from comparison.create_plots(study)
    yield from control.plot_riccati_comparison({v.label: v.runs[0] for v in study.variants}, ())

"""Phases without checkpoints show their progress and obey a stop request. Each would outlast the test."""

import json
import signal

import pytest
from support.tasks import BANKS, REGRESSION, start_job, wait_until

RICCATI = (BANKS, "control.method=riccati", "control.paths=1")

# The name of the progress line's unit, and the arguments.
PHASES = {
    "Riccati step": (
        *RICCATI,
        "model.steps=4e6",
        "equations.running_cost=a^2 + z^2 + t*x^2",
        "graphons.G=(u < 0.5)*(v < 0.25)",
        "equations.initial.x=0",
    ),
    "scored population": (*RICCATI, "model.steps=2000", "control.scoring_particles=1e6"),
    "validation window": (
        "eigenworm.in",
        "forecast.agent=paper",
        "forecast.predictors=256",
        "train.batch=4",
        "train.iterations=0",
    ),
    "scaled law": (REGRESSION, "model.particles=4e6"),
    "scored law": (
        REGRESSION,
        "operator.test_laws=1e6",
        "model.particles=20000",
        "train.batch=1",
        "train.iterations=1",
    ),
}


def read_log(job):
    path = job.directory / "run.log"
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize(
    ("unit", "reason", "ranks"),
    [
        ("Riccati step", "signal", 1),
        ("Riccati step", "stop_file", 2),
        ("scored population", "stop_file", 2),
        ("validation window", "stop_file", 2),
        ("scaled law", "stop_file", 2),
        ("scored law", "signal", 1),
    ],
)
def test_a_phase_shows_its_progress_and_stops(mfp, unit, reason, ranks):
    with start_job(mfp, *PHASES[unit], ranks=ranks) as job:
        wait_until(lambda: f"\n{unit} " in f"\n{read_log(job)}" or job.process.poll() is not None)
        if reason == "signal":
            job.process.send_signal(signal.SIGTERM)
        else:
            (job.directory / "stop").touch()
        status, text = job.end()
    assert status == 0, text
    assert f"stopped by {reason} at {unit}" in text
    assert json.loads((job.directory / "summary.json").read_text())["stopped_by"] == reason
    assert not (job.directory / "stop").exists()


def test_the_wall_limit_interrupts_a_phase(mfp):
    result = mfp(*PHASES["scored population"], "run.wall_limit=0.5s")
    assert result.summary["stopped_by"] == "wall_limit"
    assert not (result.directory / "results.h5").exists()

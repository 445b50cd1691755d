"""jobs/deck.slurm without Slurm: its variables are set here, and a mock scontrol prints its calls."""

import json
import subprocess

import pytest
from conftest import BUILD, ROOT
from support.tasks import OSCILLATORS


@pytest.fixture
def submit(mfp):
    directory = mfp.working_directory
    (directory / "deck.in").write_text(OSCILLATORS)
    (directory / "bin").mkdir()
    for name, body in {"scontrol": 'echo "scontrol $*"', "launch": 'shift 2; exec "$@"'}.items():
        (directory / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (directory / "bin" / name).chmod(0o755)

    def run(job_id, *overrides, **variables):
        environment = (
            mfp.environment
            | variables
            | {
                "PATH": f"{directory / 'bin'}:{mfp.environment['PATH']}",
                "HOME": str(directory / "home"),
                "SLURM_JOB_ID": str(job_id),
                "SLURM_NTASKS": "1",
                "MFP_LAUNCHER": "launch",
                "MFP_HPC": str(BUILD / "mfp_hpc"),
                "MFP_JOBS": str(ROOT / "jobs"),
            }
        )
        command = ["bash", ROOT / "jobs/deck.slurm", "deck.in", "run.wall_limit=0s", *overrides]
        return subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True, timeout=120, check=False
        )

    return run


@pytest.mark.parametrize("override", ["run.output=~/job", 'RUN.OUTPUT="~/job"'])
def test_a_stopped_run_in_the_home_directory_is_requeued(mfp, submit, override):
    assert "scontrol requeue 1" in submit(1, override).stdout
    assert (mfp.working_directory / "home/job/checkpoint.h5").exists()


def test_a_job_that_is_resubmitted_after_the_requeue_limit_resumes(mfp, submit):
    assert "submit it again" in submit(1, MFP_MAX_REQUEUES="0").stderr
    assert "Resuming" not in submit(2, "run.seed=2").stdout
    assert "Resuming from" in submit(3).stdout
    assert json.loads((mfp.working_directory / "out/deck-3/summary.json").read_text())["steps"] == 2
    assert "Resuming" not in submit(4).stdout

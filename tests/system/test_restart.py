"""Stop requests, kills and write failures, and resumption from the checkpoint."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest
from support.tasks import ENDLESS, OSCILLATORS, TASKS, assert_same, start_job, wait_until

ONE_UNIT = "run.wall_limit=0s"
ALWAYS_SAVE = "run.checkpoint_every=0s"


@pytest.mark.parametrize("task", TASKS)
def test_a_run_stopped_at_every_poll_equals_an_uninterrupted_one(mfp, task):
    deck, _ = TASKS[task]
    stop_count = 0
    while (resumed := mfp(deck, ONE_UNIT, output="interrupted")).summary["status"] == "stopped":
        assert resumed.summary["stopped_by"] == "wall_limit"
        stop_count += 1
        assert stop_count < 40, "the run makes no progress"
    assert stop_count >= 5
    assert_same(resumed, mfp(deck))


@pytest.mark.parametrize("task", TASKS)
def test_a_run_resumes_on_other_rank_counts(mfp, task):
    deck, _ = TASKS[task]
    mfp(deck, ONE_UNIT, output="interrupted", ranks=2)
    resumed = mfp(deck, output="interrupted", ranks=3)
    assert "Resuming from" in resumed.stdout
    assert_same(resumed, mfp(deck), tolerance=1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_sigkill_loses_no_result(mfp, task):
    """Every other kill comes while a checkpoint is being written. $MFP_KILL_TRIALS counts them."""
    deck, length = TASKS[task]
    trial_count = int(os.environ.get("MFP_KILL_TRIALS", 2))
    generator = random.Random(task)
    arguments = (deck, f"{length}=40")
    references, mid_write_count = {}, 0
    for trial in range(trial_count):
        ranks = 2 if trial % 5 == 4 else 1
        if ranks not in references:
            references[ranks] = mfp(*arguments, ranks=ranks)
        with start_job(mfp, *arguments, ALWAYS_SAVE, output=f"trial{trial}", ranks=ranks) as job:
            job.wait_for("resolved.in")
            time.sleep(generator.uniform(0, 0.25))
            if trial % 2:
                wait_until(
                    lambda: (
                        any(job.directory.glob(".checkpoint.h5*.partial")) or job.process.poll() is not None
                    )
                )
        mid_write_count += any(job.directory.glob(".*.partial"))
        assert_same(mfp(*arguments, output=job.directory.name, ranks=ranks), references[ranks])
        assert not list(job.directory.glob(".*.partial"))
        shutil.rmtree(job.directory)
    print(f"\n{task}: {trial_count} kills, {mid_write_count} during a write")


@pytest.mark.parametrize(
    "stop_request, ranks", [("SIGUSR1", 2), ("SIGTERM", 1), ("SIGINT", 1), ("stop", 2), ("STOP", 1)]
)
def test_a_signal_or_a_stop_file_stops_a_run(mfp, stop_request, ranks):
    with start_job(mfp, OSCILLATORS, ENDLESS, "run.checkpoint_every=0.05s", ranks=ranks) as job:
        job.wait_for("checkpoint.h5")
        if stop_request.startswith("SIG"):
            job.process.send_signal(signal.Signals[stop_request])
        else:
            (job.directory / stop_request).touch()
        status, text = job.end()
    assert status == 0, text
    summary = json.loads((job.directory / "summary.json").read_text())
    assert summary["status"] == "stopped"
    assert summary["stopped_by"] == ("signal" if stop_request.startswith("SIG") else "stop_file")
    assert mfp(OSCILLATORS, ENDLESS, ONE_UNIT, output="job").summary["steps"] == summary["steps"] + 1


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize("damage, ranks", [(truncate, 1), (flip_a_bit, 2), (lambda p: p.write_text(""), 1)])
def test_a_damaged_checkpoint_falls_back_to_the_previous_one(mfp, damage, ranks):
    for _ in range(2):
        directory = mfp(OSCILLATORS, ONE_UNIT, output="job").directory
    damage(directory / "checkpoint.h5")
    resumed = mfp(OSCILLATORS, output="job", ranks=ranks)
    assert "checkpoint.h5 is damaged" in resumed.stdout
    assert "Falling back to the previous checkpoint" in resumed.stdout
    assert_same(resumed, mfp(OSCILLATORS), tolerance=1e-12)


def test_a_checkpoint_of_another_model_is_never_resumed(mfp):
    other = mfp(OSCILLATORS, ONE_UNIT, "equations.diffusion.x=2").directory
    directory = mfp(OSCILLATORS, ONE_UNIT, output="job").directory
    shutil.copy(other / "checkpoint.h5", directory)
    result = mfp(OSCILLATORS, output="job")
    assert "belongs to another model or other data" in result.stdout
    assert_same(result, mfp(OSCILLATORS))


def test_a_checkpoint_of_other_data_is_never_resumed(mfp):
    network = 'graphons.G=network("edges.txt")'
    (mfp.working_directory / "edges.txt").write_text("1 2\n2 3\n3 1\n")
    mfp(OSCILLATORS, network, ONE_UNIT, output="job")
    (mfp.working_directory / "edges.txt").write_text("1 2\n2 3\n3 2\n")
    result = mfp(OSCILLATORS, network, output="job")
    assert "Resuming" not in result.stdout
    assert_same(result, mfp(OSCILLATORS, network))


def assert_checkpoint_is_intact(mfp):
    resumed = mfp(OSCILLATORS, ENDLESS, ONE_UNIT, output="job")
    assert "Resuming from" in resumed.stdout
    assert resumed.summary["steps"] > 1


@pytest.mark.parametrize("ranks, failing_rank", [(1, 0), (3, 0), (3, 2)])
def test_a_rank_that_cannot_write_ends_the_job(mfp, ranks, failing_rank):
    with start_job(mfp, OSCILLATORS, ENDLESS, ALWAYS_SAVE, ranks=ranks) as job:
        job.wait_for("checkpoint.h5")
        resource.prlimit(job.ranks()[failing_rank], resource.RLIMIT_FSIZE, (1000, 1000))
        status, text = job.end()
    assert status == 1
    assert text.count("error: cannot write") == 1, text
    assert "checkpoint.h5" in text
    assert_checkpoint_is_intact(mfp)


def test_a_rank_that_dies_ends_the_job(mfp):
    with start_job(mfp, OSCILLATORS, ENDLESS, ALWAYS_SAVE, ranks=3) as job:
        job.wait_for("checkpoint.h5")
        os.kill(job.ranks()[1], signal.SIGKILL)
        status, text = job.end()
    assert status != 0
    assert "rank 1" in text or "BAD TERMINATION" in text  # from the launcher of Open MPI or of MPICH
    assert_checkpoint_is_intact(mfp)


def test_a_full_disk_ends_the_job(mfp):
    """The disk is a small tmpfs in a namespace of its own, with room for the files so far and little else."""
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    directory = mfp(OSCILLATORS, ENDLESS, ONE_UNIT, output="job").directory
    (directory / "results.h5").unlink()
    size = 3 * (directory / "checkpoint.h5").stat().st_size // 2 + 40000
    script = f"""mkdir disk && mount -t tmpfs -o size={size} none disk && cp job/* disk || exit 0
                 "$@"; status=$?; rm -r job; cp -r disk job; exit $status"""
    command = mfp.build_command(OSCILLATORS, ENDLESS, ALWAYS_SAVE, "run.output=disk", ranks=2)
    options = {"cwd": mfp.working_directory, "env": mfp.environment, "capture_output": True, "text": True}
    completed = subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", *command], timeout=300, **options)
    assert completed.returncode != 0, completed.stderr
    assert completed.stderr.count("error: ") == 1
    assert "No space left on device" in completed.stderr
    assert_checkpoint_is_intact(mfp)


def test_two_live_runs_cannot_share_a_directory(mfp):
    with start_job(mfp, OSCILLATORS, ENDLESS) as job:
        job.wait_for("run.log")
        job.process.send_signal(signal.SIGSTOP)
        assert "another run is using" in mfp.expect_error(OSCILLATORS, output="job")
        assert not (job.directory / "previous").exists()
        job.process.send_signal(signal.SIGCONT)
        job.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: job.process.poll() == 0)

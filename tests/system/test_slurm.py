"""The scripts of jobs/ under a real one-node Slurm, which lives in a scratch directory and on loopback.

Needs root and the packages slurmctld, slurmd, slurm-client and munge: ctest -C slurm -L slurm.
"""

import csv
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from conftest import BUILD, LAUNCHER_ENVIRONMENT, ROOT, CompletedRun
from support.tasks import BANKS, OSCILLATORS, SALES, assert_same, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() or not shutil.which("slurmctld"), reason="needs root and Slurm")

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
LAUNCHERS = ["mpirun", "srun --mpi=pmix"]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, home):
        paths = {"SLURM_CONF": home / "slurm.conf", "MFP_JOBS": ROOT / "jobs", "MFP_HPC": BUILD / "mfp_hpc"}
        self.environment = LAUNCHER_ENVIRONMENT | os.environ | {k: str(v) for k, v in paths.items()}

    def __call__(self, *command, directory=None, **variables):
        options = {
            "cwd": directory,
            "env": self.environment | variables,
            "capture_output": True,
            "text": True,
        }
        return subprocess.run(list(map(str, command)), check=False, **options).stdout.strip()

    def submit(self, directory, script, *arguments, options=(), **variables):
        (directory / "input").symlink_to(ROOT / "input")
        command = ("sbatch", "--parsable", "--ntasks=2", *options, ROOT / "jobs" / script, *arguments)
        return self(*command, directory=directory, **variables)

    def finish(self, job):
        """Waits until the job has left the queue, and returns what Slurm says of it."""
        wait_until(lambda: not self("squeue", "-h", "-j", job), seconds=200, pause=0.5)
        return self("scontrol", "show", "job", job)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    home = tmp_path_factory.mktemp("slurm")
    (home / "slurm.conf").write_text(
        CONFIGURATION.format(home=home, ports=(find_free_port(), find_free_port()))
    )
    (home / "key").write_bytes(os.urandom(64))
    cluster = Cluster(home)
    files = [f"--{name}-file={home}/{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as daemons:
        for command in (
            ["munged", "-F", "--force", f"--socket={home}/munge", *files],
            ["slurmctld", "-D"],
            ["slurmd", "-D", "-N", "localhost"],
        ):
            log = daemons.enter_context((home / f"{command[0]}.log").open("w"))
            daemon = subprocess.Popen(command, env=cluster.environment, stdout=log, stderr=log)
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)
            wait_until((home / "munge").exists, seconds=30)
        wait_until(lambda: cluster("sinfo", "-h", "-o", "%t") == "idle", seconds=60, pause=0.5)
        yield cluster
        cluster("scancel", "--me")
        wait_until(lambda: not cluster("squeue", "-h"), seconds=60, pause=0.5)


def write_deck(mfp, text):
    (mfp.working_directory / "my deck.in").write_text(text)
    return "my deck.in"


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_warned_job_requeues_and_finishes(mfp, slurm, launcher):
    longer = "train.iterations=20000"
    arguments = (write_deck(mfp, BANKS), longer, "run.checkpoint_every=0.1s")
    job = slurm.submit(mfp.working_directory, "deck.slurm", *arguments, MFP_LAUNCHER=launcher)
    directory = mfp.working_directory / f"out/my deck-{job}"
    wait_until((directory / "checkpoint.h5").exists, seconds=60)
    slurm("scancel", "--batch", "--signal=USR1", job)  # what --signal=B:USR1 has Slurm do
    assert "JobState=COMPLETED" in (record := slurm.finish(job))
    assert "Restarts=1" in record
    log = (mfp.working_directory / f"slurm-{job}.out").read_text()
    assert log.index("signal") < log.index("Requeueing") < log.index("Resuming from")
    assert_same(CompletedRun(0, "", "", directory), mfp(BANKS, longer, ranks=2))


def test_slurm_warns_before_the_time_limit(mfp, slurm):
    """The scripts ask for five minutes' warning, so a limit of five minutes brings it at once."""
    arguments = (write_deck(mfp, OSCILLATORS), "model.steps=1e8")
    job = slurm.submit(
        mfp.working_directory, "deck.slurm", *arguments, options=["--time=5"], MFP_MAX_REQUEUES="0"
    )
    assert "JobState=FAILED" in slurm.finish(job)
    assert "submit it again" in (mfp.working_directory / f"slurm-{job}.out").read_text()
    assert (
        CompletedRun(0, "", "", mfp.working_directory / f"out/my deck-{job}").summary["stopped_by"]
        == "signal"
    )


def test_a_failed_job_is_not_requeued(mfp, slurm):
    record = slurm.finish(
        slurm.submit(mfp.working_directory, "deck.slurm", write_deck(mfp, BANKS), "model.stpes=3")
    )
    assert "JobState=FAILED" in record
    assert "Restarts=0" in record


def test_the_ablation_array(mfp, slurm):
    job = slurm.submit(
        mfp.working_directory, "ablation.slurm", write_deck(mfp, SALES), options=["--array=1,12"]
    )
    slurm.finish(job)
    directory = mfp.working_directory / "out/my deck-ablation/forecast.graphon-none/seed-3"
    assert_same(
        CompletedRun(0, "", "", directory), mfp(SALES, "forecast.graphon=none", "run.seed=3", ranks=2)
    )
    assert len(list(mfp.working_directory.glob("out/*/*/*/summary.json"))) == 2


@pytest.mark.parametrize("kind, prefix", [("strong", []), ("weak", ["model.particles", 300])])
def test_a_scaling_study_writes_its_table(mfp, slurm, kind, prefix):
    job = slurm.submit(mfp.working_directory, f"{kind}_scaling.slurm", *prefix, write_deck(mfp, OSCILLATORS))
    assert "JobState=COMPLETED" in slurm.finish(job)
    with (mfp.working_directory / f"out/{kind}_scaling-{job}/scaling.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert [row["ranks"] for row in rows] == ["1", "2"]
    assert float(rows[0]["efficiency"]) == 1


@pytest.mark.parametrize(
    "script, options, data",
    [
        ("eigenworm.slurm", [], ["data.path=builtin:worm", "data.test_path="]),
        ("papers.slurm", ["--array=3-9"], []),
    ],
)
def test_the_papers_scripts_find_their_decks(mfp, slurm, script, options, data):
    job = slurm.submit(mfp.working_directory, script, *data, "--check", options=options)
    assert "JobState=COMPLETED" in slurm.finish(job)
    assert {"found no fault" in log.read_text() for log in mfp.working_directory.glob("slurm-*.out")} == {
        True
    }

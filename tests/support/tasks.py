"""A small run of every long task, and what is needed to interrupt one and compare it with another."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np

OSCILLATORS = """
[run]
task = simulate
[model]
states = x
horizon = 1
steps = 6
particles = 500
[graphons]
G = exp(-u*v)
[equations]
initial.x = normal()
drift.x = 2*(cos(x)*mean(G, sin(x)) - sin(x)*mean(G, cos(x)))
diffusion.x = 1
[observables]
order = sqrt(mean(cos(x))^2 + mean(sin(x))^2)
"""

BANKS = """
[run]
task = control
[model]
states = x
controls = a
horizon = 1
steps = 5
particles = 64
[graphons]
G = exp(-u*v)
[equations]
z = x - mean(G, x)
initial.x = 1 + 2*u + 0.5*normal()
drift.x = a - 0.5*z
diffusion.x = 0.4
running_cost = 2*z^2 + a^2
terminal_cost = 2*z^2
[train]
iterations = 6
[control]
paths = 256
compare = false
"""

REGRESSION = """
[run]
task = operator
[model]
particles = 64
[graphons]
G = exp(-u*v)
[operator]
target = x - mean(G, x)
transport = u*y
test_laws = 8
[train]
iterations = 6
batch = 4
"""

SALES = """
[run]
task = forecast
[data]
path = builtin:worm
span = 0, 60
channels = *1, *2
context = 12
horizon = 4
[forecast]
predictors = 4
width = 8
steps = 2
views = joint
branch_size = 0.1
[train]
iterations = 6
batch = 8
validate_every = 4
"""

# Name: the deck, and the key that makes the run longer.
TASKS = {
    "simulate": (OSCILLATORS, "model.steps"),
    "control": (BANKS, "train.iterations"),
    "bsde": (BANKS + "method = deep_bsde\nresponse_iterations = 3\n", "train.iterations"),
    "game": (BANKS + "equilibrium = nash\nresponse_iterations = 3\n", "train.iterations"),
    "operator": (REGRESSION, "train.iterations"),
    "forecast": (SALES, "train.iterations"),
    "ensemble": (
        re.sub(r"(?s)predictors = .*views = joint", "members = pointwise, mixed", SALES),
        "train.iterations",
    ),
    "paper": (SALES.replace("views = joint", "agent = paper\nrefit = true"), "train.iterations"),
}

ENDLESS = "model.steps=1e8"
TIMINGS = {
    "seconds",
    "data_seconds",
    "train_seconds",
    "seconds_per_iteration",
    "seconds_per_step",
    "peak_mib",
    "ranks",
    "run",
}


def datasets(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, item: found.update({name: item[()]}) if hasattr(item, "shape") else None)
    return found


def read_products(result):
    """Every number that a finished run leaves, but for timings."""
    found = {}
    for key, value in result.summary.items():
        if key not in TIMINGS:
            found |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
    for name in ("results.h5", "model.h5"):
        if (result.directory / name).exists():
            found |= {f"{name}:{key}": value for key, value in datasets(result.directory / name).items()}
    if (result.directory / "forecast.csv").exists():
        found["forecast.csv"] = np.genfromtxt(result.directory / "forecast.csv", delimiter=",")[1:, 3:]
    return found


def assert_same(result, reference, tolerance=0):
    """Bit for bit, or within `tolerance` of each array's largest entry."""
    actual, expected = read_products(result), read_products(reference)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if tolerance and np.asarray(value).dtype.kind == "f":
            scale = max(np.abs(np.nan_to_num(value)).max(initial=0), 0.1)
            np.testing.assert_allclose(actual[name], value, rtol=0, atol=tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], value, err_msg=name)


def wait_until(condition, seconds=300, pause=0.005):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)


class Job:
    """A run in the background."""

    def __init__(self, process, directory):
        self.process, self.directory = process, directory

    def wait_for(self, name):
        wait_until(lambda: (self.directory / name).exists() or self.process.poll() is not None)

    def ranks(self):
        """The process ids of the ranks, in order."""

        def list_children(pid):
            lists = Path(f"/proc/{pid}/task").glob("*/children")
            return [int(word) for path in lists for word in path.read_text().split()]

        children = list_children(self.process.pid)
        if children and Path(f"/proc/{children[0]}/comm").read_text().startswith("hydra_pmi_proxy"):
            children = list_children(children[0])  # MPICH starts the ranks through a proxy

        def rank(pid):
            variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            return [v for v in variables if v.startswith((b"PMIX_RANK=", b"PMI_RANK="))]

        return sorted(children, key=rank) or [self.process.pid]

    def kill(self):
        """As a node failure would: every process at once, with no warning."""
        if self.process.poll() is not None:
            return
        with suppress(OSError):
            for pid in self.ranks():
                os.kill(pid, signal.SIGKILL)
        self.process.kill()

    def end(self):
        """The exit status and everything printed."""
        text = self.process.communicate(timeout=120)[0]
        return self.process.returncode, text


@contextmanager
def start_job(mfp, deck, *arguments, output="job", **options):
    directory = mfp.working_directory / output
    command = mfp.build_command(deck, *arguments, f"run.output={directory}", **options)
    # A killed job cannot remove Open MPI's session and shared-memory files.
    ignored = {
        "TMPDIR": str(mfp.working_directory),
        "OMPI_MCA_btl_vader_backing_directory": str(mfp.working_directory),
    }
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=mfp.environment | ignored, text=True, **pipes) as process:
        job = Job(process, directory)
        try:
            yield job
        finally:
            job.kill()

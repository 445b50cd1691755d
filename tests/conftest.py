"""Runs the program as a user would, in a scratch directory."""

import itertools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import h5py
import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("MFP_BUILD", ROOT / "build"))
PYTHON_PATH = [str(ROOT / "postprocess/src"), str(BUILD / "python")]
sys.path[:0] = PYTHON_PATH
os.environ.setdefault("MFP_CACHE_DIR", str(BUILD / "kernel_cache"))
LAUNCHER_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # One machine needs no search for a fast network, and a failed job no grace period.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


@dataclass
class CompletedRun:
    """A finished command."""

    exit_code: int
    stdout: str
    stderr: str
    directory: Path

    @property
    def summary(self):
        return json.loads((self.directory / "summary.json").read_text())

    def read(self, dataset, file="results.h5"):
        with h5py.File(self.directory / file) as opened:
            return opened[dataset][()]


class Program:
    """A deck is a Path, a name under input/, or the text of a deck."""

    def __init__(self, working_directory):
        self.working_directory = working_directory
        self.run_counter = itertools.count()
        self.environment = LAUNCHER_ENVIRONMENT | os.environ

    def build_command(self, deck, *arguments, ranks=1, double=False, program="mfp_hpc"):
        if isinstance(deck, str) and "\n" in deck:
            (self.working_directory / "deck.in").write_text(deck)
            deck = self.working_directory / "deck.in"
        launcher = [os.environ.get("MPIEXEC", "mpirun"), "-n", str(ranks)] if ranks > 1 else []
        program = BUILD / (f"{program}_double" if double else program)
        return [*launcher, str(program), str(ROOT / "input" / deck), *map(str, arguments)]

    def run_unchecked(self, deck, *arguments, output=None, environment=None, timeout=600, **options):
        """Runs into `output`, or a new directory, and returns whatever happens."""
        directory = self.working_directory / (output or f"run{next(self.run_counter)}")
        completed = subprocess.run(
            self.build_command(deck, *arguments, f"run.output={directory}", **options),
            cwd=self.working_directory,
            env=self.environment | (environment or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        return CompletedRun(completed.returncode, completed.stdout, completed.stderr, directory)

    def __call__(self, deck, *arguments, **options):
        """Runs, and expects success."""
        result = self.run_unchecked(deck, *arguments, **options)
        assert result.exit_code == 0, result.stdout + result.stderr
        return result

    def run_with_restarts(self, deck, *arguments):
        """Runs under ever longer wall limits until finished, and expects at least one stop on the way."""
        for stops in itertools.count():
            result = self(deck, *arguments, f"run.wall_limit={0.03 * 1.5**stops}s", output="parts")
            if result.summary["status"] == "finished":
                break
        assert stops > 0
        return result

    def expect_error(self, deck, *arguments, **options):
        """Runs, expects one message with no traceback and a nonzero exit, and returns the message."""
        result = self.run_unchecked(deck, *arguments, **options)
        assert result.exit_code != 0, result.stdout
        assert result.stderr.count("error: ") == 1, result.stderr
        assert ".c:" not in result.stderr, result.stderr
        return result.stderr


@pytest.fixture
def mfp(tmp_path):
    return Program(tmp_path)


@pytest.fixture
def public_data():
    """The directory of public data sets; a test that needs it is skipped without it."""
    directory = Path(os.environ.get("MFP_DATA", ROOT / "data"))
    if not directory.is_dir():
        pytest.skip("the public data sets are not under $MFP_DATA")
    return directory.resolve()

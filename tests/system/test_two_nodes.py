"""Runs on two emulated nodes: one machine, with a private loopback network, where the second node has its own
environment, host name and /dev/shm. The emulation cannot show the caching of a network file system."""

import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import Program
from support.namespaces import require_namespaces
from support.tasks import BANKS, OSCILLATORS, TASKS, assert_same

LAUNCHER = Path(__file__).parent.parent / "support/two_nodes.sh"


class TwoNodeProgram(Program):
    def build_command(self, deck, *arguments, **options):
        return [str(LAUNCHER), *super().build_command(deck, *arguments, **options)]


@pytest.fixture
def two_nodes(tmp_path):
    require_namespaces("--net", "--mount", "--pid", "--uts", "--fork", "--mount-proc")
    version = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=False).stdout
    if not shutil.which("ip") or "(Open MPI) 4." not in version:
        pytest.skip("the emulation needs iproute2 and Open MPI 4")
    program = TwoNodeProgram(tmp_path)
    program.environment |= {"TIMEOUT": "240"}
    return program


@pytest.mark.parametrize("task", TASKS)
def test_every_task_stops_and_resumes(mfp, two_nodes, task):
    deck, _ = TASKS[task]
    assert two_nodes(deck, "run.wall_limit=0s", output="job").summary["status"] == "stopped"
    resumed = two_nodes(deck, output="job")
    assert "Resuming from" in resumed.stdout
    assert resumed.summary["ranks"] == 4
    assert_same(resumed, mfp(deck, output="reference"), tolerance=1e-3)


def test_calibration_stops_and_resumes(mfp, two_nodes):
    arguments = ("calibration.in", "model.steps=10", "model.particles=64")
    assert two_nodes(*arguments, "run.wall_limit=0s", output="job").summary["status"] == "stopped"
    resumed = two_nodes(*arguments, output="job")
    assert "Resuming from" in resumed.stdout
    assert resumed.summary["fitted"] == pytest.approx(
        mfp(*arguments, output="reference").summary["fitted"], rel=1e-3
    )


@pytest.mark.parametrize("method", ["riccati", "grid"])
def test_methods_without_checkpoints_agree_with_one_rank(mfp, two_nodes, method):
    """Eleven blocks need enough labels for Riccati to distribute them."""
    arguments = (BANKS, f"control.method={method}", "equations.initial.x=floor(11*u)/11 + normal()")
    expected = mfp(*arguments, output="reference").summary["cost"]
    assert two_nodes(*arguments).summary["cost"] == pytest.approx(expected, rel=1e-6)


def test_only_the_first_node_needs_the_environment_and_the_data(two_nodes, tmp_path):
    """mpirun does not forward MFP_DATA, and the second node cannot see that directory."""
    data = tmp_path / "data"
    data.mkdir()
    (data / "edges.txt").write_text("1 2\n2 3\n3 1\n")
    arguments = (OSCILLATORS, 'graphons.G=network("edges.txt")', "run.checkpoint_every=0s")
    result = two_nodes(*arguments, environment={"MFP_DATA": str(data), "NODE_LOCAL": str(data)})
    assert result.summary["status"] == "finished"
    assert str(data / "edges.txt") in (result.directory / "resolved.in").read_text()


def test_a_node_local_output_directory_is_an_error_at_the_start(two_nodes, tmp_path):
    (tmp_path / "local").mkdir()
    message = two_nodes.expect_error(
        OSCILLATORS, output="local/job", environment={"NODE_LOCAL": str(tmp_path / "local")}
    )
    assert "is not shared" in message
    assert "node-2" in message
    assert not (tmp_path / "local/job/resolved.in").exists()


def test_a_node_local_model_is_an_error(mfp, two_nodes):
    deck, _ = TASKS["operator"]
    directory = mfp(deck, output="trained").directory
    arguments = (deck, f"run.load={directory}", "run.mode=evaluate")
    assert "on every node" in two_nodes.expect_error(*arguments, environment={"NODE_LOCAL": str(directory)})

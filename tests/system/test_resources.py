"""Memory limits, shared memory, and what concurrent jobs on one node could share by accident."""

import re
import resource
import shutil
import subprocess

import numpy as np
import pytest
from support.namespaces import wrap_in_mount_namespace
from support.series import make_forecast_deck, write_table
from support.tasks import BANKS, OSCILLATORS, SALES


def run_command(mfp, command, **options):
    return subprocess.run(
        command,
        cwd=mfp.working_directory,
        env=mfp.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **options,
    )


def assert_one_error(completed, cause):
    assert completed.returncode != 0, completed.stdout
    assert completed.stderr.count("error: ") == 1, completed.stderr
    assert cause in completed.stderr


def write_ring(mfp, node_count):
    """Returns the overrides of a control model on a ring, which Riccati solves for comparison."""
    (mfp.working_directory / "ring.txt").write_text(
        "".join(f"{k},{(k + 1) % node_count}\n" for k in range(node_count))
    )
    return (
        'graphons.G=network("ring.txt", normalize)',
        "equations.initial.x=normal()",
        f"model.particles={2 * node_count}",
        "control.compare=true",
    )


def read_estimate_mib(result):
    return float(re.search(r"Memory for arrays on 1 rank: ([0-9.]+) MiB", result.stdout)[1])


def test_check_estimates_the_memory_of_the_riccati_solution(mfp):
    arguments = (BANKS, "control.method=riccati", "control.paths=1", "model.steps=20")
    baseline_mib = mfp(*arguments, *write_ring(mfp, 4)).summary["peak_mib"]
    ring = write_ring(mfp, 400)
    estimate_mib = read_estimate_mib(mfp(*arguments, *ring, "--check"))
    assert estimate_mib == pytest.approx(mfp(*arguments, *ring).summary["peak_mib"] - baseline_mib, rel=0.3)
    assert read_estimate_mib(mfp(BANKS, "model.steps=20", *ring, "--check")) >= 0.9 * estimate_mib


@pytest.mark.parametrize(
    "arguments",
    [
        ["model.particles=4e6", "record.snapshots=1"],
        ["model.particles=2e5", "model.scheme=split"],
        ["model.particles=1e5", 'graphons.G=network("edges.txt", normalize)'],
    ],
    ids=["sampled", "split", "network"],
)
def test_check_estimates_the_memory_of_a_simulation(mfp, arguments):
    rows = np.arange(100_000).repeat(5)
    if "edges.txt" in arguments[1]:
        np.savetxt(
            mfp.working_directory / "edges.txt", np.c_[rows, np.random.default_rng(0).permutation(rows)], "%d"
        )
    deck = (OSCILLATORS, "model.steps=2", "model.horizon=0.01")
    used_mib = mfp(*deck, *arguments).summary["peak_mib"] - mfp(*deck).summary["peak_mib"]
    assert read_estimate_mib(mfp(*deck, *arguments, "--check")) == pytest.approx(used_mib, rel=0.3)


def test_check_extrapolates_to_more_particles_than_fit(mfp):
    small, large = (
        read_estimate_mib(mfp(OSCILLATORS, f"model.particles={count}", "--check"))
        for count in ("4e6", "4e10")
    )
    assert large == pytest.approx(1e4 * small, rel=0.05)


@pytest.mark.parametrize("agent", ["particles", "cylindrical"])
def test_check_estimates_the_memory_of_a_wide_forecast(mfp, agent):
    def get_arguments(channel_count, horizon):
        values = np.random.default_rng(0).normal(size=(channel_count, 1000))
        write_table(mfp.working_directory / "data.csv", **{f"y{k}": row for k, row in enumerate(values)})
        settings = ("data.context=16", "train.iterations=1", "train.batch=2", "forecast.branch_size=0.1")
        return (
            make_forecast_deck(horizon),
            f"forecast.agent={agent}",
            "forecast.refit=false",
            *settings,
            "forecast.scored_windows=8",
        )

    small = get_arguments(2, 2)
    baseline_mib = mfp(*small).summary["peak_mib"] - read_estimate_mib(mfp(*small, "--check"))
    wide = get_arguments(400, 190)
    estimate_mib = read_estimate_mib(mfp(*wide, "--check"))
    assert estimate_mib == pytest.approx(mfp(*wide).summary["peak_mib"] - baseline_mib, rel=0.3)


@pytest.mark.parametrize("check", [[], ["--check"]], ids=["run", "check"])
def test_an_address_space_limit_is_an_error(mfp, check):
    command = mfp.build_command(BANKS, *write_ring(mfp, 1000), "model.steps=250", *check)
    completed = run_command(
        mfp, command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    )
    assert_one_error(completed, "address space limit")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_cgroup_limit_applies_to_the_sum_of_its_ranks(mfp, ranks):
    """A tmpfs stands in for both versions of the cgroup hierarchy, with a limit at the root."""
    setup = (
        "mount -t tmpfs tmpfs /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory && "
        "echo 209715200 | tee /sys/fs/cgroup/memory.max >/sys/fs/cgroup/memory/memory.limit_in_bytes"
    )

    def run(particle_count):
        command = mfp.build_command(OSCILLATORS, f"model.particles={particle_count}", ranks=ranks)
        return run_command(mfp, wrap_in_mount_namespace(setup, command))

    assert_one_error(run("1e7"), "the cgroup's memory limit is 0.1953 GiB")
    assert run(500).returncode == 0


def skip_without_open_mpi(mfp):
    launcher = mfp.build_command(OSCILLATORS, ranks=2)[0]
    if "HYDRA" in run_command(mfp, [launcher, "--version"]).stdout:
        pytest.skip("the test sets parameters of Open MPI")


def test_an_mpi_without_shared_windows_names_the_cause(mfp):
    skip_without_open_mpi(mfp)
    assert "osc component sm" in mfp.expect_error(SALES, ranks=2, environment={"OMPI_MCA_osc": "^sm"})


def test_a_small_shared_memory_directory_names_the_cause(mfp):
    skip_without_open_mpi(mfp)
    rows = np.arange(100_000)
    np.savetxt(mfp.working_directory / "edges.txt", np.column_stack([rows, np.roll(rows, 1)]), "%d")
    command = mfp.build_command(OSCILLATORS, 'graphons.G=network("edges.txt")', ranks=2)
    setup = "mount -t tmpfs -o size=1m tmpfs /dev/shm && export OMPI_MCA_btl_vader_backing_directory=."
    assert_one_error(run_command(mfp, wrap_in_mount_namespace(setup, command)), "/dev/shm has")


def trace_system_calls(mfp, calls, *arguments, **options):
    """Returns the lines that strace prints for the run, with the path of each file descriptor."""
    if not shutil.which("strace") or run_command(mfp, ["strace", "true"]).returncode:
        pytest.skip("strace is unavailable")
    tracer = ["strace", "--follow-forks", "--decode-fds=path", f"--trace={calls}", "--output=trace.txt"]
    completed = run_command(mfp, [*tracer, *mfp.build_command(*arguments, **options)])
    assert completed.returncode == 0, completed.stderr
    return (mfp.working_directory / "trace.txt").read_text().splitlines()


def test_every_rank_flushes_a_file_before_its_unique_name_is_replaced(mfp):
    """Open MPI names a node-wide semaphore after the base name, which two jobs must therefore not share."""
    temporary_names = set()
    for output in ("first", "second"):
        lines = trace_system_calls(
            mfp, "fsync,rename,renameat,renameat2", OSCILLATORS, f"run.output={output}", ranks=2
        )
        lines = [line for line in lines if ".results.h5" in line]
        assert "rename" in lines[-1]
        assert len({line.split()[0] for line in lines if "fsync" in line}) == 2
        temporary_names.add(re.search(r"\.results\.h5[.\w]*", lines[-1])[0])
    assert len(temporary_names) == 2


def test_a_run_without_a_launcher_creates_no_session_directory(mfp):
    """Concurrent runs would all use the same one, and remove it under each other in MPI_Init."""
    lines = trace_system_calls(mfp, "mkdir,mkdirat", OSCILLATORS, "run.output=job")
    assert any("/job" in line for line in lines)
    assert not [line for line in lines if "/jf." in line]


def test_ranks_with_different_overrides_are_an_error(mfp):
    first, second = (mfp.build_command(OSCILLATORS, f"model.steps={steps}") for steps in (3, 4))
    launcher = mfp.build_command(OSCILLATORS, ranks=2)[0]
    completed = run_command(mfp, [launcher, "-n", "1", *first, ":", "-n", "1", *second])
    assert_one_error(completed, "different decks, overrides or versions")

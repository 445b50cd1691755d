"""run.device against the CPU: on the emulated device, or on a GPU if $MFP_TEST_DEVICE is gpu."""

import ctypes.util
import os
import re
import stat
import subprocess

import h5py
import numpy as np
import pytest
from conftest import ROOT

DEVICE = f"run.device={os.environ.get('MFP_TEST_DEVICE', 'emulated')}"
requires_emulation = pytest.mark.skipif(DEVICE.endswith("gpu"), reason="tests the emulated device")

# Normal samples have single precision, and compilers contract their arithmetic differently.
TOLERANCE = 2e-5

SIMULATION = """
[run]
task = simulate
[model]
states = x, y
steps = 12
particles = 700
[graphons]
G = exp(-abs(u - v))
[equations]
initial.x = u + normal()
initial.y = uniform()
drift.x = mean(G, sin(y)) - x + pair(tanh(x' - x))
drift.y = mean(x) - y
diffusion.x = 0.3
diffusion.y.common = 0.2
bounds.x = -1, 1.5
running_cost = x^2
[observables]
product = x*y
[record]
times = 3
histograms = 2
histogram_bins = 5
step_error = false
"""

CONTROL = (
    "bench/control-small.in",
    "model.steps=3",
    "model.particles=200",
    "control.width=8",
    "control.depth=2",
    "control.paths=200",
    "control.scoring_particles=200",
    "control.verify=false",
    "train.iterations=3",
)


@pytest.fixture(autouse=True)
def check_kernels_with_nvrtc(mfp):
    """Where NVRTC is installed, it must also accept every kernel that is emulated."""
    if ctypes.util.find_library("nvrtc"):
        mfp.environment |= {"MFP_NVRTC_ARCH": "sm_90"}


def read_arrays(run, file="results.h5"):
    arrays = {}

    def collect_array(name, item):
        if isinstance(item, h5py.Dataset) and item.dtype.kind == "f" and "seconds" not in name:
            arrays[name] = item[()]

    with h5py.File(run.directory / file) as opened:
        opened.visititems(collect_array)
    assert arrays
    return arrays


def assert_arrays_close(actual, expected, tolerance, file="results.h5"):
    actual_arrays, expected_arrays = read_arrays(actual, file), read_arrays(expected, file)
    assert actual_arrays.keys() == expected_arrays.keys()
    for name, values in expected_arrays.items():
        np.testing.assert_allclose(actual_arrays[name], values, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("ranks", "setting"), [(1, "train.batch=2"), (3, "train.batch=1"), (1, "model.scheme=weak2")]
)
def test_simulation_matches_the_cpu(mfp, ranks, setting):
    expected, actual = mfp(SIMULATION, setting), mfp(SIMULATION, setting, DEVICE, ranks=ranks)
    assert_arrays_close(actual, expected, TOLERANCE)
    for key in ("cost", "clipped_share"):
        assert actual.summary[key] == pytest.approx(expected.summary[key], rel=TOLERANCE)
    assert actual.summary["device_peak_mib"] > 0


def test_a_restart_on_the_device_is_exact(mfp):
    settings = (DEVICE, "model.steps=40", "model.particles=300")
    expected = mfp(SIMULATION, *settings)
    actual = mfp.run_with_restarts(SIMULATION, *settings)
    assert_arrays_close(actual, expected, 0)
    assert actual.summary["cost"] == expected.summary["cost"]


def test_a_checkpoint_moves_between_devices(mfp):
    stopped = mfp(SIMULATION, DEVICE, "run.wall_limit=0.001s", output="moved")
    assert 0 < stopped.summary["steps"] < 12
    resumed = mfp(SIMULATION, output="moved")
    assert "resum" in resumed.stdout.lower()
    assert_arrays_close(resumed, mfp(SIMULATION), TOLERANCE)


@pytest.mark.parametrize(
    "settings",
    [
        "control.reduce_variance=true equations.bounds.a=-0.2,0.2",
        "control.method=deep_bsde control.segments=1 control.sweeps=2",
    ],
)
def test_training_matches_the_cpu(mfp, settings):
    expected, actual = mfp(*CONTROL, *settings.split()), mfp(*CONTROL, *settings.split(), DEVICE)
    assert_arrays_close(actual, expected, 1e-3, "model.h5")
    for key in ("loss", "cost"):
        assert actual.summary[key] == pytest.approx(expected.summary[key], rel=1e-3)


def test_a_host_without_a_gpu_gets_one_error(mfp):
    message = mfp.expect_error(
        SIMULATION, "run.device=gpu", ranks=2, environment={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert "run.device = cpu" in message
    assert (
        mfp(SIMULATION, "run.device=gpu", "--check", environment={"CUDA_VISIBLE_DEVICES": ""}).exit_code == 0
    )


@pytest.mark.skipif(not ctypes.util.find_library("nvrtc"), reason="needs NVRTC")
def test_ranks_are_assigned_to_gpus_in_round_robin_order(mfp):
    """A mock driver has two GPUs, logs which one a rank opens, and fails to create its context."""
    definitions = {
        "cuDeviceGetCount": "(int *count) { *count = 2; return 0; }",
        "cuDeviceGet": '(int *gpu, int k) { printf("opened GPU %d\\n", *gpu = k); return fflush(0); }',
        "cuDeviceGetName": "(char *name) { return *name = 0; }",
        "cuDevicePrimaryCtxRetain": "(void) { return 46; }",
    }
    names = re.findall(r"X\((cu[A-Z]\w+)", (ROOT / "src/backend/cuda/cuda.c").read_text())
    source = "".join(f"int {name}{definitions.get(name, '(void) { return 0; }')}\n" for name in names)
    command = ["cc", "-shared", "-fPIC", "-include", "stdio.h", "-xc", "-", "-o", "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, cwd=mfp.working_directory, check=True)
    library_path = f"{mfp.working_directory}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    result = mfp.run_unchecked(
        SIMULATION, "run.device=gpu", ranks=3, environment={"LD_LIBRARY_PATH": library_path}
    )
    assert sorted(re.findall(r"opened GPU (\d)", result.stdout)) == ["0", "0", "1"]
    assert result.stderr.count("error: ") == 1
    assert "cuDevicePrimaryCtxRetain" in result.stderr


@requires_emulation
@pytest.mark.parametrize("ranks", [1, 2])
def test_too_little_device_memory_gets_one_error(mfp, ranks):
    deck = ("bench/simulate-kuramoto.in", DEVICE, "model.particles=400000")
    assert "too little device memory" in mfp.expect_error(
        *deck, ranks=ranks, environment={"MFP_EMULATED_MIB": "1"}
    )


@requires_emulation
def test_unsupported_terms_get_one_error(mfp):
    callbacks = (ROOT / "examples/callbacks.in", "run.task=simulate", "equations.policy.a=0", DEVICE)
    assert "the C callback flow" in mfp.expect_error(*callbacks, program="example_callbacks", ranks=2)
    assert "split runs only with run.device = cpu" in mfp.expect_error(
        SIMULATION, "model.scheme=split", DEVICE
    )


def test_native_code_does_not_change_results(mfp):
    cache = mfp.working_directory / "cache"
    environment = {"MFP_CACHE_DIR": str(cache), "MFP_COMPILE": "always"}
    deck = ("bench/simulate-flocking.in", "model.particles=301", "model.steps=5", "record.step_error=false")
    interpreted = mfp(*deck, ranks=2, environment=environment | {"MFP_COMPILE": "never"})
    assert not cache.exists()
    assert_arrays_close(mfp(*deck, ranks=2, environment=environment), interpreted, 0)
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert list(cache.iterdir())


@requires_emulation
def test_a_cache_that_others_can_write_is_not_used(mfp):
    cache = mfp.working_directory / "cache"
    cache.mkdir()
    cache.chmod(0o777)
    environment = {"MFP_CACHE_DIR": str(cache), "MFP_COMPILE": "always"}
    mfp(SIMULATION, environment=environment)
    assert "only this user can write" in mfp.expect_error(SIMULATION, DEVICE, environment=environment)
    assert not list(cache.iterdir())

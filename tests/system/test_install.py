"""An installation that has been moved, and the C examples built against it."""

import io
import math
import os
import re
import subprocess
import tarfile

import pandas as pd
import pytest
from conftest import BUILD, LAUNCHER_ENVIRONMENT, ROOT
from scipy.optimize import brentq
from scipy.special import i0, i1

TWO_RANKS = (os.environ.get("MPIEXEC", "mpirun"), "-n", "2")


def run_command(*command, cwd=None, **environment):
    completed = subprocess.run(
        command,
        cwd=cwd,
        env=LAUNCHER_ENVIRONMENT | os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("install")
    run_command("cpack", "-B", working_directory, cwd=BUILD)
    (archive,) = working_directory.glob("mfp_hpc-*.tar.gz")
    run_command("tar", "xf", archive, cwd=working_directory)
    return (working_directory / archive.name.removesuffix(".tar.gz")).rename(working_directory / "moved")


@pytest.fixture(scope="module")
def examples(prefix):
    build = prefix.parent / "examples"
    run_command(
        "cmake", "-S", prefix / "share/mfp_hpc/examples", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    run_command("cmake", "--build", build)
    return build


def test_the_library_exports_what_its_headers_declare(prefix):
    headers = "".join(header.read_text() for header in prefix.glob("include/mfp/*.h"))
    declared = set(re.findall(r"^\w[\w ]* \*?(Mfp\w+)\(", headers, re.MULTILINE))
    exported = run_command(
        "nm", "-D", "--defined-only", "--format=posix", next(prefix.glob("lib*/**/libmfp.so"))
    )
    assert {line.split()[0] for line in exported.splitlines()} == declared


def test_the_package_files_name_no_checkout(prefix):
    files = [*prefix.glob("lib*/**/*.cmake"), *prefix.glob("lib*/**/*.pc")]
    assert files
    assert not [file for file in files if any(str(tree) in file.read_text() for tree in (ROOT, BUILD))]


def test_a_sweep_of_runs_finds_the_order_parameter(prefix, examples, tmp_path):
    deck = prefix / "share/mfp_hpc/input/kuramoto.in"
    printed = run_command(*TWO_RANKS, examples / "example_run_deck", deck, cwd=tmp_path)
    order = {int(k): float(r) for k, r in re.findall(r"coupling (\d): order (\S+)", printed)}
    assert len(printed.splitlines()) == 4
    assert order[0] < 0.07
    for k in (2, 3):
        assert order[k] == pytest.approx(
            brentq(lambda r, k=k: i1(2 * k * r) / i0(2 * k * r) - r, 0.1, 1), abs=0.02
        )


def test_forecasts_by_pkg_config_are_those_of_the_program(prefix, tmp_path):
    program, shared = prefix / "bin/mfp_hpc", prefix / "share/mfp_hpc"
    directory = str(next(prefix.glob("lib*/**/pkgconfig")))
    flags = run_command("pkg-config", "--cflags", "--libs", "mfp", PKG_CONFIG_PATH=directory).split()
    run_command("mpicc", shared / "examples/forecast.c", *flags, "-lm", "-o", "forecast", cwd=tmp_path)
    small = ("data.context=8", "data.horizon=3", "forecast.predictors=4", "train.iterations=3")
    run_command(program, shared / "input/eigenworm.in", *small, "run.output=worm", cwd=tmp_path)
    called = pd.read_csv(io.StringIO(run_command("./forecast", "worm", cwd=tmp_path)))

    waves = {
        f"a{k + 1}": [math.cos(0.2 * t - 1.6 * k) * (6 if k < 2 else 1) for t in range(8)] for k in range(6)
    }
    pd.DataFrame(waves).to_csv(tmp_path / "waves.csv", index=False)
    run_command(
        program, "run.load=worm", "run.mode=predict", "data.path=waves.csv", "run.output=waves", cwd=tmp_path
    )
    expected = pd.read_csv(tmp_path / "waves/forecast.csv")
    assert list(called.channel) == list(expected.channel)
    for column in ("forecast", "lower_90", "upper_90"):
        assert list(called[column]) == pytest.approx(list(expected[column]), abs=1e-4)


def test_a_learned_feedback_steers_a_simulation_of_ones_own(prefix, examples, tmp_path):
    deck = prefix / "share/mfp_hpc/examples/feedback.in"
    run_command(prefix / "bin/mfp_hpc", deck, "control.paths=1000", "run.output=learned", cwd=tmp_path)
    printed = run_command(*TWO_RANKS, examples / "example_feedback", "learned", cwd=tmp_path)
    assert float(re.match(r"cost ([\d.]+)", printed)[1]) == pytest.approx(1 / 6, rel=2e-3)


def test_callbacks_reach_the_installed_library(prefix, examples, tmp_path):
    deck = prefix / "share/mfp_hpc/examples/callbacks.in"
    assert "found no fault" in run_command(examples / "example_callbacks", deck, "--check", cwd=tmp_path)


def test_the_source_archive_holds_the_sources_and_no_build(tmp_path):
    run_command("cpack", "--config", "CPackSourceConfig.cmake", "-B", tmp_path, cwd=BUILD)
    with tarfile.open(next(tmp_path.glob("mfp_hpc-*.tar.gz"))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"CMakeLists.txt", "LICENSE", "cmake/mfp.map", "src/main.c", "input/eigenworm.in"} <= names
    assert not [name for name in names if re.search(r"^(build|out|data|\.git)\b|__pycache__", name)]

"""The Python package: labelled arrays, files that are not as they should be, and installation."""

import os
import shutil
import subprocess
import sys
import tracemalloc
import zipfile

import h5py
import mfp_post
import numpy as np
import pytest
from conftest import BUILD, ROOT, Program
from mfp_post import RunError, open_run
from support.reports import OSCILLATORS, run_post


@pytest.fixture(scope="module")
def planar(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("planar"))(
        "planar.in", "control.method=riccati", "control.paths=256"
    )


def test_axes_have_names_and_coordinates(planar):
    run = open_run(planar.directory)
    assert (run.task, run.status, run.settings["control.method"]) == ("control", "finished", "riccati")
    mean = run["by_label/mean"]
    assert mean.dims == ("time", "bin", "state")
    np.testing.assert_allclose(mean.coords["bin"], (np.arange(20) + 0.5) / 20)
    np.testing.assert_array_equal(mean.sel(state="y", time=0.501), planar.read("by_label/mean")[25, :, 1])
    np.testing.assert_allclose(mean.sel(time=slice(0.06, 0.14)).coords["time"], [0.06, 0.08, 0.1, 0.12, 0.14])
    kernel = run["riccati/gains/Sbar"]
    assert kernel.dims == ("time", "label", "control", "other_label", "state")
    assert run["riccati/K"].sel(state="x", other_state=["y", "x"]).coords["other_state"].tolist() == [
        "y",
        "x",
    ]
    with pytest.raises(KeyError, match="nearest is by_label/mean"):
        run["by_label/means"]
    with pytest.raises(KeyError, match="it has time, bin, state"):
        mean.isel(label=0)


def test_chains_of_selections_agree_with_numpy(planar):
    random = np.random.default_rng(1)
    whole, stored = open_run(planar.directory)["histograms/density"], planar.read("histograms/density")
    for _ in range(150):
        view, expected = whole, stored
        while view.dims and view.shape and 0 not in view.shape and random.random() < 0.85:
            axis = int(random.integers(len(view.dims)))
            size = view.shape[axis]
            first, last = random.integers(-size, size, 2).tolist()
            choices = [first, slice(first, last), slice(first, None, int(random.choice([-3, -1, 2])))]
            choices += [random.integers(-size, size, 3).tolist(), random.random(size) < 0.6]
            selection = choices[random.integers(len(choices))]
            view, expected = (
                view.isel(**{view.dims[axis]: selection}),
                expected[(slice(None),) * axis + (selection,)],
            )
        assert view.shape == view.values.shape == np.shape(expected)
        np.testing.assert_array_equal(view.values, expected)


def test_a_snapshot_is_read_only_where_it_is_selected(mfp):
    particles = 1_000_000
    run = mfp(*OSCILLATORS, f"model.particles={particles}", "model.steps=1", "record.snapshots=1")
    tracemalloc.start()
    (snapshot,) = open_run(run.directory).snapshots
    strided = snapshot["states/x"].isel(particle=slice(0, None, 1000))
    values, labels = strided.values, strided.coords["particle"]
    ends = snapshot["states/x"].isel(particle=[-1, 0]).values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < particles  # bytes, and each value has eight
    stored = run.read("states/x", "snapshots/0000.h5")
    np.testing.assert_array_equal(values, stored[::1000])
    np.testing.assert_array_equal(ends, stored[[-1, 0]])
    np.testing.assert_array_equal(labels, run.read("labels", "snapshots/0000.h5")[::1000])
    assert snapshot.time == 10


def test_the_results_of_two_runs_are_never_mixed(mfp):
    order = open_run(mfp(*OSCILLATORS, output="run").directory)["observables/order"]
    mfp(*OSCILLATORS, "run.seed=2", output="run")
    with pytest.raises(RunError, match="was replaced"):
        np.asarray(order)


def set_attribute(name, value):
    def damage(directory):
        with h5py.File(directory / "results.h5", "r+") as file:
            file.attrs[name] = value

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "there is no directory"),
        (lambda directory: [path.unlink() for path in directory.iterdir()], "holds no run"),
        (lambda directory: os.truncate(directory / "results.h5", 3000), "cannot read"),
        (lambda directory: os.truncate(directory / "summary.json", 30), "summary.json is damaged"),
        (lambda directory: (directory / "summary.json").write_text("[1]"), "summary.json is damaged"),
        (set_attribute("format", "other"), "not written by mfp_hpc"),
        (set_attribute("format_version", 99), "newer format"),
    ],
)
def test_a_bad_directory_gets_one_message(planar, tmp_path, capsys, damage, message):
    damage(shutil.copytree(planar.directory, tmp_path / "run"))
    assert run_post("report", tmp_path / "run") == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("error: ")
    assert message in error


def test_results_alone_are_enough(planar, tmp_path):
    run = open_run(shutil.copy(planar.directory / "results.h5", tmp_path))
    assert run.settings == open_run(planar.directory).settings
    assert "by_label/mean" in run


def test_one_version_everywhere():
    program = subprocess.run([BUILD / "mfp_hpc", "--version"], capture_output=True, text=True, check=True)
    assert mfp_post.__version__ in program.stdout.split()
    assert f"\nversion: {mfp_post.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"\n## {mfp_post.__version__}" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_wheel_from_the_git_url_installs_and_reports(mfp, tmp_path):
    def call(*arguments, **environment):
        subprocess.run(
            arguments, cwd=tmp_path, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL
        )

    repository = tmp_path / "repository"
    ignored = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "postprocess", repository / "postprocess", symlinks=True, ignore=ignored)
    shutil.copy(ROOT / "LICENSE", repository)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
    for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "A copy")):
        call(*git, *arguments)
    pip, offline = (
        (sys.executable, "-m", "pip"),
        ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"),
    )
    call(*pip, "wheel", *offline, f"git+{repository.as_uri()}#subdirectory=postprocess")
    (wheel,) = tmp_path.glob("*.whl")
    assert {"py.typed", "LICENSE"} <= {os.path.basename(name) for name in zipfile.ZipFile(wheel).namelist()}
    call(*pip, "install", *offline, "--no-compile", "--target", "site", wheel)

    run = mfp(*OSCILLATORS, "record.histograms=0", "record.trajectories=0")
    call(
        tmp_path / "site/bin/mfp-post",
        "report",
        run.directory,
        "--dpi",
        "30",
        PYTHONPATH=str(tmp_path / "site"),
    )
    assert (run.directory / "mfp-report/index.html").exists()

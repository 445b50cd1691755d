"""The same command resumes a run that release 0.1.0 began, although defaults have changed since."""

import shutil
import tarfile

import pytest
from conftest import ROOT
from support.tasks import SALES

# Release 0.1.0 wrote fixtures/former-defaults/resolved.in for this deck. Its checkpoint is too large to keep.
DEFAULT_FORECAST = """
[run]
task = forecast
[data]
path = shop.csv
horizon = 2
context = 4
outliers = 4
[train]
iterations = 4
batch = 4
"""
STOP = "run.wall_limit=0s"


@pytest.fixture
def directory(mfp):
    rows = "".join(f"{t},{t % 7 + t * t % 3 + 50 * (t == 20)},{t * t % 11}\n" for t in range(60))
    (mfp.working_directory / "shop.csv").write_text("time,a1,a2\n" + rows)
    return shutil.copytree(ROOT / "tests/fixtures/former-defaults", mfp.working_directory / "job")


def test_the_same_command_keeps_the_former_defaults(mfp, directory):
    mfp(DEFAULT_FORECAST, STOP, output="job")
    assert "Resuming from" in mfp(DEFAULT_FORECAST, STOP, output="job", ranks=2).stdout
    settings = (directory / "resolved.in").read_text().splitlines()
    assert {"agent = cylindrical", "refit = false", "outlier_rule = global"} <= set(settings)
    assert not (directory / "previous").exists()


def test_a_different_run_gets_the_current_defaults(mfp, directory):
    mfp(DEFAULT_FORECAST, STOP, "run.seed=2", output="job")
    fresh = mfp(DEFAULT_FORECAST, STOP, "run.seed=2", output="fresh").directory
    assert (directory / "resolved.in").read_text() == (fresh / "resolved.in").read_text()
    assert (directory / "previous/1/resolved.in").exists()


def test_a_stored_checkpoint_resumes_from_the_original_deck(mfp):
    with tarfile.open(ROOT / "tests/fixtures/format-1/forecast.tar.xz") as files:
        files.extractall(mfp.working_directory / "job")
    (mfp.working_directory / "job/summary.json").unlink()
    assert "Resuming from" in mfp(SALES, "data.path=job/shop.csv", output="job").stdout

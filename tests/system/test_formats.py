"""Output directories from earlier releases must keep working.

Never change the archives of a released format. For a new one, add its own:
MFP_STORE_FORMAT=tests/fixtures/format-3 pytest tests/system/test_formats.py -k store
"""

import os
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, CompletedRun
from mfp_post import open_run
from support.tasks import TASKS

ARCHIVES = sorted((ROOT / "tests/fixtures").glob("format-*/*.tar.xz"))
SCORES = {"forecast": "test_mse", "control": "cost", "operator": "relative_error", "simulate": "observables"}


def get_name(archive):
    return f"{archive.parent.name}/{archive.name}"


def get_data(task):
    return ["data.path=job/shop.csv"] * (task == "forecast")


if "MFP_STORE_FORMAT" in os.environ:

    @pytest.mark.parametrize("name", sorted(TASKS.keys() - {"game"}))
    def test_store(mfp, name):
        directory = mfp.working_directory / "job"
        directory.mkdir()
        if extra := get_data(re.search(r"task = (\w+)", TASKS[name][0])[1]):
            extra.append("forecast.refit=false")  # so that the stored model is the one that was scored
            rows = "".join(f"{t},{t % 7 + t * t % 3},{t * t % 11}\n" for t in range(60))
            (directory / "shop.csv").write_text("time,a1,a2\n" + rows)
        mfp(TASKS[name][0], *extra, "run.wall_limit=0s", output="job")
        mfp(TASKS[name][0], *extra, output="job")
        for path in ("run.log", ".lock", "checkpoint.previous.h5"):
            (directory / path).unlink(missing_ok=True)
        shutil.make_archive(str(Path(os.environ["MFP_STORE_FORMAT"]) / name), "xztar", directory)


def unpack(mfp, archive):
    """The directory, the summary that it held, and the overrides that find its data."""
    with tarfile.open(archive) as files:
        files.extractall(mfp.working_directory / "job")
    summary = CompletedRun(0, "", "", mfp.working_directory / "job").summary
    return mfp.working_directory / "job", summary, get_data(summary["task"])


def assert_same_score(result, stored):
    key = SCORES[stored["task"]]
    # The stored forecaster's data are periodic, and its errors of 3e-5 show the rounding of float32.
    assert result.summary[key] == pytest.approx(stored[key], rel=1e-3, abs=1e-10)


@pytest.mark.parametrize("archive", ARCHIVES, ids=get_name)
def test_a_stored_run_is_recognised_and_its_checkpoint_resumes(mfp, archive):
    directory, stored, data = unpack(mfp, archive)
    deck = Path(shutil.copy(directory / "resolved.in", mfp.working_directory))
    assert "already finished" in mfp(deck, *data, output="job").stdout
    (directory / "summary.json").unlink()
    resumed = mfp(deck, *data, output="job")
    assert "Resuming from" in resumed.stdout
    assert_same_score(resumed, stored)


@pytest.mark.parametrize("archive", [path for path in ARCHIVES if "simulate" not in path.name], ids=get_name)
def test_a_stored_model_scores_as_it_did(mfp, archive):
    directory, stored, data = unpack(mfp, archive)
    assert_same_score(
        mfp(directory / "resolved.in", *data, f"run.load={directory}", "run.mode=evaluate"), stored
    )


@pytest.mark.parametrize("archive", ARCHIVES, ids=get_name)
def test_stored_results_open(mfp, archive):
    directory, stored, _ = unpack(mfp, archive)
    if stored["task"] == "simulate":
        curve, last = "observables/order", stored["observables"]["order"]
    else:
        curve, last = "train/loss", stored["loss"]
    assert np.asarray(open_run(directory)[curve])[-1] == last

"""The output directory: no result is overwritten or mixed with another run's, and no input moves."""

import json
import shutil
import subprocess

import h5py
import pytest
from support.tasks import BANKS, OSCILLATORS, SALES, TASKS, assert_same

TABLE = "time,a1,a2\n" + "".join(f"{t},{t % 7},{t % 5}\n" for t in range(200))


def read_contents(directory):
    return {
        path.name: path.read_bytes() for path in directory.iterdir() if path.is_file() and path.name[0] != "."
    }


def test_a_finished_run_is_printed_and_not_repeated(mfp):
    first = mfp(OSCILLATORS, output="job")
    before = read_contents(first.directory)
    again = mfp(OSCILLATORS, "run.wall_limit=1h", "run.checkpoint_every=1s", output="job", ranks=2)
    assert "already finished" in again.stdout
    assert f"{first.summary['observables']['order']:.6g}" in again.stdout
    assert read_contents(first.directory) == before


def test_a_deleted_result_is_written_again(mfp):
    (mfp(OSCILLATORS, output="job").directory / "results.h5").unlink()
    assert_same(mfp(OSCILLATORS, output="job"), mfp(OSCILLATORS))


def test_a_different_run_moves_the_earlier_files_and_no_others(mfp):
    directory = mfp(OSCILLATORS, "record.snapshots=2", output="job").directory
    first = read_contents(directory)
    (directory / "notes.txt").write_text("mine")
    mfp(OSCILLATORS, "run.seed=2", output="job")
    second = read_contents(directory)
    assert "previous/2" in mfp(OSCILLATORS, "run.seed=3", output="job").stdout
    assert read_contents(directory / "previous/1") == first
    assert read_contents(directory / "previous/2") | {"notes.txt": b"mine"} == second
    assert (directory / "previous/1/snapshots/0001.h5").exists()
    assert not (directory / "snapshots").exists()


@pytest.mark.parametrize("task", ["control", "operator", "forecast"])
def test_more_iterations_extend_a_finished_run(mfp, task):
    deck, _ = TASKS[task]
    before = mfp(deck, output="job").read("train/loss")
    extended = mfp(deck, "train.iterations=9", output="job")
    assert extended.summary["iterations"] == 9
    assert list(extended.read("train/loss")[:6]) == list(before)
    assert len(extended.read("train/loss")) == 9
    assert not (extended.directory / "previous").exists()
    assert "already finished" in mfp(deck, output="job").stdout


@pytest.mark.parametrize("task", TASKS)
def test_the_resolved_deck_is_the_same_run(mfp, task):
    first = mfp(TASKS[task][0], "run.seed=5", output="job")
    assert "already finished" in mfp(first.directory / "resolved.in", output="job").stdout
    assert_same(mfp(first.directory / "resolved.in"), first)


@pytest.mark.parametrize("deck", [OSCILLATORS, BANKS], ids=["simulate", "control"])
def test_what_is_recorded_is_part_of_the_run(mfp, deck):
    mfp(deck, output="job")
    assert "previous/1" in mfp(deck, "record.trajectories=3", output="job").stdout


def test_the_default_directory_is_named_for_the_deck_and_its_overrides(mfp):
    def run_deck(*arguments):
        command = mfp.build_command(BANKS, *arguments)
        subprocess.run(
            command, cwd=mfp.working_directory, env=mfp.environment, capture_output=True, check=True
        )

    run_deck()
    run_deck("train.iterations=7", "run.wall_limit=1h")
    run_deck("model.steps=4")
    run_deck("equations.diffusion.x=1/2")
    run_deck("equations.diffusion.x=1*2")
    run_deck("run.load=out/deck", "run.mode=evaluate")
    names = sorted(path.name for path in (mfp.working_directory / "out").iterdir())
    assert len(names) == 5
    assert {"deck", "deck_steps-4"} < set(names)
    assert json.loads((mfp.working_directory / "out/deck/summary.json").read_text())["iterations"] == 7
    assert not list((mfp.working_directory / "out").glob("*/previous"))


def test_a_loaded_model_is_not_moved(mfp):
    directory = mfp(BANKS, output="job").directory
    before = read_contents(directory)
    mfp(BANKS, f"run.load={directory}/model.h5", "run.mode=evaluate", output="job")
    assert (directory / "model.h5").read_bytes() == before["model.h5"]
    assert read_contents(directory / "previous/1") == before


@pytest.mark.parametrize("path", ["job/forecast.csv", "job/fore*.csv", "job"])
def test_an_input_with_the_name_of_an_output_is_left_alone(mfp, path):
    (mfp.working_directory / "job").mkdir()
    (mfp.working_directory / "job/forecast.csv").write_text(TABLE)
    assert "is an input" in mfp.expect_error(SALES, f"data.path={path}", output="job")
    assert (mfp.working_directory / "job/forecast.csv").read_text() == TABLE


def test_every_hdf5_file_has_provenance_attributes(mfp):
    directory = mfp(BANKS, ranks=2).directory
    for kind in ("results", "model", "checkpoint"):
        with h5py.File(directory / f"{kind}.h5") as file:
            attributes = {k: v.decode() if isinstance(v, bytes) else v for k, v in file.attrs.items()}
        assert (attributes["format"], attributes["format_version"], attributes["kind"]) == (
            "mfp_hpc",
            2,
            kind,
        )
        assert attributes["ranks"] == 2
        assert attributes["deck"] in (directory / "resolved.in").read_text()
        assert all(library in attributes["libraries"] for library in ("MPI", "PETSc", "SUNDIALS", "HDF5"))
        assert attributes["code_version"]
        assert len(attributes["data_checksum"]) == 16


def test_a_damaged_foreign_or_newer_model_is_refused_with_the_cause(mfp):
    directory = mfp(BANKS).directory
    model, path = (directory / "model.h5").read_bytes(), mfp.working_directory / "given.h5"

    def load_and_expect_error(ranks=1):
        return mfp.expect_error(BANKS, f"run.load={path}", "run.mode=evaluate", ranks=ranks)

    assert "No such file" in load_and_expect_error()
    path.write_bytes(model[:4000] + bytes([model[4000] ^ 1]) + model[4001:])
    assert "is damaged" in load_and_expect_error(ranks=2)
    path.write_bytes(model[: len(model) // 2])
    assert "cut short" in load_and_expect_error(ranks=2)
    h5py.File(path, "w").close()
    assert "not written by mfp_hpc" in load_and_expect_error()
    shutil.copy(directory / "results.h5", path)
    assert "is a results file" in load_and_expect_error()
    path.write_bytes(model[:-16])
    with h5py.File(path, "r+") as file:
        file.attrs.modify("format_version", 3)
    assert "newer format" in load_and_expect_error()


def test_a_stop_file_from_before_the_work_is_honoured(mfp):
    directory = mfp.working_directory / "job"
    directory.mkdir()
    (directory / "stop").touch()
    assert mfp(OSCILLATORS, output="job").summary["stopped_by"] == "stop_file"
    assert mfp(OSCILLATORS, output="job").summary["status"] == "finished"


def test_files_of_the_user_with_reserved_names_are_left_alone(mfp):
    directory = mfp.working_directory / "job"
    (directory / "snapshots").mkdir(parents=True)
    user_files = {"STOP": "", "stop": "a list of bus stops", "snapshots/photo.jpg": "an image"}
    for name, text in user_files.items():
        (directory / name).write_text(text)
    for seed in (1, 2):
        result = mfp(OSCILLATORS, "record.snapshots=2", f"run.seed={seed}", output="job")
        assert result.summary["status"] == "finished"
    assert {name: (directory / name).read_text() for name in user_files} == user_files
    assert [path.name for path in (directory / "previous").iterdir()] == ["1"]
    assert (directory / "previous/1/snapshots/0001.h5").exists()


@pytest.mark.parametrize("task", ["control", "forecast"])
def test_a_stopped_extension_keeps_the_finished_results(mfp, task):
    deck, _ = TASKS[task]
    finished = mfp(deck, output="job")
    before = read_contents(finished.directory)
    extension = mfp(deck, "train.iterations=9", "run.wall_limit=0s", output="job")
    assert extension.summary["status"] == "stopped"
    assert "already finished" in mfp(deck, output="job").stdout
    after = read_contents(finished.directory)
    for name in before.keys() & {"summary.json", "results.h5", "model.h5", "forecast.csv"}:
        assert after[name] == before[name]
    assert len(mfp(deck, "train.iterations=9", output="job").read("train/loss")) == 9
    assert not (finished.directory / "summary.finished.json").exists()
    assert not list(finished.directory.glob(".pending*"))


@pytest.mark.parametrize(
    "damage", [lambda text: "", lambda text: text.replace("1", "2")], ids=["emptied", "edited"]
)
def test_a_damaged_result_is_written_again(mfp, damage):
    path = mfp(SALES, output="job").directory / "forecast.csv"
    expected = path.read_text()
    path.write_text(damage(expected))
    mfp(SALES, output="job")
    assert path.read_text() == expected


def test_seeds_that_differ_in_their_high_bits_are_independent(mfp):
    seeds = (1, 2**32 + 1, 2**33 + 1, 2**62 + 1)
    assert len({mfp(OSCILLATORS, f"run.seed={seed}").summary["observables"]["order"] for seed in seeds}) == 4

"""mfp-post table: which runs are pooled, and how their numbers and names are written."""

import csv
import io
import json
import math
import shutil

import numpy as np
import pytest
from mfp_post.study import SeedStatistics
from mfp_post.table import format_statistics
from support.reports import OSCILLATORS, run_post


@pytest.fixture
def table(capsys):
    def printed(*arguments):
        assert run_post("table", *arguments) == 0
        text = capsys.readouterr().out
        return list(csv.DictReader(io.StringIO(text))) if "csv" in arguments else text

    return printed


@pytest.fixture
def write_synthetic_run(tmp_path):
    """Writes the two text files of a run."""

    def write(name, seed=1, note="", status="finished", ranks=1, **scalars):
        directory = tmp_path / name
        directory.mkdir()
        (directory / "resolved.in").write_text(
            f"[run]\ntask = forecast\nseed = {seed}\n[data]\nseries = {note}\n"
        )
        summary = {"status": status, "ranks": ranks, **scalars, "run": {"format_version": 1, "files": []}}
        (directory / "summary.json").write_text(json.dumps(summary))

    return write


def test_means_and_deviations_over_seeds(mfp, table):
    orders = {
        coupling: [
            mfp(
                *OSCILLATORS, f"equations.coupling={coupling}", f"run.seed={seed}", f"run.wall_limit={seed}h"
            ).summary["observables"]["order"]
            for seed in (1, 2, 3)
        ]
        for coupling in (10, 2)
    }
    mfp(
        *OSCILLATORS, "equations.coupling=7", output="run0"
    )  # sets the first run aside, where it is not sought
    shutil.copytree(mfp.working_directory / "run0/previous/1", mfp.working_directory / "restored")
    rows = table(mfp.working_directory, mfp.working_directory / "run1", "-m", "order", "-f", "csv")
    assert [(row["equations.coupling"], row["seeds"]) for row in rows] == [
        ("2", "3"),
        ("7", "1"),
        ("10", "3"),
    ]
    for row, values in zip(rows[::2], (orders[2], orders[10]), strict=True):
        assert float(row["observables.order"]) == pytest.approx(np.mean(values), rel=1e-12)
        assert float(row["observables.order_deviation"]) == pytest.approx(np.std(values, ddof=1), rel=1e-9)
    assert rows[1]["observables.order_deviation"] == ""


def test_a_repeated_seed_counts_once_and_a_stopped_run_apart(write_synthetic_run, table, tmp_path):
    write_synthetic_run("a", seed=1, test_mse=1.0)
    write_synthetic_run("b", seed=1, test_mse=1.0)
    write_synthetic_run("c", seed=2, test_mse=3.0)
    write_synthetic_run("d", seed=3, status="stopped")
    assert [line.split() for line in table(tmp_path).splitlines()] == [
        ["status", "seeds", "test_mse"],
        ["finished", "2", "2.0", "±", "1.4"],
        ["stopped", "1"],
    ]


def test_a_seed_without_a_finite_score_is_not_dropped_from_the_mean(write_synthetic_run, table, tmp_path):
    write_synthetic_run("a", seed=1, test_mse=1.0)
    write_synthetic_run("b", seed=2, test_mse=None)
    assert table(tmp_path).split()[-1] == "none"


def test_the_same_path_with_other_data_is_another_variant(mfp, table):
    deck = ("karate.in", "model.steps=2", "model.particles=68", 'graphons.G=network("edges.txt")')
    for seed in (1, 2):
        (mfp.working_directory / "edges.txt").write_text(
            "".join(f"{k} {(k + seed) % 34 + 1}\n" for k in range(1, 35))
        )
        mfp(*deck, f"run.seed={seed}")
    assert [row["seeds"] for row in table(mfp.working_directory, "-f", "csv")] == ["1", "1"]


def test_names_stay_text(write_synthetic_run, table, tmp_path):
    for number, note in enumerate(["=1+1", "<b>a|b</b>", r"\input{x}_%", "\x1b[2J", "-3"]):
        write_synthetic_run(str(number), note=note, test_mse=-1.0)
    cells = {row["data.series"] for row in table(tmp_path, "-f", "csv")}
    assert {"'=1+1", "<b>a|b</b>", "-3"} <= cells
    assert r"\<b\>a\|b\</b\>" in table(tmp_path, "-f", "markdown")
    assert r"\textbackslash{}input\{x\}\_\%" in table(tmp_path, "-f", "latex")
    assert "\x1b" not in table(tmp_path)


@pytest.mark.parametrize(
    ("mean", "deviation", "text"),
    [
        (0.54721, 0.0123, "0.547 ± 0.012"),
        (-2.351e-4, 6.4e-5, "(-2.35 ± 0.64)e-4"),
        (12345.6, 321.0, "12346 ± 321"),
        (1.61106, 0.0, "1.611 ± 0"),
        (0.0, math.nan, "0"),
    ],
)
def test_the_deviation_sets_the_digits(mean, deviation, text):
    assert format_statistics(SeedStatistics(mean, deviation, [])) == text


def test_an_unknown_metric_gets_a_hint(write_synthetic_run, tmp_path, capsys):
    write_synthetic_run("a", test_mse=1.0)
    assert run_post("table", tmp_path, "-m", "test_mes") == 1
    assert capsys.readouterr().err == "error: no run reports test_mes; try test_mse\n"

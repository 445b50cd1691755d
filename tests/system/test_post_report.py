"""mfp-post report: the figures show the run's own numbers, and the page stands alone."""

import base64
import csv
import json
import shutil

import numpy as np
import pytest
from conftest import Program
from support.reports import BANKS, FORECAST, OSCILLATORS, Page, draw_comparison, draw_run, find_line, run_post
from support.sales import write_sales

ODD_NAMES = ("<script>alert(1)</script>", '_"$x^{$')


def write_report(*arguments):
    assert run_post("report", *arguments, "--dpi", "30") == 0


def list_figure_names(directory):
    return {path.stem for path in directory.glob("*.png")}


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    mfp = Program(tmp_path_factory.mktemp("sales"))
    write_sales(mfp.working_directory / "sales.csv", ODD_NAMES)
    return mfp(FORECAST, "forecast.views=joint", output="<img src=x onerror=alert(1)>")


def test_forecasts_are_drawn_in_the_units_of_the_data(sales):
    figures = draw_run(sales.directory, ODD_NAMES[1])
    data = read_rows(sales.directory.parent / "sales.csv")
    visits = np.array([float(row[ODD_NAMES[1]]) for row in data])

    (future,) = figures["future"].axes
    written = [row for row in read_rows(sales.directory / "forecast.csv") if row["channel"] == ODD_NAMES[1]]
    np.testing.assert_allclose(
        find_line(future, "forecast")[1], [float(row["forecast"]) for row in written], rtol=1e-5
    )
    band = future.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(max(float(row["upper_90"]) for row in written), rel=1e-5)
    assert future.figure.get_supxlabel().startswith("days")

    for axes in figures["forecasts"].axes:
        origin = [row["date"] for row in data].index(axes.get_title("left")[-10:])
        for label in ("history", "truth"):
            steps, values = find_line(axes, label)
            np.testing.assert_allclose(values, visits[origin + steps.astype(int)], rtol=1e-5)


def test_the_page_holds_every_figure_and_names_stay_text(sales, tmp_path):
    write_report(sales.directory, "-o", tmp_path)
    assert list_figure_names(tmp_path) == {
        *("forecasts", "future", "errors_by_lead", "errors_by_channel", "predictors"),
        *("graphon", "parts", "training", "wasserstein", "samples", "calibration"),
    }
    page = Page(tmp_path)
    embedded = {
        base64.b64decode(attributes["src"].split(",")[1]) for tag, attributes in page.tags if tag == "img"
    }
    assert embedded == {path.read_bytes() for path in tmp_path.glob("*.png")}
    assert all(attributes["href"].startswith("#") for _, attributes in page.tags if "href" in attributes)
    assert sales.directory.name in page.text
    assert f"{sales.summary['test_mse']:.4g}" in page.text


def test_a_prediction_has_only_a_future(sales, mfp):
    data = sales.directory.parent / "sales.csv"
    figures = draw_run(
        mfp(FORECAST, f"run.load={sales.directory}", "run.mode=predict", f"data.path={data}").directory
    )
    assert "future" in figures
    assert not {"forecasts", "errors_by_lead", "training"} & set(figures)


def test_the_noise_study_follows_models_of_several_seeds(mfp):
    write_sales(mfp.working_directory / "sales.csv")
    errors = {0: [], 0.5: []}
    for seed in (1, 2):
        model = mfp(FORECAST, "forecast.agent=paper", "forecast.width=8", "train.batch=8", f"run.seed={seed}")
        noisy = mfp(
            FORECAST, f"run.load={model.directory}", "run.mode=evaluate", "forecast.history_noise=0.5"
        )
        errors[0].append(model.summary["test_mse"])
        errors[0.5].append(noisy.summary["test_mse"])
    noise, means = find_line(draw_comparison(mfp.working_directory)["noise"].axes[0], "these runs")
    assert noise.tolist() == list(errors)
    np.testing.assert_allclose(means, np.mean(list(errors.values()), axis=1))


def test_both_methods_are_drawn_over_the_riccati_paths(mfp):
    graphon = mfp(*BANKS, "train.iterations=300", "record.labels=0.708")
    bsde = mfp(*BANKS, "train.iterations=5", "record.labels=0.708", "control.method=deep_bsde")
    state, control = draw_comparison(graphon.directory, bsde.directory)["riccati_trajectories"].axes
    np.testing.assert_array_equal(find_line(state, "Deep BSDE")[1], bsde.read("trajectories/states")[0, :, 0])
    np.testing.assert_array_equal(
        find_line(control, "Riccati")[1], graphon.read("riccati/trajectories/controls")[0, :, 0]
    )
    np.testing.assert_allclose(find_line(state, "Deep Graphon"), find_line(state, "Riccati"), atol=0.05)

    # The two come from separate code, with their axes in different orders.
    exact, learned = (
        curve.get_xydata().T for curve in draw_run(graphon.directory)["gains"].axes[0].lines[:2]
    )
    np.testing.assert_allclose(learned[1], np.interp(learned[0], *exact), rtol=0.1)
    write_report(graphon.directory)
    assert list_figure_names(graphon.directory / "mfp-report") == {
        *(
            "riccati_trajectories",
            "feedback",
            "gains",
            "riccati",
            "trajectories",
            "densities",
            "moments",
            "training",
        )
    }


def test_operator_errors_by_number_of_moments(mfp):
    run = mfp(
        "operator_v2_t1.in",
        "operator.sweep=2,0",
        "operator.moments=1",
        "train.iterations=20",
        "operator.test_laws=8",
    )
    curves, errors = draw_run(run.directory)["moments"].axes
    assert errors.lines[0].get_xydata().tolist() == [
        [int(k), value] for k, value in run.summary["sweep"].items()
    ]
    np.testing.assert_array_equal(find_line(curves, "1 moment")[1], run.read("train/validation"))
    write_report(run.directory)
    assert list_figure_names(run.directory / "mfp-report") == {"operator", "moments", "training"}


@pytest.mark.parametrize("kind", ["strong", "weak"])
def test_scaling(mfp, kind):
    times = {1: 8.0, 2: 5.0} if kind == "strong" else {1: 4.0, 2: 5.0}
    for ranks, seconds in times.items():
        run = mfp(*OSCILLATORS, f"model.particles={400 * (ranks if kind == 'weak' else 1)}", ranks=ranks)
        (run.directory / "summary.json").write_text(json.dumps(run.summary | {"seconds_per_step": seconds}))
    figures = draw_comparison(mfp.working_directory)
    assert [name for name in figures if "scaling" in name] == [f"{kind}_scaling"]
    assert figures[f"{kind}_scaling"].axes[1].lines[0].get_xydata().tolist() == [[1, 100], [2, 80]]


def test_a_stopped_or_killed_run_shows_its_checkpoint_and_not_its_earlier_results(mfp):
    deck = ("operator_v1_t1.in", "operator.test_laws=8")
    mfp(*deck, "train.iterations=2", output="run")
    run = mfp(*deck, "train.iterations=100000000", "run.wall_limit=0.5s", output="run")
    completed = run.summary["iterations"]
    for notice in ("was stopped", "has no summary"):
        figures = draw_run(run.directory)
        assert list(figures) == ["training"]
        assert figures["training"].axes[0].lines[0].get_xdata()[-1] == pytest.approx(
            completed, abs=completed // 8192
        )
        write_report(run.directory)
        assert notice in Page(run.directory / "mfp-report").text
        (run.directory / "summary.json").unlink(missing_ok=True)
    (run.directory / "checkpoint.h5").unlink()
    (run.directory / "results.h5").unlink()
    write_report(run.directory)
    assert not list_figure_names(run.directory / "mfp-report")


def test_a_stopped_simulation_is_drawn_as_far_as_it_went(mfp):
    run = mfp(*OSCILLATORS, "model.steps=1000000000", "run.wall_limit=0.3s", "record.snapshots=3")
    assert run.summary["status"] == "stopped"
    write_report(run.directory)
    assert list_figure_names(run.directory / "mfp-report") == {
        "observables",
        "trajectories",
        "densities",
        "moments",
        "snapshots",
    }


def test_a_report_replaces_only_its_own_files_and_moves_with_its_run(mfp, capsys):
    bare = (*OSCILLATORS, "record.histograms=0", "record.trajectories=0")
    directory = mfp(*bare, output="run").directory / "mfp-report"
    directory.mkdir()
    (directory / "moments.png").write_text("mine")
    assert run_post("report", directory.parent, "--dpi", "30") == 1
    assert "moments.png is not from an earlier report" in capsys.readouterr().err
    assert [path.read_text() for path in directory.iterdir()] == ["mine"]

    (directory / "moments.png").rename(directory / "mine.png")
    write_report(directory.parent, "--also", "pdf")
    assert (directory / "moments.pdf").read_bytes().startswith(b"%PDF")
    write_report(directory.parent)
    assert list_figure_names(directory) == {"mine", "moments", "observables"}
    assert not list(directory.glob("*.pdf"))

    mfp(*bare, "run.seed=2", output="run")
    assert not directory.exists()
    assert (directory.parent / "previous/1/mfp-report/index.html").exists()


def test_runs_of_several_tasks_share_a_page_and_settings_stay_text(sales, mfp, tmp_path):
    mfp(*OSCILLATORS, "record.histograms=0", "record.trajectories=0", output="study/oscillators")
    for number in range(4):
        copy = shutil.copytree(sales.directory, tmp_path / f"study/{number}")
        deck = (copy / "resolved.in").read_text()
        (copy / "resolved.in").write_text(
            deck.replace("\nexclude = ", f"\nexclude = {ODD_NAMES[number % 2]}")
        )
    write_report(tmp_path / "study")
    assert {"compare-forecast-training", "compare-simulate-observables"} <= list_figure_names(
        tmp_path / "study/mfp-report"
    )
    page = Page(tmp_path / "study/mfp-report")
    assert all(name in page.text for name in ODD_NAMES)
    assert "script" not in dict(page.tags)


def test_an_unknown_channel_is_named(sales, tmp_path, capsys):
    assert run_post("report", sales.directory, "-o", tmp_path, "-c", "profit") == 1
    assert "no channel or state profit" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_fans_paths_and_dates_are_those_of_the_forecast(mfp):
    days = np.arange("2023-01-01", "2023-07-20", dtype="datetime64[D]")
    random = np.random.default_rng(0)
    lines = [f"{day},s{k},{10 + k + random.normal():.3f}\n" for k in range(10) for day in days]
    (mfp.working_directory / "sales.csv").write_text("date,store,sales\n" + "".join(lines))
    result = mfp(FORECAST, "data.series=store", "forecast.quantiles=0.25,0.75")
    figures = draw_run(result.directory)

    axes = figures["future"].axes[0]
    written = [row for row in read_rows(result.directory / "forecast.csv") if row["series"] == "s0"]
    (band,) = [band.get_paths()[0].vertices[:, 1] for band in axes.collections if band.get_label() == "50%"]
    assert band.min() == pytest.approx(min(float(row["q0.25"]) for row in written), rel=1e-5)
    assert band.max() == pytest.approx(max(float(row["q0.75"]) for row in written), rel=1e-5)
    ticks = {label.get_text(): label.get_position()[0] for label in axes.get_xticklabels()}
    assert ticks["Jul"] == pytest.approx(-18)  # the origin is 19 July
    assert sum(line.get_alpha() == 0.3 for line in figures["samples"].axes[0].lines) == 32
    frequencies = figures["calibration"].axes[0].lines[1].get_ydata()
    np.testing.assert_array_equal(frequencies, result.read("calibration/frequency"))
    write_report(result.directory)
    assert "6 of 10 series are drawn" in Page(result.directory / "mfp-report").text


def test_finite_states_and_grid_solutions_are_drawn_by_label(mfp):
    simulated = mfp("sir_epidemic.in", "model.particles=2000", "model.steps=40")
    infected = draw_run(simulated.directory)["probabilities-s"].axes[1]
    assert infected.get_title("left") == "I"
    curve = infected.collections[0].get_segments()[3][:, 1]
    np.testing.assert_array_equal(curve, simulated.read("by_label/probabilities/s")[:, 3, 1])

    solved = mfp(*BANKS, "control.method=grid", "model.steps=6")
    figures = draw_run(solved.directory)
    for curve in figures["grid_density"].axes[3].collections[0].get_segments():
        assert np.trapezoid(curve[:, 1], curve[:, 0]) == pytest.approx(1, abs=2e-3)
    states, values = figures["grid_value"].axes[0].collections[0].get_segments()[0].T
    stored = np.interp(states, solved.read("grid/nodes_0"), solved.read("grid/value")[0, 0, 0])
    np.testing.assert_allclose(values, stored)

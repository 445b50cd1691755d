"""The Python package gives the command line's numbers, for each kind of data that it accepts."""

import os
import pickle
import signal
import subprocess
import sys
import threading

import mfp as package
import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import LAUNCHER_ENVIRONMENT, PYTHON_PATH, ROOT, Program

KEYS = {"horizon": 5, "series": "store", "known": ["promo"], "iterations": 20, "seed": 3}
DECK = """
[run]
task = forecast
seed = 3
[data]
path = data.csv
horizon = 5
series = store
known = promo
[train]
iterations = 20
"""
VALUE_COLUMNS = ["forecast", "lower_90", "upper_90"]
LQ = {
    "run": {"task": "control"},
    "model": {"states": ["x"], "controls": ["a"], "steps": 10},
    "equations": {"initial.x": "normal()", "drift.x": "a", "diffusion.x": 0.5},
    "equations.running_cost": "a^2 + x^2",
    "equations.terminal_cost": "x^2",
}


def make_panel():
    """Three stores, with five rows of the future in which only `promo` is known."""
    random = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=125)
    frame = pd.DataFrame({"day": np.tile(days, 3), "store": np.repeat([7, 12, 100], 125)})
    frame["promo"] = random.integers(0, 2, len(frame))
    frame["sales"] = (
        frame.store + 5 * frame.promo + frame.day.dt.day_of_week + random.random(len(frame))
    ).round(3)
    frame.loc[frame.day > days[119], "sales"] = np.nan
    return frame


def assert_same_rows(frame, path):
    expected = pd.read_csv(path, parse_dates=[name for name in ("origin", "time") if name in frame])
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False, rtol=1e-6)


def run_script(directory, script, rank_count=1):
    launcher = [os.environ.get("MPIEXEC", "mpirun"), "-n", str(rank_count)] if rank_count > 1 else []
    return subprocess.run(
        [*launcher, sys.executable, "-c", script],
        cwd=directory,
        env=LAUNCHER_ENVIRONMENT | os.environ | {"PYTHONPATH": os.pathsep.join(PYTHON_PATH)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )


@pytest.fixture(scope="module")
def forecaster():
    return package.Forecaster(**KEYS).fit(make_panel())


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("program")
    make_panel().to_csv(directory / "data.csv", index=False)
    return Program(directory)


def test_forecasts_samples_and_scores_are_those_of_the_command_line(forecaster, program):
    result = program(DECK, "forecast.quantiles=0.1,0.75", "forecast.samples=4")
    assert_same_rows(forecaster.predict(make_panel(), [0.1, 0.75]), result.directory / "forecast.csv")
    assert_same_rows(forecaster.sample(make_panel(), 4), result.directory / "samples.csv")
    assert forecaster.result.summary["test_crps"] == pytest.approx(result.summary["test_crps"], rel=1e-9)
    assert not forecaster.sample(make_panel(), 4, seed=4).equals(forecaster.sample(make_panel(), 4))


def test_a_backtest_is_that_of_the_command_line(program):
    result = program(DECK, "run.mode=backtest", "forecast.origins=2")
    assert_same_rows(package.Forecaster(**KEYS).backtest(make_panel(), 2), result.directory / "backtest.csv")


def test_two_ranks_with_mpi4py_give_the_numbers_of_the_command_line(program):
    script = f"""
import mfp, pandas as pd
from mpi4py import MPI
frame = pd.read_csv("data.csv", parse_dates=["day"])
forecaster = mfp.Forecaster(comm=MPI.COMM_WORLD, **{KEYS}).fit(frame)
assert forecaster.result.summary["ranks"] == 2
forecaster.predict(frame).to_pickle(f"rank{{MPI.COMM_WORLD.rank}}.pickle")
assert mfp.run({LQ}, {{"control.method": "riccati"}}, MPI.COMM_SELF, in_memory=True).summary["ranks"] == 1
try:
    mfp.Forecaster(horizon=5, series="absent").fit(frame)
except mfp.Error as error:
    print("caught", "absent" in str(error))
"""
    completed = run_script(program.working_directory, script, 2)
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout.count("True") == 2
    expected = program(DECK, ranks=2).directory / "forecast.csv"
    for rank in (0, 1):
        assert_same_rows(pd.read_pickle(program.working_directory / f"rank{rank}.pickle"), expected)


def test_an_exception_on_one_rank_ends_the_job(tmp_path):
    script = f"""
import mfp
from mfp._library import get_communicator
assert get_communicator(None)[1] == 0
mfp.run({LQ})
"""
    assert run_script(tmp_path, script, 2).returncode != 0


def test_a_saved_model_serves_python_and_the_command_line(forecaster, program, tmp_path):
    forecaster.save(tmp_path / "model.h5")
    expected = forecaster.predict(make_panel())
    for copy in (package.Forecaster.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(forecaster))):
        pd.testing.assert_frame_equal(copy.predict(make_panel()), expected)
    result = program(DECK, "run.mode=predict", f"run.load={tmp_path / 'model.h5'}")
    assert_same_rows(expected, result.directory / "forecast.csv")
    assert len(package.Forecaster.load(tmp_path / "model.h5").backtest(make_panel(), 1)) == 15


def test_fitting_needs_no_future_but_predicting_does():
    history = make_panel().dropna()
    forecaster = package.Forecaster(**KEYS).fit(history)
    assert len(forecaster.predict(make_panel())) == 15
    with pytest.raises(package.Error, match="data.known"):
        forecaster.predict(history)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.set_index(["store", "day"]),
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.astype({"store": "category", "day": "datetime64[ns]"}),
        lambda frame: frame.astype({"store": str, "promo": "Int8", "sales": "Float64"}),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.assign(day=frame.day.dt.to_period("D")),
        lambda frame: frame.assign(day=frame.day.dt.date),
        lambda frame: frame.assign(day=frame.day.dt.strftime("%Y-%m-%d")),
        lambda frame: frame.to_dict("list"),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"day": pl.Date, "store": pl.String}).lazy(),
    ],
)
def test_other_forms_of_a_frame_give_the_same_forecast(forecaster, convert):
    expected, actual = forecaster.predict(make_panel()), forecaster.predict(convert(make_panel()))
    assert list(map(str, actual["series"])) == list(map(str, expected["series"]))
    assert [str(time)[:10] for time in actual["time"]] == [str(time)[:10] for time in expected["time"]]
    np.testing.assert_array_equal(actual[VALUE_COLUMNS].to_numpy(), expected[VALUE_COLUMNS].to_numpy())


@pytest.mark.parametrize("read", [pd.read_parquet, pl.read_parquet])
@pytest.mark.parametrize("frequency", ["h", "D"])
def test_parquet_times_keep_their_zone_across_a_clock_change(tmp_path, read, frequency):
    times = pd.date_range(
        end=pd.Timestamp("2024-04-02" if frequency == "D" else "2024-03-31 05:00", tz="Europe/Paris"),
        periods=64,
        freq=frequency,
    )
    frame = pd.DataFrame({"at": times, "site": pd.Categorical(["=été"] * 64), "load": np.sin(np.arange(64))})
    frame[:-4].to_parquet(tmp_path / "load.parquet")
    data = read(tmp_path / "load.parquet")
    forecaster = package.Forecaster(horizon=4, series="site", iterations=2).fit(data)
    for result, expected in (
        (forecaster.predict(data), times[-4:]),
        (forecaster.backtest(data, 1), times[-8:-4]),
    ):
        assert type(result) is type(data)
        assert list(result["time"]) == list(expected)
        assert str(result["time"][0].tzinfo) == "Europe/Paris"
        assert set(result["series"]) == {"=été"}


@pytest.mark.parametrize("shape", [(60,), (60, 2), (3, 60, 2)])
def test_arrays_are_forecast_by_row_number(shape):
    values = 50 + np.random.default_rng(1).normal(size=shape)
    result = package.Forecaster(horizon=3, iterations=2).fit(values).predict(values)
    assert len(result) == 3 * values.size // 60
    assert len(set(result["time"])) == 3
    np.testing.assert_allclose(result["forecast"], 50, atol=4)


def test_errors_are_exceptions_with_the_programs_message(forecaster, program):
    with pytest.raises(package.Error, match="the nearest is data.horizon") as caught:
        package.Forecaster(horzion=5).fit(make_panel())
    assert str(caught.value) in program.expect_error(DECK, "data.horzion=5")
    for call, message in [
        (lambda: package.Forecaster(horizon=5).predict(make_panel()), "call fit"),
        (lambda: package.Forecaster.load("absent.h5"), "absent.h5"),
        (lambda: forecaster.predict(make_panel(), [1.5]), "1.5"),
        (lambda: forecaster.predict(make_panel().drop(columns="sales")), "sales"),
        (lambda: forecaster.predict(make_panel()[:0]), "row"),
        (lambda: forecaster.sample(make_panel(), 0), "sample count"),
        (lambda: package.run("absent.in"), "absent.in"),
    ]:
        with pytest.raises(package.Error, match=message):
            call()
    assert len(forecaster.predict(make_panel())) == 15


def test_a_deck_runs_as_on_the_command_line_and_opens_in_xarray(mfp, tmp_path):
    expected = mfp("systemic_risk.in", "control.method=riccati", "control.paths=256")
    overrides = {"control": {"method": "riccati", "paths": 256}, "run.output": tmp_path / 'a "run" #1'}
    result = package.run(ROOT / "input/systemic_risk.in", overrides)
    assert result.path.name == 'a "run" #1'
    assert result.summary["cost"] == expected.summary["cost"]
    states = result.dataset("trajectories")["states"]
    assert states.dims == ("particle", "time", "state")
    np.testing.assert_array_equal(states.sel(state="x"), expected.read("trajectories/states")[..., 0])
    assert "riccati" in result.figures()


def test_a_learned_feedback_matches_the_closed_form():
    """With these costs the value is nearly x^2 + c(t), so the control is nearly -x."""
    feedback = package.run(LQ, in_memory=True).feedback()
    states = np.linspace(-1, 1, 9)
    np.testing.assert_allclose(feedback(0.5, 0.3, states)[:, 0], -states / 1.08, atol=0.03)
    with pytest.raises(package.Error, match="outside"):
        feedback(0.5, 2, states)
    with pytest.raises(package.Error, match=r"expected \(particles, 1\)"):
        feedback(0.5, 0.3, np.zeros((4, 2)))


def test_an_interrupt_stops_at_a_checkpoint_and_a_bar_is_shown(tmp_path, capsys):
    overrides = {"model.particles": 1000, "model.steps": 10**8, "run.output": tmp_path}
    threading.Timer(2.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        package.run(ROOT / "input/kuramoto.in", overrides)
    assert (tmp_path / "checkpoint.h5").exists()
    assert "/100000000" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert package.run(LQ, {"control.method": "riccati"}, in_memory=True).status == "finished"


def test_repeated_predictions_leave_memory_flat(forecaster):
    def measure_resident_pages(call_count):
        for _ in range(call_count):
            forecaster.predict(frame)
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1])

    frame = make_panel()[:125]
    before = measure_resident_pages(100)
    assert measure_resident_pages(1000) - before < 256

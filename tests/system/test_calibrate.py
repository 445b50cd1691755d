"""run.task = calibrate, against known parameters and least squares in closed form."""

import numpy as np
import pytest
from scipy import stats

HEAD = "[run]\ntask = calibrate\n[data]\npath = data.csv\n"
LINE = HEAD + (
    "[model]\nparticles = 2\nsteps = 4\n[equations]\nstart = parameter(0)\nslope = parameter(1, -5, 5)\n"
    "initial.x = start\ndrift.x = slope\n[observables]\ny = x\n"
)
EPIDEMIC = HEAD + (
    "[model]\nstates = s{S, I}\nhorizon = 8\nsteps = 16\nparticles = 20000\n[equations]\n"
    "initial.s = [0.9, 0.1]\nrate.s.S.I = parameter(0.5, 0, 2)*mean(s == I)\n"
    "rate.s.I.S = parameter(0.5, 0, 2)\n[observables]\ny = s == I\n"
)


def write_data(mfp, times, values):
    rows = "".join(f"{time},{value}\n" for time, value in zip(times, values, strict=True))
    (mfp.working_directory / "data.csv").write_text("time,y\n" + rows)


def test_recovers_a_coefficient_and_a_graphon(mfp):
    result = mfp("calibration.in", "model.particles=400")
    assert "gradients from the adjoint" in result.stdout
    assert result.summary["fitted"] == pytest.approx({"k": 1.5, "d": 2}, rel=0.01)
    np.testing.assert_allclose(result.read("fit/model/mean_x"), result.read("fit/data/mean_x"), atol=2e-4)


def test_errors_are_those_of_linear_regression_on_any_ranks_and_after_a_stop(mfp):
    times = np.linspace(0.03, 1, 9)
    values = 2 - 3 * times + 0.1 * np.random.default_rng(1).normal(size=9)
    write_data(mfp, [*times, 0.5], [*values, ""])
    expected, widening = stats.linregress(times, values), stats.t.ppf(0.95, 7) / stats.norm.ppf(0.95)
    assert mfp(LINE, "run.wall_limit=0", output="parts").summary["status"] == "stopped"
    for summary in (mfp(LINE).summary, mfp(LINE, output="parts", ranks=2).summary):
        assert summary["fitted"] == pytest.approx(
            {"start": expected.intercept, "slope": expected.slope}, rel=1e-5
        )
        assert summary["fitted_error"] == pytest.approx(
            {"start": widening * expected.intercept_stderr, "slope": widening * expected.stderr}, rel=1e-3
        )


def test_a_bound_holds_a_parameter(mfp):
    write_data(mfp, [0, 0.5, 1], [0, 4, 8])
    assert mfp(LINE).summary["fitted"] == pytest.approx({"start": 1.5, "slope": 5}, rel=1e-5)


def test_fits_rates_of_finite_states_by_differences(mfp):
    infected = [0.1]
    for _ in range(16):
        infected.append(infected[-1] * (1 + 0.5 * (1.2 * (1 - infected[-1]) - 0.3)))
    write_data(mfp, np.arange(17) / 2, infected)
    summary = mfp(EPIDEMIC).summary
    for name, truth in {"rate.s.S.I#1": 1.2, "rate.s.I.S": 0.3}.items():
        assert abs(summary["fitted"][name] - truth) < 4 * summary["fitted_error"][name] < 0.3 * truth


@pytest.mark.parametrize(
    ("setting", "times", "message"),
    [
        ("equations.drift.x=slope + parameter(1)", [0, 0.5, 0.7, 1], "do not determine the parameter"),
        ("model.horizon=0.9", [0, 0.5, 1], "data.csv:4: the time is 1"),
        ("model.steps=2", [1], "too few for 2 parameters"),
        ("data.time=day", [0, 1], "data.time"),
        ("observables.y=log(x - 1)", [0, 0.5, 1], "not finite"),
    ],
)
def test_errors_name_their_cause(mfp, setting, times, message):
    write_data(mfp, times, np.cos(times))
    assert message in mfp.expect_error(LINE, setting)

"""What a forecast run reports, and how well it does on kinds of data whose future is known."""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT, Program
from support.series import QUICK, make_forecast_deck, make_waves, read_future, write_table

HORIZON, CONTEXT = 6, 20
DECK = make_forecast_deck(HORIZON)
BRIEF = (*QUICK, "train.iterations=50")
FIXED = (*BRIEF, f"data.context={CONTEXT}")


def forecast(mfp, columns, *arguments, **options):
    write_table(mfp.working_directory / "data.csv", **columns)
    return mfp(DECK, *arguments, **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return forecast(Program(tmp_path_factory.mktemp("trained")), make_waves(1000), *FIXED)


def reuse(mfp, trained, mode, columns, *arguments, **options):
    shutil.copy(trained.directory / "model.h5", mfp.working_directory / "moved.h5")
    return forecast(mfp, columns, "run.load=moved.h5", f"run.mode={mode}", *arguments, **options)


def test_scores_are_those_of_the_saved_forecasts(trained):
    values = np.stack([make_waves(1000)[name] for name in "ab"], 1)
    scaled = (values - values[:600].mean(0)) / values[:600].std(0)
    origins = np.arange(800, 1000 - HORIZON + 1)
    truth = scaled[origins[:, None] + np.arange(HORIZON)]
    errors, summary = trained.read("test/forecast") - truth, trained.summary
    inside = (trained.read("test/lower_90") <= truth) & (truth <= trained.read("test/upper_90"))
    assert summary["test_windows"] == len(origins)
    assert summary["test_mse"] == pytest.approx((errors**2).mean(), rel=1e-4)
    assert summary["test_mae"] == pytest.approx(abs(errors).mean(), rel=1e-4)
    assert summary["last_value_mse"] == pytest.approx(
        ((scaled[origins - 1, None] - truth) ** 2).mean(), rel=1e-5
    )
    assert summary["coverage_90"] == pytest.approx(inside.mean(), abs=1e-3)
    np.testing.assert_allclose(trained.read("errors/by_lead/mse"), (errors**2).mean((0, 2)), rtol=1e-3)
    np.testing.assert_allclose(trained.read("errors/by_channel/mae"), abs(errors).mean((0, 1)), rtol=1e-3)


def test_waves_are_forecast_almost_to_their_noise(trained):
    summary, ahead = trained.summary, make_waves(1000 + HORIZON, noise=0)
    assert summary["validation_mse"] <= summary["validation_linear_mse"]
    assert summary["test_mse"] < 1.5 * 0.1**2 / 0.5
    assert 0.85 < summary["coverage_90"] < 0.95
    for name in "ab":
        np.testing.assert_allclose(read_future(trained, channel=name), ahead[name][-HORIZON:], atol=0.2)
        reach = read_future(trained, "upper_90", channel=name) - read_future(trained, channel=name)
        np.testing.assert_allclose(reach, 1.645 * 0.115, rtol=0.3)


def test_a_moved_model_repeats_its_scores(mfp, trained):
    again = reuse(mfp, trained, "evaluate", make_waves(1000), ranks=2)
    for key in ("test_windows", "test_mse", "linear_mse", "coverage_90"):
        assert again.summary[key] == pytest.approx(trained.summary[key], rel=1e-5)


def test_other_data_is_scored_on_every_window(mfp, trained):
    summary = reuse(mfp, trained, "evaluate", make_waves(100, seed=1)).summary
    assert summary["test_windows"] == 100 - CONTEXT - HORIZON + 1
    assert summary["test_mse"] < 2 * trained.summary["test_mse"]


def test_scoring_can_be_limited_to_some_windows(mfp, trained):
    summary = reuse(mfp, trained, "evaluate", make_waves(1000), "forecast.scored_windows=50").summary
    assert summary["test_windows"] == 50
    assert summary["test_mse"] == pytest.approx(trained.summary["test_mse"], rel=0.2)


def test_a_model_of_format_1_still_gives_its_forecast(mfp):
    stored = json.loads((ROOT / "tests/fixtures/forecast_format_1.json").read_text())
    model = ROOT / "tests/fixtures/forecast_format_1.h5"
    predicted = forecast(mfp, make_waves(40, noise=0), f"run.load={model}", "run.mode=predict")
    for column, values in stored.items():
        np.testing.assert_allclose(read_future(predicted, column), values, atol=1e-4)


def test_a_prediction_needs_only_the_context_and_matches_columns_by_name(mfp, trained):
    tail = {name: make_waves(1000)[name][-CONTEXT:] for name in "bta"}
    predicted = reuse(mfp, trained, "predict", tail)
    for column in ("time", "forecast", "lower_90"):
        np.testing.assert_allclose(read_future(predicted, column), read_future(trained, column), atol=1e-5)


def test_listed_times_lie_on_the_same_path(mfp, trained):
    listed = reuse(mfp, trained, "predict", make_waves(1000), "data.forecast_times=+2, 1002.5")
    path = read_future(trained, channel="b")
    np.testing.assert_allclose(read_future(listed, channel="b"), [path[1], path[2:4].mean()], atol=1e-3)


def test_noise_in_the_history_costs_accuracy_in_proportion(mfp, trained):
    half, whole = (
        reuse(
            mfp,
            trained,
            "evaluate",
            make_waves(1000),
            "forecast.history_noise=1",
            f"forecast.noisy_share={share}",
        )
        for share in (0.5, 1)
    )
    clean, last = trained.summary["last_value_mse"], whole.summary["last_value_mse"]
    assert last - clean == pytest.approx(1, abs=0.3)
    assert trained.summary["test_mse"] < half.summary["test_mse"] < whole.summary["test_mse"]


def test_noise_in_training_readies_a_model_for_noisy_histories(mfp):
    noisy = (*FIXED, "forecast.history_noise=0.5")
    plain, hardened = (
        forecast(mfp, make_waves(600, noise=0.001), *noisy, f"forecast.training_noise={n}") for n in (0, 0.5)
    )
    assert hardened.summary["test_mse"] < plain.summary["test_mse"]
    assert hardened.summary["coverage_90"] > 0.8 > plain.summary["coverage_90"]


def test_a_saved_model_keeps_its_shape(mfp, trained):
    write_table(mfp.working_directory / "data.csv", **make_waves())
    for setting in ("forecast.width=8", "data.context=7"):
        message = mfp.expect_error(DECK, f"run.load={trained.directory}", "run.mode=predict", setting)
        assert setting.partition("=")[0] in message


def test_one_wild_value_spoils_no_later_forecast(mfp, trained):
    columns = make_waves(1000)
    columns["a"][900] = 1e9
    np.testing.assert_allclose(
        read_future(reuse(mfp, trained, "evaluate", columns)), read_future(trained), atol=1e-5
    )


def test_test_rows_do_not_touch_the_model(mfp, trained):
    columns = make_waves(1000)
    columns["a"][800:] = 100 - columns["a"][800:]
    changed = forecast(mfp, columns, *FIXED)
    assert changed.summary["test_mse"] != trained.summary["test_mse"]
    for name in ("parameters/mixed.head.weight", "forecast/ridge/weights", "forecast/bands/spread"):
        np.testing.assert_array_equal(changed.read(name, "model.h5"), trained.read(name, "model.h5"))


def test_units_do_not_matter(mfp, trained):
    columns = make_waves(1000)
    rescaled = forecast(mfp, columns | {"a": 1e9 + columns["a"], "b": 1e-9 * columns["b"]}, *FIXED)
    np.testing.assert_allclose(
        read_future(rescaled, channel="a") - 1e9, read_future(trained, channel="a"), atol=0.02
    )
    np.testing.assert_allclose(
        read_future(rescaled, channel="b") * 1e9, read_future(trained, channel="b"), atol=0.02
    )


def test_a_refit_learns_from_the_last_rows(mfp):
    t = np.arange(400 + HORIZON)
    y = np.where(t < 320, np.sin(t / 3), np.sin(t)) + np.random.default_rng(0).normal(0, 0.05, len(t))
    plain, refitted = (
        forecast(mfp, {"t": t[:400], "y": y[:400]}, *FIXED, f"forecast.refit={b}") for b in "01"
    )
    assert refitted.summary["test_mse"] == plain.summary["test_mse"]
    assert abs(read_future(refitted) - y[400:]).mean() < 0.6 * abs(read_future(plain) - y[400:]).mean()


def test_a_nonlinear_map_is_forecast_far_better_than_by_ridge(mfp):
    y = [0.3]
    for _ in range(1500):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    arguments = ("data.horizon=2", "data.context=2", "forecast.views=joint", "train.iterations=300")
    summary = forecast(mfp, {"y": y}, *arguments).summary
    assert summary["test_mse"] < 0.1 * summary["linear_mse"]


@pytest.mark.parametrize(("role", "lag"), [("covariates", HORIZON), ("known", 0)])
def test_input_channels_inform_the_forecast_but_are_not_forecast(mfp, role, lag):
    x = np.random.default_rng(0).normal(size=600)
    result = forecast(mfp, {"x": x, "y": np.roll(x, lag)}, *FIXED, f"data.{role}=x")
    assert result.summary["test_mse"] < 0.01
    assert len(read_future(result)) == len(read_future(result, channel="y")) == HORIZON


def test_the_minimal_deck_follows_a_trend_with_a_season_past_every_training_value(mfp):
    t = np.arange(120 + HORIZON)
    y = 50 + 2 * t + 10 * np.sin(2 * np.pi * t / 12)
    months = np.datetime_as_string(np.datetime64("2000-01") + t[:120])
    result = forecast(mfp, {"month": months, "y": y[:120] + np.random.default_rng(0).normal(size=120)})
    np.testing.assert_allclose(read_future(result), y[120:], atol=3)
    assert result.read("future/origin_text")[0].startswith(b"2009-12")


@pytest.mark.parametrize("rows", [12, 25])
def test_a_series_too_short_for_a_test_window_is_still_forecast(mfp, rows):
    result = forecast(mfp, {"y": 5 + 2.0 * np.arange(rows)}, *BRIEF)
    assert "test_mse" not in result.summary
    np.testing.assert_allclose(read_future(result), 5 + 2.0 * np.arange(rows, rows + HORIZON), rtol=0.1)


def test_small_series_keep_their_own_scale_beside_huge_ones(mfp):
    sizes, t = np.logspace(0, 4, 9), np.arange(60 + HORIZON)
    shape = 1.02**t * (1 + 0.2 * np.sin(t))
    y = np.outer(sizes, shape[:60]) * np.random.default_rng(0).lognormal(0, 0.01, (9, 60))
    columns = {"shop": np.repeat([f"s{i}" for i in range(9)], 60), "t": np.tile(t[:60], 9), "y": y.ravel()}
    result = forecast(mfp, columns, *BRIEF, "data.series=shop")
    np.testing.assert_allclose(read_future(result), np.outer(sizes, shape[60:]).ravel(), rtol=0.05)
    np.testing.assert_array_less(read_future(result, "upper_90"), 1.2 * read_future(result))


def test_irregular_times_with_gaps_are_forecast_at_their_own_times(mfp):
    random = np.random.default_rng(0)
    t = np.sort(random.uniform(0, 800, 800))
    y = np.where(random.random(800) < 0.2, np.nan, np.sin(t / 4))
    result = forecast(mfp, {"time": t, "y": y}, *BRIEF)
    assert result.summary["test_mse"] < 0.05 * result.summary["last_value_mse"]
    np.testing.assert_allclose(read_future(result), np.sin(read_future(result, "time") / 4), atol=0.15)


def test_only_the_cycles_that_recur_become_features(mfp):
    t = np.arange(24 * 7 * 20)
    y = np.sin(2 * np.pi * t / 12) + np.random.default_rng(0).normal(size=len(t))
    hours = np.datetime_as_string(np.datetime64("2020-01-01T00:00") + 60 * t)
    result = forecast(mfp, {"time": hours, "y": y}, *FIXED, "train.iterations=0")
    assert list(result.read("forecast/windows/harmonics", "model.h5")) == [2, 0, 0]


def test_the_real_worms_are_never_replaced_by_other_data(mfp, tmp_path):
    assert "fetch_data.sh" in mfp.expect_error("eigenworm_uea.in", environment={"MFP_DATA": str(tmp_path)})

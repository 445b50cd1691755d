"""The default forecaster: its predictive law, its robustness, its coupling and its scores."""

import csv
from statistics import NormalDist

import numpy as np
import pytest
from conftest import Program
from support.series import make_forecast_deck, read_future, write_table

HORIZON = 6
DECK = make_forecast_deck(HORIZON)
SMALL = ("forecast.members=local", "forecast.branch_size=0.25", "train.batch=16", "train.iterations=60")
PERSISTENCE = 0.8


def run_forecast(mfp, columns, *arguments, **options):
    write_table(mfp.working_directory / "data.csv", **columns)
    return mfp(DECK, *(["data.series=id"] if "id" in columns else []), *SMALL, *arguments, **options)


def apply_model(mfp, trained, mode, columns, *arguments, **options):
    write_table(mfp.working_directory / "new.csv", **columns)
    return mfp(
        DECK, "data.path=new.csv", f"run.load={trained.directory}", f"run.mode={mode}", *arguments, **options
    )


def make_panel(values, **further_columns):
    """Returns the columns of a long table of `values` [series, row]."""
    series_count, row_count = values.shape
    columns = {
        "id": np.repeat([f"s{index:02}" for index in range(series_count)], row_count),
        "t": np.tile(np.arange(row_count), series_count),
        "y": values.ravel(),
    }
    return columns | {name: np.ravel(column) for name, column in further_columns.items()}


def make_seasonal_values(series_count, row_count, seed=0):
    """Returns the conditional mean and the values, which have unit noise."""
    generator = np.random.default_rng(seed)
    phases = generator.uniform(0, 2 * np.pi, (series_count, 1))
    mean = 100 + 10 * np.sin(2 * np.pi * np.arange(row_count) / 7 + phases)
    return mean, mean + generator.normal(size=mean.shape)


def simulate_autoregression(row_count, seed=0):
    values = np.random.default_rng(seed).normal(size=row_count)
    for row in range(1, row_count):
        values[row] += PERSISTENCE * values[row - 1]
    return values


def read_table(result, name):
    with (result.directory / name).open() as file:
        return list(csv.DictReader(file))


def read_panel_future(result, column="forecast"):
    return read_future(result, column).reshape(-1, HORIZON)


@pytest.fixture(scope="module")
def autoregression(tmp_path_factory):
    mfp = Program(tmp_path_factory.mktemp("autoregression"))
    arguments = ("forecast.quantiles=0.05,0.25,0.5,0.9", "forecast.samples=4000", "data.context=48")
    return run_forecast(mfp, {"t": np.arange(4000), "y": simulate_autoregression(4000)}, *arguments)


def compute_exact_covariance():
    """Of the errors of the autoregression's optimal forecast at each pair of leads."""
    leads = np.arange(HORIZON)
    responses = np.tril(PERSISTENCE ** (leads[:, None] - leads))
    return responses @ responses.T


def test_quantiles_match_the_exact_law_of_an_autoregression(autoregression):
    mean = simulate_autoregression(4000)[-1] * PERSISTENCE ** np.arange(1, HORIZON + 1)
    deviation = np.sqrt(np.diag(compute_exact_covariance()))
    for level in (0.05, 0.25, 0.5, 0.9):
        expected = mean + NormalDist().inv_cdf(level) * deviation
        np.testing.assert_allclose(read_future(autoregression, f"q{level:g}"), expected, atol=0.6)
    np.testing.assert_array_equal(
        read_future(autoregression, "q0.05"), read_future(autoregression, "lower_90")
    )
    np.testing.assert_allclose(
        autoregression.read("calibration/frequency"), autoregression.read("calibration/level"), atol=0.06
    )


def test_sample_paths_have_the_marginal_quantiles_and_the_exact_correlation(autoregression):
    rows = read_table(autoregression, "samples.csv")
    assert list(rows[0]) == ["series", "time", "channel", "sample", "value"]
    paths = np.array([float(row["value"]) for row in rows]).reshape(HORIZON, -1)
    np.testing.assert_allclose(paths.mean(1), read_future(autoregression), atol=0.1)
    np.testing.assert_allclose(
        np.quantile(paths, 0.9, axis=1), read_future(autoregression, "q0.9"), atol=0.15
    )
    covariance = compute_exact_covariance()
    deviation = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(np.corrcoef(paths), covariance / np.outer(deviation, deviation), atol=0.12)
    assert autoregression.summary["test_total_crps"] < autoregression.summary["independent_total_crps"]


def test_scores_match_the_saved_forecasts(autoregression):
    values, summary = simulate_autoregression(4000), autoregression.summary
    origins = np.arange(3200, 4000 - HORIZON + 1)
    truth = values[origins[:, None] + np.arange(HORIZON)]
    errors = (
        autoregression.read("test/forecast")[..., 0] - (truth - values[:2400].mean()) / values[:2400].std()
    )
    naive_mase = abs(truth - values[origins - 1, None]).mean() / abs(np.diff(values[:3200])).mean()
    assert summary["test_mse"] == pytest.approx((errors**2).mean(), rel=1e-4)
    assert summary["seasonal_naive_mase"] == pytest.approx(naive_mase, rel=1e-6)
    assert summary["test_crps"] < summary["test_mase"] < naive_mase


def test_evaluation_scores_only_rows_that_the_model_was_not_trained_on(mfp, autoregression):
    values = simulate_autoregression(4000)
    same = apply_model(
        mfp, autoregression, "evaluate", {"t": np.arange(4000), "y": values}, "forecast.samples=0"
    )
    assert same.summary["test_mse"] == pytest.approx(autoregression.summary["test_mse"], rel=1e-6)
    np.testing.assert_allclose(read_future(same), read_future(autoregression), atol=1e-6)
    rolled = {"t": np.arange(1000, 4001), "y": np.append(values[1000:], 0.5)}
    appended = apply_model(mfp, autoregression, "evaluate", rolled, "forecast.samples=0")
    assert appended.summary["test_windows"] == autoregression.summary["test_windows"] + 1
    other = {"t": np.arange(200), "y": simulate_autoregression(200, seed=1)}
    unseen = apply_model(mfp, autoregression, "evaluate", other, "forecast.samples=0")
    assert unseen.summary["test_windows"] == 200 - 48 - HORIZON + 1


@pytest.mark.parametrize("seed", range(2))
def test_forecasts_are_equivariant_under_scale_and_offset(mfp, autoregression, seed):
    generator = np.random.default_rng(seed)
    scale, offset = 10 ** generator.uniform(-6, 6), -(10 ** generator.uniform(3, 8))
    values = np.stack([simulate_autoregression(60, seed)] * 2) * [[1], [scale]] + [[0], [offset * scale]]
    arguments = ("data.series=id", "forecast.samples=0")
    result = apply_model(mfp, autoregression, "predict", make_panel(values), *arguments)
    for column in ("forecast", "upper_90"):
        original, transformed = read_panel_future(result, column)
        np.testing.assert_allclose(transformed / scale - offset, original, atol=1e-3)


def test_spikes_level_shifts_and_late_launches_leave_forecasts_accurate(mfp):
    mean, values = make_seasonal_values(8, 150 + HORIZON)
    for array in (mean, values):
        array[2, 120:] += 500
        array[3] *= 1e5
        array[4, :100] = 0
    values[0, 30], values[1, 149] = 1e9, 1000
    result = run_forecast(mfp, make_panel(values[:, :150]))
    errors = abs(read_panel_future(result) - mean[:, 150:]).mean(1) / [1, 1, 1, 1e5, 1, 1, 1, 1]
    np.testing.assert_array_less(errors, 2)


def test_a_trend_that_starts_late_is_extrapolated(mfp):
    mean, values = make_seasonal_values(8, 200 + HORIZON)
    trend = 0.8 * np.maximum(np.arange(200 + HORIZON) - 150, 0)
    result = run_forecast(mfp, make_panel((values + trend)[:, :200]), "train.iterations=0")
    assert abs(read_panel_future(result) - (mean + trend)[:, 200:]).mean() < 0.9


def test_a_known_channel_is_separated_from_autocorrelated_noise(mfp):
    """The optimal forecast is 3 x plus the last level of a random walk."""
    generator = np.random.default_rng(0)
    known = np.array([simulate_autoregression(150, seed) for seed in range(12)])
    levels = generator.normal(size=known.shape).cumsum(1)
    values = np.where(np.arange(150) < 150 - HORIZON, 3 * known + levels, np.nan)
    result = run_forecast(mfp, make_panel(values, x=known), "data.known=x", "train.iterations=0")
    expected = 3 * known[:, -HORIZON:] + levels[:, [-HORIZON - 1]]
    assert abs(read_panel_future(result) - expected).mean() < 0.6


def test_a_typo_in_one_series_leaves_coupled_series_unchanged(mfp):
    _, values = make_seasonal_values(4, 150)
    trained = run_forecast(mfp, make_panel(values), "forecast.coupling=learned")
    forecasts = []
    for last_value in (np.nan, 1e4):
        values[0, -1] = last_value
        result = apply_model(mfp, trained, "predict", make_panel(values), "data.series=id")
        forecasts.append(read_panel_future(result)[1:])
    np.testing.assert_allclose(*forecasts, rtol=1e-6)


def test_a_spike_in_one_channel_leaves_another_unchanged(mfp):
    _, (first, second) = make_seasonal_values(2, 200)
    trained = run_forecast(mfp, {"a": first, "b": second}, "forecast.members=joint,mixed")
    spiked = apply_model(mfp, trained, "predict", {"a": np.append(first[:-1], 1e4), "b": second})
    np.testing.assert_allclose(read_future(spiked, channel="b"), read_future(trained, channel="b"), atol=0.5)


def test_counts_get_nonnegative_integer_quantiles_that_are_skewed(mfp):
    values = np.random.default_rng(0).poisson(0.7, (10, 120))
    result = run_forecast(mfp, make_panel(values), "forecast.quantiles=0.25,0.9")
    assert (read_future(result, "lower_90") == 0).all() and (read_future(result, "q0.25") == 0).all()
    assert set(read_future(result, "q0.9")) <= {1, 2, 3} and np.median(read_future(result, "q0.9")) == 2
    assert read_future(result).mean() == pytest.approx(0.7, abs=0.15)


def test_explicit_bounds_clip_every_quantile(mfp):
    values = np.clip(simulate_autoregression(300), -1, 0.5)
    result = run_forecast(mfp, {"y": values}, "data.bounds=-1,0.5")
    assert read_future(result, "lower_90").min() == -1 and read_future(result, "upper_90").max() == 0.5


@pytest.mark.parametrize("row_count", [2, 18])
def test_a_very_short_series_gets_a_forecast_with_a_wide_interval(mfp, row_count):
    values = 50 + 10 * np.sin(2 * np.pi * np.arange(row_count + 12) / 12)
    values += np.random.default_rng(0).normal(size=len(values))
    months = np.datetime_as_string(np.datetime64("2020-01") + np.arange(row_count))
    write_table(mfp.working_directory / "data.csv", month=months, y=values[:row_count])
    result = mfp(make_forecast_deck(12))
    lower, upper = read_future(result, "lower_90"), read_future(result, "upper_90")
    assert ((lower < values[row_count:]) & (values[row_count:] < upper)).mean() > 0.7
    assert (upper - lower).min() > 3


def test_a_categorical_known_channel_that_starts_late_is_learned(mfp):
    generator = np.random.default_rng(0)
    events = generator.choice(3, (4, 200), p=[0.6, 0.2, 0.2]) * (np.arange(200) > 125)
    mean = 50.0 + np.array([0, 20, -10])[events]
    values = np.where(np.arange(200) < 200 - HORIZON, mean + generator.normal(size=mean.shape), np.nan)
    columns = make_panel(values, event=np.array(["plain", "sale", "storm"])[events])
    result = run_forecast(mfp, columns, "data.known=event")
    assert abs(read_panel_future(result) - mean[:, -HORIZON:]).mean() < 1.5


def test_a_static_covariate_informs_a_series_with_one_row(mfp):
    generator = np.random.default_rng(0)
    slopes = np.tile([1, -1], 40)[:, None]
    values = 100 + slopes * np.arange(10) + generator.normal(0, 0.1, (80, 10))
    kinds = np.where(slopes + 0 * values > 0, "rising", "falling")
    arguments = (
        "data.static=kind",
        "data.split_by=series",
        "train.iterations=300",
        "forecast.augmentation=1",
    )
    trained = run_forecast(mfp, make_panel(values, kind=kinds), *arguments)
    new = make_panel(np.full((2, 2), 100.0), kind=[["rising"] * 2, ["falling"] * 2])
    rising, falling = read_panel_future(apply_model(mfp, trained, "predict", new))
    assert rising[-1] > falling[-1] + 2


@pytest.mark.parametrize("coupling", ["auto", "learned", 'network("edges.txt")'])
def test_coupling_forecasts_series_that_follow_others(mfp, coupling):
    leader = np.cumsum(np.random.default_rng(0).normal(size=501))
    values = np.stack([leader[1:], leader[:-1], leader[:-1] + 5])
    (mfp.working_directory / "edges.txt").write_text("s01 s00\ns02 s00\n")
    arguments = ("data.horizon=1", "data.context=8", "train.iterations=400", "forecast.refit=false")
    summary = run_forecast(mfp, make_panel(values), *arguments, f"forecast.coupling={coupling}").summary
    # No model of one series can improve on the last value of a random walk.
    assert summary["coupled_weight"] > 0.5
    assert summary["test_mse"] < 0.7 * summary["last_value_mse"]


def test_a_backtest_uses_no_row_after_each_origin(mfp):
    _, values = make_seasonal_values(2, 100)
    arguments = ("run.mode=backtest", "forecast.origins=2", "forecast.quantiles=0.5")
    result = run_forecast(mfp, make_panel(values), *arguments)
    rows = read_table(result, "backtest.csv")
    assert [row["origin"] for row in rows[::HORIZON]] == ["87", "87", "93", "93"]
    for row in rows:
        series, time = values[int(row["series"][1:])], int(row["time"])
        assert float(row["truth"]) == pytest.approx(series[time])
        assert float(row["seasonal_naive"]) == pytest.approx(series[time - 7])
    assert result.summary["test_mase"] < 1.2
    values[:, 88:] = np.random.default_rng(1).normal(size=(2, 12))
    changed = read_table(run_forecast(mfp, make_panel(values), *arguments), "backtest.csv")
    assert [row["q0.5"] for row in changed[: 2 * HORIZON]] == [row["q0.5"] for row in rows[: 2 * HORIZON]]


def test_only_isolated_outliers_are_masked_and_before_the_scale_is_computed(mfp):
    values = np.arange(200.0) ** 2 / 100 + 5000 * (np.arange(200) > 150)
    result = run_forecast(mfp, {"y": np.where(np.arange(200) == 40, 1e9, values)}, "data.outliers=5")
    assert "1 values beyond 5" in result.stdout
    assert result.read("data/scale")[0] == pytest.approx(np.delete(values[:120], 40).std())


def make_irregular_panel():
    """Three series at irregular times, with gaps, two targets, a covariate and a known channel."""
    generator = np.random.default_rng(0)
    _, values = make_seasonal_values(3, 200)
    columns = make_panel(values, z=generator.normal(size=600), c=generator.normal(size=600))
    columns["y"][generator.random(600) < 0.2] = np.nan
    return columns | {"t": columns["t"] + generator.uniform(-0.4, 0.4, 600)}


ALL_NETWORKS = ("forecast.members=local,joint,mixed", "forecast.coupling=learned", "data.covariates=c")


def test_the_gradient_matches_finite_differences(mfp):
    arguments = ("train.check_gradient=true", "train.batch=3", "data.split=0.9,0.05,0.05", "data.context=12")
    summary = run_forecast(mfp, make_irregular_panel(), *ALL_NETWORKS, *arguments, double=True).summary
    assert max(summary["gradient_error"].values()) < 1e-4, summary["gradient_error"]
    assert summary["gradient_norm"]["mixed.each_channel.graphon_factor"] > 0


def test_results_agree_on_any_rank_count_and_after_restarts(mfp):
    arguments = (*ALL_NETWORKS, "train.iterations=4", "train.batch=5", "forecast.samples=2")
    arguments += ("data.context=12", "data.split=0.9,0.05,0.05")
    serial = run_forecast(mfp, make_irregular_panel(), *arguments)
    parallel = run_forecast(mfp, make_irregular_panel(), *arguments, ranks=3)
    for key in ("loss", "validation_crps", "test_crps", "test_total_crps"):
        assert parallel.summary[key] == pytest.approx(serial.summary[key], rel=1e-4), key
    np.testing.assert_allclose(read_future(parallel, "upper_90"), read_future(serial, "upper_90"), atol=1e-2)
    restarted = mfp.run_with_restarts(DECK, "data.series=id", *SMALL, *arguments)
    assert read_table(restarted, "samples.csv") == read_table(serial, "samples.csv")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("forecast.quantiles=0.5,1", "forecast.quantiles"),
        ("forecast.coupling=nearest", "forecast.coupling"),
        ("forecast.members=linear", "forecast.members"),
        ("data.bounds=1,0", "data.bounds"),
        ("data.known=z", "data.known"),
    ],
)
def test_an_invalid_setting_names_its_key(mfp, setting, expected):
    write_table(mfp.working_directory / "data.csv", **make_irregular_panel())
    assert expected in mfp.expect_error(DECK, "data.series=id", setting)

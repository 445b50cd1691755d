"""The forecaster's gradients, its independence of the ranks, and how its training fails."""

import itertools

import numpy as np
import pytest
from support.series import QUICK, make_forecast_deck, make_waves, write_table

DECK = make_forecast_deck(4)
SMALL = ("data.context=10", "forecast.predictors=5", "forecast.width=6", "forecast.steps=3")
PAPER = ("forecast.agent=paper", *SMALL)


@pytest.fixture(autouse=True)
def make_irregular_table(tmp_path):
    """Two series of unequal lengths, at irregular times, with missing values and two more inputs."""
    random = np.random.default_rng(1)
    columns = make_waves(150) | {"c": random.normal(size=150), "k": random.normal(size=150)}
    columns["t"] = columns["t"] + random.uniform(-0.4, 0.4, 150)
    columns["a"][random.random(150) < 0.2] = np.nan
    write_table(tmp_path / "data.csv", site=["north"] * 90 + ["south"] * 60, **columns)


def run(mfp, *arguments, **options):
    return mfp(DECK, "data.series=site", "data.covariates=c", "data.known=k", *arguments, **options)


def assert_gradients_match(mfp, *arguments, **options):
    summary = run(
        mfp, "train.check_gradient=true", "train.batch=3", *arguments, double=True, **options
    ).summary
    assert max(summary["gradient_error"].values()) < 1e-5, summary["gradient_error"]
    # The softmax ignores a shift that all predictors share.
    still = [name for name, norm in summary["gradient_norm"].items() if norm < 1e-12]
    assert all(".weight." in name and name.endswith(".bias") for name in still), still
    return summary["gradient_norm"]


@pytest.mark.parametrize("equilibrium", ["social", "nash"])
@pytest.mark.parametrize(
    ("graphon", "interaction", "start"),
    [
        *itertools.product(["exponential", "cosinusoidal"], ["unit", "linear"], ["origin", "observed"]),
        ("none", "unit", "observed"),
    ],
)
def test_the_papers_gradient_matches_finite_differences(mfp, graphon, interaction, start, equilibrium):
    choices = {"graphon": graphon, "interaction": interaction, "start": start, "equilibrium": equilibrium}
    assert_gradients_match(mfp, *PAPER, *(f"forecast.{key}={value}" for key, value in choices.items()))


@pytest.mark.parametrize(
    ("arguments", "ranks"),
    [
        (["forecast.terminal_weight=0.5", "forecast.step_growth=2", "forecast.label_frequencies=2"], 1),
        (["forecast.views=mixed,own", "forecast.equilibrium=nash", "forecast.start=observed"], 1),
        (["forecast.views=shared,residual", "forecast.units=relative", "forecast.scaling=minmax"], 1),
        (["forecast.views=own", "forecast.predictors=0"], 1),
        (["forecast.views=mixed,own", "run.ranks_per_population=2"], 2),
    ],
)
def test_the_cylindrical_gradient_matches_finite_differences(mfp, arguments, ranks):
    blocks = assert_gradients_match(mfp, *SMALL, "forecast.branch_size=0.1", *arguments, ranks=ranks)
    assert any(".head." in name for name in blocks)


@pytest.mark.parametrize(
    ("agent", "grids"),
    [
        ((*PAPER, "forecast.start=observed"), [(2, 1), (2, 2), (3, 3), (5, 1), (5, 5), (4, 2)]),
        ((*QUICK, *SMALL), [(3, 1), (4, 2)]),
    ],
    ids=["paper", "cylindrical"],
)
def test_every_grid_of_ranks_gives_the_same_results(mfp, agent, grids):
    arguments = (*agent, "train.iterations=10", "train.batch=4")
    alone = run(mfp, *arguments)
    for ranks, members in grids:
        shared = run(mfp, *arguments, f"run.ranks_per_population={members}", ranks=ranks)
        for key in ("loss", "validation_mse", "test_mse", "linear_mse", "test_windows"):
            assert shared.summary[key] == pytest.approx(alone.summary[key], rel=1e-4), (ranks, members, key)
        for name in ("test/forecast", "test/upper_90", "examples/paths", "future/forecast"):
            np.testing.assert_allclose(shared.read(name), alone.read(name), atol=2e-3)


@pytest.mark.parametrize(("agent", "ranks"), [(PAPER, 1), (PAPER, 3), (QUICK, 1)])
def test_a_diverging_run_says_so_and_saves_no_model(mfp, agent, ranks):
    arguments = ("data.series=site", *agent, "train.iterations=60", "train.learning_rate=1e6")
    assert "train.learning_rate" in mfp.expect_error(DECK, *arguments, output="diverged", ranks=ranks)
    assert not (mfp.working_directory / "diverged/model.h5").exists()


def test_fictitious_play_settles_as_the_step_size_decays(mfp):
    arguments = (
        "forecast.equilibrium=nash",
        "train.iterations=200",
        "train.validate_every=20",
        "train.batch=8",
    )
    result = run(mfp, *PAPER, *arguments)
    distances, errors = result.read("train/wasserstein")[1:], result.read("train/validation")
    assert 0 < distances[-1] < 0.2 * distances[0]
    assert errors.min() < 0.8 * errors[0]


def test_more_predictors_come_closer_to_the_mean_field_limit(mfp):
    run(mfp, *PAPER, "train.iterations=20", output="model")
    scoring = ("run.load=model", "run.mode=evaluate", "forecast.reference_predictors=64")
    few, many = (
        run(mfp, *scoring, f"forecast.predictors={n}").summary["wasserstein_squared"] for n in (2, 32)
    )
    assert 0 < many < 0.5 * few


def test_a_predictor_that_starts_far_out_does_not_run_away(mfp):
    run(mfp, *PAPER, "forecast.steps=20", "train.iterations=20", output="model")
    columns = make_waves(20) | {"c": np.zeros(20), "k": np.zeros(20)}
    write_table(
        mfp.working_directory / "data.csv", site=["north"] * 20, **columns | {"b": 1e4 * columns["b"]}
    )
    paths = run(mfp, "run.load=model", "run.mode=predict").read("future/paths")
    assert abs(paths[:, -1]).max() < 1.1 * abs(paths[:, 0]).max()


@pytest.mark.parametrize("seed", [1, 3])
def test_the_interaction_stays_stable_at_a_high_learning_rate(mfp, seed):
    """Without the penalty on its strength and the clipping of costates, both runs diverge."""
    settings = (
        "forecast.softening=0.1 forecast.labels=recent forecast.steps=24 forecast.predictors=8 "
        "data.horizon=24 data.split=400,1,0 train.batch=4 train.iterations=120 "
        "train.learning_rate=0.015 train.final_rate=1"
    )
    losses = mfp("bench/forecast-small.in", *settings.split(), f"run.seed={seed}").read("train/loss")
    assert losses.max() < 10 * losses[0]
    assert np.median(losses[-30:]) < np.median(losses[:10])


@pytest.mark.parametrize("variant", ["equilibrium=social", "equilibrium=nash", "graphon=cosinusoidal"])
def test_pair_sums_in_single_precision_match_the_interpreter(mfp, variant):
    arguments = (
        *PAPER,
        "forecast.predictors=37",
        f"forecast.{variant}",
        "train.iterations=3",
        "train.batch=2",
    )
    expected = run(mfp, *arguments, environment={"MFP_COMPILE": "never"}).read("train/gradient_norm")
    actual = run(mfp, *arguments, "run.ranks_per_population=2", ranks=2).read("train/gradient_norm")
    np.testing.assert_allclose(actual, expected, rtol=1e-5)

"""Training on a device against the CPU: on the emulated device, or on a GPU if $MFP_TEST_DEVICE is gpu."""

import os

import numpy as np
import pytest
from support.series import QUICK, make_forecast_deck, make_waves, write_table

DEVICE = f"run.device={os.environ.get('MFP_TEST_DEVICE', 'emulated')}"
BRIEF = ("train.iterations=4", "train.batch=3")
FORECAST = (make_forecast_deck(4), "data.context=10", "forecast.predictors=5", "forecast.steps=3", *BRIEF)
PAPER = (*FORECAST, "forecast.agent=paper", "forecast.width=20", "forecast.blocks=1")
OPERATOR = ("bench/operator.in", "model.particles=70", "operator.width=12", *BRIEF)


@pytest.fixture(autouse=True)
def make_table(tmp_path):
    write_table(tmp_path / "data.csv", **make_waves(70))


@pytest.mark.parametrize(
    ("arguments", "result_name", "ranks"),
    [
        ((*PAPER, "forecast.start=observed", "train.averaging=0.5"), "examples/paths", 1),
        ((*PAPER, "forecast.interaction=linear", "run.ranks_per_population=2"), "examples/shares", 2),
        ((*FORECAST, *QUICK, *BRIEF, "forecast.agent=cylindrical"), "test/forecast", 1),
        ((make_forecast_deck(4), *BRIEF), "test/forecast", 1),
        ((*OPERATOR, "operator.features=learned"), "examples/prediction", 1),
    ],
    ids=["paper", "paper-linear", "cylindrical", "default", "operator"],
)
def test_training_matches_the_cpu(mfp, arguments, result_name, ranks):
    expected, actual = mfp(*arguments, ranks=ranks), mfp(*arguments, DEVICE, ranks=ranks)
    for name in ("train/loss", "train/gradient_norm"):
        np.testing.assert_allclose(actual.read(name), expected.read(name), rtol=1e-4)
    np.testing.assert_allclose(actual.read(result_name), expected.read(result_name), atol=1e-3)


def test_training_restarts_exactly_and_moves_to_the_cpu(mfp):
    expected = mfp(*PAPER, DEVICE).read("train/loss")
    for output in ("same", "moved"):
        mfp(*PAPER, DEVICE, "run.wall_limit=0.001s", output=output)
    np.testing.assert_array_equal(mfp(*PAPER, DEVICE, output="same").read("train/loss"), expected)
    np.testing.assert_allclose(mfp(*PAPER, output="moved").read("train/loss"), expected, rtol=1e-4)


def test_tf32_stays_close_to_float32(mfp):
    wide = (*PAPER, "forecast.width=64", DEVICE)
    expected = mfp(*wide).read("train/loss")
    np.testing.assert_allclose(mfp(*wide, "train.precision=tf32").read("train/loss"), expected, rtol=1e-2)

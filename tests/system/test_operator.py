"""Operator learning against targets computed in NumPy, finite differences and other rank counts."""

import numpy as np
import pytest
from conftest import ROOT

BRIEF = ("operator.test_laws=100", "model.particles=377")


def test_v2_needs_two_moments(mfp):
    run = mfp(
        "operator_v2_t2.in", *BRIEF, "train.iterations=2500", "operator.moments=2", "operator.sweep=0,1"
    )
    errors = run.read("sweep/relative_error")
    assert list(run.read("sweep/moments")) == [0, 1, 2]
    assert errors[2] == run.summary["relative_error"] < 5e-3
    assert min(errors[:2]) > 4 * errors[2]
    curve = run.read("train/validation")
    assert curve[-1] < curve[0] / 50

    u, x = run.read("examples/labels"), run.read("examples/states")[:, 0]
    exact = ((x[:, :, None] - np.exp(-np.outer(u, u)) * x[:, None, :]) ** 2).mean(2)
    np.testing.assert_allclose(run.read("examples/target")[:, 0], exact, atol=1e-7)
    assert np.linalg.norm(run.read("examples/prediction")[:, 0] - exact) < 0.01 * np.linalg.norm(exact)


def test_the_base_law_has_ten_random_bins(mfp):
    run = mfp(
        "operator_v1_t1.in",
        "train.iterations=0",
        "operator.test_laws=1",
        "operator.transport=y",
        "model.particles=10946",
    )
    bins = np.array([np.histogram(y, 20, (0, 1))[0] for y in run.read("examples/states")[:, 0]])
    assert bins.sum() == 4 * 10946
    assert np.abs(bins[:, ::2] - bins[:, 1::2]).max() <= 4
    assert bins.std(axis=0).mean() > 100


def test_features_that_see_the_label_solve_what_moments_cannot(mfp):
    errors = {
        kind: mfp("operator_s1.in", *BRIEF, "train.iterations=2000", f"operator.features={kind}").summary[
            "relative_error"
        ]
        for kind in ("moments", "mixed", "learned")
    }
    assert errors["moments"] > 0.03
    assert errors["mixed"] < 0.006
    assert errors["learned"] < errors["moments"] / 2


@pytest.mark.parametrize(
    "settings",
    [
        ["operator.transport=y - 0.5"],
        ["model.states=x, y", "operator.transport=u*base[0], u + base[1]", "operator.target=x*mean(G, y)"],
    ],
    ids=["both signs", "two states"],
)
def test_the_default_features_see_what_moments_would_miss(mfp, settings):
    assert (
        mfp("operator_v1_t1.in", *BRIEF, "train.iterations=2000", *settings).summary["relative_error"] < 0.01
    )


def test_units_do_not_matter(mfp):
    short = (*BRIEF, "train.iterations=200")
    plain = mfp("operator_v1_t1.in", *short).summary["relative_error"]
    large = mfp("operator_v1_t1.in", *short, "operator.transport=1e6*u*y").summary["relative_error"]
    assert large == pytest.approx(plain, rel=0.01)
    far = ("train.iterations=1000", "graphons.G=1", "operator.transport=1000 + u*y")
    assert mfp("operator_v1_t1.in", *BRIEF, *far).summary["relative_error"] < 0.01


VECTOR = """
[run]
task = operator
[model]
states = x[2]
particles = 55
[graphons]
G = if(u < 0.3, v, 1)
[operator]
target = x*mean(G, sum(x)) + pair(sin(x - x'))
transport = u + y*(1 + u)
width = 9
rank = 2
queries = 20
test_laws = 5
[train]
batch = 2
"""


@pytest.mark.parametrize(("features", "ranks"), [("moments", 1), ("mixed", 1), ("learned", 3)])
def test_gradients_match_finite_differences(mfp, features, ranks):
    summary = mfp(
        VECTOR, f"operator.features={features}", "train.check_gradient=true", double=True, ranks=ranks
    ).summary
    assert max(summary["gradient_error"].values()) < 1e-5
    assert min(summary["gradient_norm"].values()) > 0


def test_results_agree_across_rank_counts_and_after_saving(mfp):
    one = mfp(VECTOR, "train.iterations=30", double=True)
    for layout in (1, 3):
        three = mfp(VECTOR, "train.iterations=30", f"run.ranks_per_population={layout}", double=True, ranks=3)
        assert three.summary["relative_error"] == pytest.approx(one.summary["relative_error"], rel=1e-8)
        np.testing.assert_allclose(
            three.read("examples/prediction"), one.read("examples/prediction"), atol=1e-8
        )
    deck = f"[run]\ntask = operator\nmode = evaluate\nload = {one.directory / 'model.h5'}\n"
    assert mfp(deck, double=True).summary["relative_error"] == one.summary["relative_error"]


def test_an_operator_in_format_1_still_opens(mfp):
    saved = ROOT / "tests" / "fixtures" / "operator_format_1.h5"
    assert mfp(f"[run]\ntask = operator\nmode = evaluate\nload = {saved}\n").summary["relative_error"] < 5e-3


def test_the_loss_over_every_particle_is_the_same_in_any_pieces(mfp):
    every = ("model.particles=1597", "operator.queries=1597", "operator.test_laws=1", "train.iterations=5")
    one = mfp("operator_v1_t1.in", *every, double=True)
    four = mfp("operator_v1_t1.in", *every, "run.ranks_per_population=4", double=True, ranks=4)
    np.testing.assert_allclose(four.read("train/loss"), one.read("train/loss"), rtol=1e-8)


def test_a_stopped_sweep_resumes_to_the_same_result(mfp):
    settings = (*BRIEF, "train.iterations=600", "operator.sweep=1")
    whole = mfp("operator_v1_t1.in", *settings).summary
    resumed = mfp.run_with_restarts("operator_v1_t1.in", *settings).summary
    assert resumed["sweep"] == whole["sweep"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("transport=u", "every law would be the same"),
        ("transport=log(y - 1)", "not finite"),
        ("target=0*mean(G, x)", "nothing to learn"),
        ("sweep=1,two", "'two' is not a whole number"),
    ],
)
def test_mistakes_name_their_cause(mfp, setting, cause):
    assert cause in mfp.expect_error("operator_v1_t1.in", "train.iterations=1", f"operator.{setting}")

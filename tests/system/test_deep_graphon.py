"""Deep Graphon against Riccati, dynamic programming, finite differences and other rank counts."""

import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

sys.path.insert(0, str(ROOT / "tests" / "reference"))
from bellman import compute_optimal_cost

SHORT_RUN = ("model.steps=10", "control.paths=1", "control.scoring_particles=1024")
DEEP = ("control.method=deep_graphon", *SHORT_RUN)


def format_evaluation_deck(model, initial):
    return f"[run]\ntask = control\nmode = evaluate\nload = {model}\n[equations]\ninitial.x = {initial}\n"


def format_equations(**formulas):
    return [f"equations.{name.replace('__', '.')}={formula}" for name, formula in formulas.items()]


@pytest.mark.parametrize("deck", ["systemic_risk.in", "core_periphery.in", "planar.in"])
def test_reaches_the_riccati_solution(mfp, deck):
    run = mfp(deck, *DEEP, "train.iterations=800", "control.paths=30000")
    assert abs(run.summary["gap"]) < 3e-5
    assert run.summary["control_error"] < 0.01
    assert np.abs(run.read("trajectories/states") - run.read("riccati/trajectories/states")).max() < 0.03


def test_a_game_reaches_the_equilibrium_where_little_is_left_to_exploit(mfp):
    game = (*DEEP, "control.equilibrium=nash", "control.response_iterations=200")
    trained = mfp("systemic_risk.in", *game, "train.iterations=800").summary
    assert abs(trained["gap"]) < 3e-4
    assert trained["exploitability"] < 1e-4


def test_exploitability_of_the_zero_control_is_its_known_loss(mfp):
    """Without interaction, a best response is the optimum."""
    alone = format_equations(z="x", drift__x="a - 0.5*z + 0*mean(G, x)", policy__a="0")
    game = ("control.method=given", "control.equilibrium=nash", "control.response_iterations=300")
    summary = mfp("systemic_risk.in", *SHORT_RUN, *game, *alone).summary
    assert summary["exploitability"] == pytest.approx(
        summary["gap"] * summary["riccati_discrete_cost"], rel=0.02
    )


@pytest.mark.parametrize(
    "changes",
    [
        format_equations(initial__x="1000*(1 + 2*u + 0.5*normal())", diffusion__x="300 + 400*u"),
        format_equations(drift__x="a/1000 - z", running_cost="z^2 + 1e-6*a^2"),
        ["model.horizon=20", "model.steps=40"],
        ["model.horizon=20", "model.steps=40", *format_equations(drift__x="a + z")],
    ],
    ids=["large states", "large controls", "long", "long and unstable"],
)
def test_defaults_suit_any_scale(mfp, changes):
    assert abs(mfp("systemic_risk.in", *DEEP, "train.iterations=500", *changes).summary["gap"]) < 3e-4


@pytest.mark.parametrize(("start", "low", "high", "price"), [(1, -1, 1, 0), (-1.5, 0.5, 2, 0.5)])
def test_bounded_controls_match_dynamic_programming(mfp, start, low, high, price):
    problem = format_equations(
        initial__x=start, bounds__a=f"{low}, {high}", running_cost=f"x^2 + {price}*a^2", terminal_cost="x^2"
    )
    run = mfp("double_well.in", *DEEP, "train.iterations=600", "control.paths=500000", *problem)
    states = np.linspace(-5, 5, 1001)
    value = compute_optimal_cost(
        lambda x, a, xi: x + 0.1 * a + 0.7 * 0.1**0.5 * xi,
        lambda x, a: 0.1 * (x**2 + price * a**2),
        np.square,
        states,
        np.linspace(low, high, 41),
        10,
    )
    assert run.summary["cost"] == pytest.approx(np.interp(start, states, value), rel=5e-3)
    table = run.read("feedback/controls")
    assert (table.min(), table.max()) == (low, high)


def test_training_leaves_a_saddle_at_the_zero_control(mfp):
    """The speed s = a^2 costs s/2 + (s - 2)^2, which is least at s = 1.75."""
    problem = format_equations(initial__x=0, drift__x="a^2", diffusion__x=0, terminal_cost="(x - 2)^2")
    summary = mfp("double_well.in", *DEEP, "train.iterations=200", *problem).summary
    assert summary["cost"] == pytest.approx(0.9375, rel=1e-3)


@pytest.mark.parametrize("ruin", ["x < 0", "if(x > 0 && x < 9, 1e-9*x, 1)", "(1 - sign(x))/2"])
def test_a_discontinuous_cost_is_minimised(mfp, ruin):
    problem = format_equations(initial__x=0.2, terminal_cost=ruin)
    run = mfp(
        "double_well.in", *DEEP, "model.steps=1", "train.iterations=1000", "control.paths=1000000", *problem
    )
    min_cost = min(a**2 / 2 + math.erfc((0.2 + a) / 0.7 / 2**0.5) / 2 for a in np.linspace(0, 1, 201))
    assert run.summary["cost"] == pytest.approx(min_cost, rel=5e-3)


def test_an_if_still_guards_a_domain_and_a_discontinuity_needs_no_initial_variance(mfp):
    guarded = format_equations(running_cost="a^2 + if(x > 0, sqrt(x), 0) + (x > 0)", initial__x=0)
    assert np.isfinite(mfp("double_well.in", *DEEP, "train.iterations=50", *guarded).summary["cost"])


@pytest.mark.parametrize(
    ("term", "named"),
    [
        ("(a != 0)", "0 == a"),
        ("(t > 0.999)*(a > 1)", "1 < a"),
        ("mod(x, 1)", "floor(x)"),
        ("if(x > 0, -log(x), 20)", "if(0 < x, -log(x), 20)"),
        ("(mean(x) < 1)", "mean(x) < 1"),
    ],
)
def test_a_discontinuity_that_has_no_ramp_is_refused_by_name(mfp, term, named):
    message = mfp.expect_error("double_well.in", "--check", *format_equations(running_cost=f"a^2 + {term}"))
    assert f"jumps of {named}," in message


def test_a_problem_without_a_cost_or_an_acting_control_is_refused(mfp):
    assert "needs running_cost" in mfp.expect_error(
        "double_well.in", *format_equations(running_cost=0, terminal_cost=0)
    )
    assert "holds a control" in mfp.expect_error(
        "double_well.in", *format_equations(running_cost=0, drift__x=0)
    )


def test_a_squared_norm_is_quadratic(mfp):
    squares = format_equations(initial__x=0, running_cost="norm(a)^2", terminal_cost="abs(x)\u00b2")
    summary = mfp("double_well.in", "control.method=riccati", "control.paths=1000", *squares).summary
    assert summary["riccati_cost"] == pytest.approx(0.49 * math.log(2))


def test_kinks_are_not_discontinuities(mfp):
    kinks = "if(a > 1e3, a - 1e3, 0) + sign(a)*a^2 + if(0 < a < 1, a*log(a), 0) + (mod(x + pi, 2*pi) - pi)^2"
    mfp("double_well.in", "--check", *format_equations(running_cost=kinks))


def test_a_discontinuity_in_a_pair_is_minimised(mfp):
    """Under a = k x, two particles end a Gaussian distance apart. Doing nothing costs 0.496."""
    close = format_equations(initial__x="normal()", diffusion__x=0, terminal_cost="pair(abs(x' - x) < 0.945)")
    small = ("model.steps=1", "model.particles=128", "train.iterations=200", "control.paths=20000")
    linear = min(k**2 / 2 + math.erf(0.945 / 2 / (1 + k)) for k in np.linspace(0, 1, 101))
    assert mfp("double_well.in", *DEEP, *small, *close).summary["cost"] < linear + 0.005


def test_controlled_noise_gives_the_markowitz_cost(mfp):
    summary = mfp("mean_variance.in", *DEEP, "train.iterations=400", "control.paths=1000000").summary
    assert summary["cost"] == pytest.approx(-1 - (1.025**10 - 1) / 4, rel=1e-3)


def test_common_noise_leaves_the_homogeneous_cost(mfp):
    independent = mfp("homogeneous.in", *DEEP, "train.iterations=300").summary
    common = mfp("homogeneous.in", *DEEP, "train.iterations=400", "equations.diffusion.x.common=0.5").summary
    assert common["cost"] == pytest.approx(independent["cost"], rel=5e-4)


def test_the_table_is_the_closed_form_feedback(mfp):
    """For dx = a dt + dW and the cost a^2 + x(1)^2, the steps' optimum is a = -x / (2 - t)."""
    problem = format_equations(initial__x="normal()", diffusion__x=1, running_cost="a^2", terminal_cost="x^2")
    run = mfp("double_well.in", *DEEP, "train.iterations=600", *problem)
    exact = -run.read("feedback/states")[0] / (2 - run.read("feedback/time")[:, None, None])
    assert np.abs(run.read("feedback/controls")[0, ..., 0] - exact).max() < 0.05


def test_one_feedback_serves_new_laws_and_finite_populations(mfp):
    trained = mfp("random_laws.in", *DEEP, "train.iterations=900")
    gaps = trained.read("unseen_laws/gap")
    assert len(gaps) == 20
    assert np.abs(gaps).max() < 1e-3
    assert np.ptp(trained.read("unseen_laws/cost")) > 0.5

    model = shutil.move(trained.directory / "model.h5", mfp.working_directory / "moved.h5")
    shutil.rmtree(trained.directory)
    deck = format_evaluation_deck(model, "1 + 2*u + 0.5*normal()")
    assert abs(mfp(deck, ranks=2).summary["gap"]) < 1e-3
    few = mfp(deck, "control.players=10", "control.paths=50000").summary
    assert mfp(deck, "model.particles=10", "control.paths=50000").summary["cost"] == few["cost"]
    many = mfp(deck, "control.players=1000", "control.paths=50000").summary
    assert many["cost"] == pytest.approx(many["riccati_discrete_cost"], abs=4 * many["cost_error"])
    assert few["cost_error"] * few["scored_populations"] ** 0.5 > 5 * many["cost_error"] * 50**0.5
    assert "a horizon of 1;" in mfp.expect_error(deck, "model.horizon=2")


def test_a_feedback_in_format_1_still_opens(mfp):
    deck = format_evaluation_deck(
        ROOT / "tests" / "fixtures" / "feedback_format_1.h5", "1 + 2*u + 0.5*normal()"
    )
    assert abs(mfp(deck).summary["gap"]) < 2e-3


def test_a_new_initial_law_may_leave_an_abbreviation_unused(mfp):
    law = format_equations(level="common_normal()", initial__x="level + u")
    saved = (
        mfp("random_laws.in", *DEEP, "train.iterations=1", "control.test_laws=0", *law).directory / "model.h5"
    )
    deck = format_evaluation_deck(saved, "u")
    assert np.isfinite(mfp(deck).summary["cost"])
    assert "'levle' is defined" in mfp.expect_error(deck, "equations.levle=1")


COUPLED_DECK = """
[run]
task = control
[model]
states = x, y
controls = a, b
steps = 4
particles = 22
[graphons]
G = if(u < 0.3, 1 + v, exp(-u*v))
[equations]
initial.x = u + common_uniform()*normal()
initial.y = uniform()
drift.x = a - sin(x - mean(G, y)) + 0.3*mean(G, b) + pair(tanh(x' - y))
drift.y = b*cos(x) - y
diffusion.x = 0.3 + 0.1*tanh(a)
diffusion.y.common = 0.2*cos(y)
bounds.b = -0.3, 0.4 + u
running_cost = (x - mean(G, x))^2 + a^2 + b^2 + mean(a)^2
terminal_cost = (y - mean(x))^2
[control]
width = 9
rank = 2
paths = 1
scoring_particles = 22
response_iterations = 0
[train]
batch = 2
"""


@pytest.mark.parametrize(
    ("equilibrium", "features", "ranks"),
    [
        ("social", "moments", 1),
        ("social", "learned", 3),
        ("social", "mixed", 1),
        ("nash", "learned", 1),
        ("nash", "mixed", 3),
    ],
)
def test_gradients_match_finite_differences(mfp, equilibrium, features, ranks):
    choices = (f"control.equilibrium={equilibrium}", f"control.features={features}")
    summary = mfp(COUPLED_DECK, *choices, "train.check_gradient=true", double=True, ranks=ranks).summary
    assert max(summary["gradient_error"].values()) < 1e-5
    assert min(summary["gradient_norm"].values()) > 0


@pytest.mark.parametrize(
    ("deck", "layout"),
    [(COUPLED_DECK, 1), (COUPLED_DECK, 3), ("systemic_risk.in", 3)],
    ids=["batch", "both", "antithetic pairs"],
)
def test_results_agree_across_rank_counts(mfp, deck, layout):
    short = ("train.iterations=20", "control.paths=1", "model.steps=4")
    one = mfp(deck, *short, double=True)
    three = mfp(deck, *short, f"run.ranks_per_population={layout}", double=True, ranks=3)
    assert three.summary["cost"] == pytest.approx(one.summary["cost"], rel=1e-8)
    np.testing.assert_allclose(three.read("feedback/controls"), one.read("feedback/controls"), atol=1e-7)


def test_instruction_sets_agree_on_an_unaligned_network(mfp):
    short = (*DEEP, "train.iterations=10", "control.width=70", "control.depth=3", "model.particles=102")
    losses = [
        mfp("planar.in", *short, environment={"MFP_ISA": isa}).read("train/loss")
        for isa in ("generic", "avx2", "avx512")
    ]
    np.testing.assert_allclose(losses[1:], [losses[0]] * 2, rtol=1e-4)
    rounded = mfp("planar.in", *short, "train.precision=bfloat16").read("train/loss")
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        assert 0 < np.abs(rounded / losses[0] - 1).max() < 1e-2
    else:  # float32 is faster than emulated bfloat16
        np.testing.assert_array_equal(rounded, losses[2])


def test_a_stopped_run_resumes_to_the_same_result(mfp):
    """The model is an unstable game, so that stops fall in every kind of stage."""
    game = ("control.equilibrium=nash", "control.response_iterations=200", "train.iterations=300")
    settings = (*DEEP, *game, "model.horizon=8", "model.steps=16", "equations.drift.x=a + z")
    uninterrupted = mfp("systemic_risk.in", *settings).summary
    resumed = mfp.run_with_restarts("systemic_risk.in", *settings).summary
    assert (resumed["cost"], resumed["exploitability"]) == (
        uninterrupted["cost"],
        uninterrupted["exploitability"],
    )


def test_failures_name_their_cause(mfp):
    assert "train.learning_rate" in mfp.expect_error("systemic_risk.in", *DEEP, "train.learning_rate=1000")
    assert "not finite" in mfp.expect_error("double_well.in", *DEEP, "equations.drift.x=a + log(x)")
    assert "euler" in mfp.expect_error("double_well.in", *DEEP, "model.scheme=tamed")
    assert "the run needs at least" in mfp.expect_error("double_well.in", *DEEP, "model.particles=1e12")

"""Deep BSDE against Riccati, closed forms, Deep Graphon, finite differences and other rank counts."""

import shutil

import numpy as np
import pytest
from test_deep_graphon import COUPLED_DECK, format_equations, format_evaluation_deck

SHORT_RUN = (
    "model.steps=10",
    "control.paths=16000",
    "control.scoring_particles=1024",
    "train.iterations=800",
)
BSDE = ("control.method=deep_bsde", *SHORT_RUN)


def get_converged_summary(result):
    assert result.summary["convergence"] == "converged", result.stdout
    return result.summary


@pytest.mark.parametrize("deck", ["systemic_risk.in", "core_periphery.in", "planar.in"])
def test_reaches_the_riccati_solution(mfp, deck):
    run = mfp(deck, *BSDE)
    assert abs(get_converged_summary(run)["gap"]) < 3e-4
    assert np.abs(run.read("trajectories/states") - run.read("riccati/trajectories/states")).max() < 0.05


def test_a_game_reaches_the_equilibrium_where_little_is_left_to_exploit(mfp):
    game = ("control.equilibrium=nash", "control.response_iterations=300")
    summary = get_converged_summary(mfp("systemic_risk.in", *BSDE, *game))
    assert abs(summary["gap"]) < 5e-4
    assert summary["exploitability"] < 2e-4


LINEAR = {
    "large states": format_equations(initial__x="1000*(1 + 2*u + 0.5*normal())", diffusion__x="300 + 400*u"),
    "large controls": format_equations(drift__x="a/1000 - z", running_cost="z^2 + 1e-6*a^2"),
    "long": ["model.horizon=20", "model.steps=30"],
    "stiff": format_equations(drift__x="a - 15*z"),
    "no noise": format_equations(diffusion__x=0),
    "controlled noise": format_equations(diffusion__x="0.3 + 0.2*x + 0.3*a"),
    "common noise": [*format_equations(diffusion__x__common="0.3"), "train.batch=4", "model.particles=32"],
    "controls in means": format_equations(
        drift__x="a + 0.5*mean(G, a) - z", running_cost="z^2 + a^2 + 2*mean(a)^2"
    ),
    "coupled controls": [
        "model.controls=a,b",
        *format_equations(drift__x="a - b*t - z", running_cost="z^2 + a^2 + b^2 + 1.9*a*b*u"),
    ],
}


@pytest.mark.parametrize("name", LINEAR)
def test_defaults_suit_any_linear_model(mfp, name):
    assert abs(get_converged_summary(mfp("systemic_risk.in", *BSDE, *LINEAR[name]))["gap"]) < 1e-3


NONLINEAR = {
    "kuramoto": ["kuramoto_control.in"],
    "bounds": ["systemic_risk.in", *format_equations(bounds__a="-0.8, 0.3")],
    "bounds that move": ["systemic_risk.in", *format_equations(bounds__a="-0.3*abs(x), 0.3")],
    "steep cost": ["systemic_risk.in", *format_equations(running_cost="2*z^2 + cosh(3*a)")],
    "pairs": [
        "kuramoto_control.in",
        *format_equations(drift__x="a + pair(G*sin(x' - x))"),
        *("model.particles=64", "control.scoring_particles=128", "control.paths=2000"),
    ],
}


@pytest.mark.parametrize("name", NONLINEAR)
def test_agrees_with_deep_graphon_on_the_same_noise(mfp, name):
    deck, *changes = NONLINEAR[name]
    options = (*SHORT_RUN, "control.cost_tolerance=0", *changes)
    bsde = get_converged_summary(mfp(deck, *options, "control.method=deep_bsde"))
    direct = mfp(deck, *options, "control.method=deep_graphon").summary
    assert bsde["cost"] == pytest.approx(direct["cost"], rel=1e-3)


def test_coupled_controls_meet_their_bounds(mfp):
    """With the costate at 3, a^2 + ab + b^2 + 3 (a + b) is least at b = -0.2 and a = -1.4."""
    problem = format_equations(
        drift__x="a + b",
        running_cost="a^2 + a*b + b^2",
        terminal_cost="3*x",
        bounds__b="-0.2, 1",
        initial__x=0,
    )
    summary = get_converged_summary(mfp("double_well.in", *BSDE, "model.controls=a,b", *problem))
    assert summary["cost"] == pytest.approx(1.96 + 0.28 + 0.04 - 4.8, rel=1e-4)


def test_logarithmic_consumption_has_the_closed_form(mfp):
    """Wealth of 3 is best spent at the rate 1, which leaves 2 for a bequest of weight 2."""
    problem = format_equations(
        initial__x=3,
        drift__x="-a",
        diffusion__x=0,
        running_cost="-log(a)",
        terminal_cost="-2*log(x)",
        bounds__a="0.01, 2.5",
    )
    summary = get_converged_summary(mfp("double_well.in", *BSDE, "model.particles=8", *problem))
    assert summary["cost"] == pytest.approx(-2 * np.log(2), rel=5e-5)


def test_a_saved_model_scores_the_same_when_moved(mfp):
    trained = mfp("systemic_risk.in", *BSDE, "train.iterations=100", "control.segments=2")
    model = shutil.move(trained.directory / "model.h5", mfp.working_directory / "moved.h5")
    cost = trained.summary["cost"]
    shutil.rmtree(trained.directory)
    deck = format_evaluation_deck(model, "1 + 2*u + 0.5*normal()")
    assert mfp(deck, ranks=2).summary["cost"] == pytest.approx(cost, rel=1e-6)
    assert "other states, controls, noise or horizon" in mfp.expect_error(deck, "model.horizon=2")


@pytest.mark.parametrize(
    ("equilibrium", "features", "segments", "ranks"),
    [
        ("social", "learned", 1, 1),
        ("social", "mixed", 2, 3),
        ("nash", "moments", 4, 1),
        ("nash", "learned", 2, 1),
    ],
)
def test_gradients_match_finite_differences(mfp, equilibrium, features, segments, ranks):
    choices = (
        f"equilibrium={equilibrium}",
        f"features={features}",
        f"segments={segments}",
        "method=deep_bsde",
    )
    options = [f"control.{choice}" for choice in choices]
    summary = mfp(COUPLED_DECK, *options, "train.check_gradient=true", double=True, ranks=ranks).summary
    assert max(summary["gradient_error"].values()) < 1e-5
    assert min(summary["gradient_norm"].values()) > 0


@pytest.mark.parametrize(
    ("deck", "layout"),
    [(COUPLED_DECK, 1), (COUPLED_DECK, 3), ("systemic_risk.in", 3)],
    ids=["batch", "both", "antithetic pairs"],
)
def test_results_agree_across_rank_counts(mfp, deck, layout):
    short = ("control.method=deep_bsde", "train.iterations=20", "control.paths=1", "model.steps=4")
    one = mfp(deck, *short, double=True).summary
    three = mfp(deck, *short, f"run.ranks_per_population={layout}", double=True, ranks=3).summary
    for key in ("cost", "loss", "mismatch"):
        assert three[key] == pytest.approx(one[key], rel=1e-7)


def test_a_stopped_run_resumes_to_the_same_result(mfp):
    options = ("kuramoto_control.in", *BSDE, "control.paths=1")
    uninterrupted, stop_count = mfp(*options).summary, 0
    while (last := mfp(*options, f"run.wall_limit={0.05 * 1.5**stop_count}s", output="parts").summary)[
        "status"
    ] == "stopped":
        stop_count += 1
    assert stop_count > 0
    assert (last["cost"], last["loss"]) == (uninterrupted["cost"], uninterrupted["loss"])


def test_a_target_many_standard_deviations_away_is_reached(mfp):
    far = format_equations(
        initial__x="0.01*normal()", diffusion__x=0.01, running_cost="a^2", terminal_cost="(x - 100)^2"
    )
    small = ("model.steps=10", "train.iterations=500", "control.paths=2000")
    assert (
        abs(get_converged_summary(mfp("double_well.in", "control.method=deep_bsde", *small, *far))["gap"])
        < 1e-3
    )


def test_a_small_mismatch_does_not_pass_a_poor_control(mfp):
    """The costate is near 20, which hides its residual at the discontinuity."""
    masked = format_equations(initial__x=0.2, running_cost="a^2/2 - 20*a", terminal_cost="20*x + (x < 0)")
    small = ("model.steps=5", "train.iterations=300", "control.paths=2000")
    summary = mfp("double_well.in", "control.method=deep_bsde", *small, *masked).summary
    assert summary["mismatch"] < 0.1
    assert summary["convergence"] == "did not converge"


def test_reports_that_it_did_not_converge(mfp):
    """One segment of this horizon amplifies errors ten thousand times."""
    hard = ("control.method=deep_bsde", "model.horizon=6", "model.steps=20", "control.segments=1")
    small = ("model.particles=16", "control.width=4", "control.paths=1")
    assert "did not converge" in mfp.expect_error("systemic_risk.in", *hard, *small, output="hard")
    accepted = mfp("systemic_risk.in", *hard, *small, "control.mismatch_tolerance=1e9", output="hard")
    assert "Resuming" in accepted.stdout
    cut_short = mfp("systemic_risk.in", *hard, *small, "train.iterations=10")
    assert cut_short.summary["convergence"] == "did not converge"
    assert "did not converge" in cut_short.stdout


@pytest.mark.parametrize(
    ("deck", "change", "message"),
    [
        ("mean_variance.in", "run.seed=1", "not strictly convex in a"),
        ("systemic_risk.in", "equations.running_cost=z^2-a^2", "not strictly convex in a"),
        ("systemic_risk.in", "equations.running_cost=z^2+(u-0.3)*a^2", "not convex at 3"),
        ("systemic_risk.in", "equations.terminal_cost=floor(x)", "jumps of floor(x)"),
        ("systemic_risk.in", "equations.bounds.x=0,5", "bounds.x"),
        ("systemic_risk.in", "equations.running_cost=z^2+a^2+100*mean(a)^2", "controls inside means"),
        ("systemic_risk.in", "train.learning_rate=1000", "train.learning_rate"),
    ],
)
def test_failures_name_their_cause(mfp, deck, change, message):
    assert message in mfp.expect_error(deck, *BSDE, change)

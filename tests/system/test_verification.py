"""The learning methods on models with bounds, wells and boundaries, and the checks of their results."""

import math
import sys

import numpy as np
import pytest
from conftest import ROOT
from test_deep_graphon import format_equations, format_evaluation_deck

sys.path.insert(0, str(ROOT / "tests" / "reference"))
from bellman import compute_optimal_cost

CASES = ROOT / "tests" / "cases" / "control"
SMALL = ("model.steps=4", "model.particles=64", "control.paths=40000", "control.scoring_particles=1024")
TWO_WELLS = (CASES / "distant_target.in", *SMALL, "train.iterations=600", "control.response_iterations=400")


def compute_two_well_cost():
    states = np.linspace(-2, 5, 1401)
    value = compute_optimal_cost(
        lambda x, a, xi: x + a / 4 + 0.3 * xi / 2,
        lambda x, a: a**2 / 8,
        lambda x: 10 - np.exp(-2 * x**2) - 10 * np.exp(-2 * (x - 3) ** 2),
        states,
        np.linspace(-2, 8, 201),
        4,
    )
    weights = np.exp(-(states**2) / 0.02)
    return value @ weights / weights.sum()


@pytest.mark.parametrize("method", ["deep_graphon", "deep_bsde"])
@pytest.mark.parametrize(("compare", "verification"), [("true", "grid"), ("false", "restarts")])
def test_training_continues_from_the_deeper_well(mfp, method, compare, verification):
    summary = mfp(*TWO_WELLS, f"control.method={method}", f"control.compare={compare}").summary
    assert summary["cost"] == pytest.approx(compute_two_well_cost(), rel=0.01)
    assert (summary["verification"], summary["converged"]) == (verification, True)
    if verification == "grid":
        assert summary["grid_cost"] == pytest.approx(compute_two_well_cost(), rel=0.003)
        assert abs(summary["gap"]) < 0.01


def test_restarts_find_a_narrow_well_in_three_dimensions(mfp):
    """The well at the start costs 9.2, and the other one less than 5."""
    states = {"x": "a", "y": "b", "z": "c"}
    problem = format_equations(
        **{f"initial__{state}": "0.1*normal()" for state in states},
        **{f"drift__{state}": control for state, control in states.items()},
        **{f"diffusion__{state}": 0.3 for state in states},
        running_cost="(a^2 + b^2 + c^2)/2",
        terminal_cost="10 - exp(-2*(x^2 + y^2 + z^2)) - 10*exp(-2*((x - 1.5)^2 + (y + 1.5)^2 + (z - 1)^2))",
    )
    summary = mfp(*TWO_WELLS, "model.states=x, y, z", "model.controls=a, b, c", *problem).summary
    assert summary["verification"] == "restarts"
    assert summary["cost"] < 5


RESTART_PROBLEMS = {
    "the optimum splits the population": format_equations(
        initial__x="0.3*normal()",
        terminal_cost="8 - 5*exp(-1.3*(x - 0.5)^2) - 9*exp(-2*(x + 2.7)^2)",
    ),
    "the gradient points out of the bounds": format_equations(
        bounds__a="0, 4",
        terminal_cost="10 - exp(-2*(x + 0.3)^2) - 10*exp(-2*(x - 3)^2)",
    ),
}


@pytest.mark.parametrize("name", RESTART_PROBLEMS)
def test_restarts_reach_the_cost_of_the_grid(mfp, name):
    settings = (CASES / "distant_target.in", *SMALL, *RESTART_PROBLEMS[name])
    expected_cost = mfp(*settings, "control.method=grid").summary["cost"]
    summary = mfp(*settings, "control.response_iterations=400", "control.compare=false").summary
    # The local optima cost 20% more, or worse.
    assert summary["cost"] == pytest.approx(expected_cost, rel=0.02)


def test_an_unverified_run_stays_in_the_nearer_well_and_is_not_converged(mfp):
    summary = mfp(*TWO_WELLS, "control.verify=false").summary
    assert summary["cost"] > 9
    assert (summary["verification"], summary["converged"]) == ("none", False)


@pytest.mark.parametrize("deck", ["systemic_risk.in", "double_well.in"])
def test_few_iterations_are_reported_as_not_converged(mfp, deck):
    run = mfp(deck, *SMALL, "train.iterations=2")
    assert run.summary["converged"] is False
    assert ["converged", "false"] in [line.split() for line in run.stdout.splitlines()]


def test_a_run_that_cannot_reach_the_tolerance_fails_and_keeps_its_model(mfp):
    """One hidden unit and no linear term cannot represent the feedback."""
    network = ("control.width=1", "control.depth=1", "control.rank=1", "control.skip=false")
    settings = ("systemic_risk.in", *SMALL, *network, "model.steps=2", "model.particles=16")
    message = mfp.expect_error(*settings, "control.tolerance=1e-5", output="out")
    assert "did not converge" in message
    assert "the Riccati solution" in message
    assert (mfp.working_directory / "out" / "model.h5").exists()
    assert mfp(*settings, "control.tolerance=0.5", output="out").summary["converged"]


def test_a_stopped_verification_resumes_to_the_same_result(mfp):
    settings = (*TWO_WELLS, "control.compare=false")
    assert mfp.run_with_restarts(*settings).summary["cost"] == mfp(*settings).summary["cost"]


def test_verification_agrees_across_rank_counts(mfp):
    settings = (*TWO_WELLS, "control.compare=false")
    assert mfp(*settings, ranks=2).summary["cost"] == pytest.approx(mfp(*settings).summary["cost"], rel=2e-3)


def compute_sis_exploitability(precaution, step_count, label_count=200):
    """Of the constant control `precaution` in graphon_sis.in, by dynamic programming over the two states."""
    labels = (np.arange(label_count) + 0.5) / label_count
    graphon = (1 - np.maximum.outer(labels, labels)) / label_count
    infected, forces, cost = np.full(label_count, 0.5), [], 0
    for _ in range(step_count):
        forces.append(0.8 * graphon @ infected)
        cost += np.mean(2 * infected + 0.5 * precaution * (1 - infected))
        infected = 0.8 * infected + (1 - precaution) * (1 - infected) * forces[-1]
    susceptible_value = infected_value = np.zeros(label_count)
    for force in reversed(forces):
        susceptible_value, infected_value = (
            susceptible_value + np.minimum(force * (infected_value - susceptible_value), 0.5),
            2 + 0.8 * infected_value + 0.2 * susceptible_value,
        )
    return cost - np.mean(susceptible_value + infected_value) / 2


@pytest.mark.parametrize("precaution", [0, 1])
def test_a_saturated_policy_has_its_exact_exploitability(mfp, precaution):
    given = ("control.method=given", f"equations.policy.a={precaution}", "control.response_iterations=200")
    short = ("model.horizon=10", "model.steps=10", "control.paths=1", "control.scoring_particles=256")
    summary = mfp(CASES / "graphon_sis.in", *given, *short).summary
    assert summary["exploitability"] == pytest.approx(compute_sis_exploitability(precaution, 10), rel=0.03)


def test_a_control_that_exploits_a_clipped_state_is_refused(mfp):
    settings = (CASES / "savings_clipped.in", *SMALL, "train.iterations=100")
    assert "boundary.x = constrain" in mfp.expect_error(*settings)
    assert mfp(*settings, "equations.boundary.x=clip").summary["clipped_share"] > 0.5


def test_a_barrier_that_only_noise_reaches_is_accepted(mfp):
    summary = mfp("double_well.in", *SMALL, "train.iterations=100", "equations.bounds.x=-0.8, 0.8").summary
    assert summary["clipped_share"] > 0.05


def test_a_constraint_equals_the_bound_that_it_implies(mfp):
    settings = (*SMALL, "model.horizon=0.8", "train.iterations=400")
    bounded = mfp(CASES / "savings.in", *settings).summary
    constrained = mfp(
        CASES / "savings_clipped.in",
        *settings,
        "equations.boundary.x=constrain",
        "control.method=deep_graphon",
    ).summary
    assert constrained["cost"] == pytest.approx(bounded["cost"], rel=1e-3)


def test_a_pole_on_the_paths_is_named(mfp):
    crossing = format_equations(initial__x=0.3, running_cost="a^2 + 1/x")
    assert "1/x is singular at x = 0" in mfp.expect_error(
        "double_well.in", *SMALL, "train.iterations=20", *crossing
    )


def test_diverged_training_is_retried_with_a_smaller_step(mfp):
    steep = format_equations(running_cost="2*z^2 + cosh(3*a)")
    settings = ("systemic_risk.in", *SMALL, "train.iterations=400", *steep)
    retried = mfp(*settings, "train.learning_rate=1")
    assert "Retrying" in retried.stdout
    assert retried.summary["cost"] == pytest.approx(mfp(*settings).summary["cost"], rel=0.01)


def test_scoring_removes_the_bias_of_a_finite_population(mfp):
    """Under the zero control the variance is 1, so the cost is 1; 8192 particles add 0.24 on average."""
    problem = format_equations(
        initial__x="normal()",
        diffusion__x=0,
        policy__a=0,
        running_cost=0,
        terminal_cost="1 + 500*(mean(x^2) - 1)^2",
    )
    summary = mfp(
        "double_well.in", "control.method=given", "model.steps=1", "control.paths=4000000", *problem
    ).summary
    assert summary["cost"] == pytest.approx(1, abs=0.03)


def test_a_feedback_that_does_not_see_the_law_refuses_another_law(mfp):
    model = mfp("systemic_risk.in", *SMALL, "train.iterations=5").directory / "model.h5"
    assert np.isfinite(mfp(format_evaluation_deck(model, "2*u - normal()/2 + 1")).summary["cost"])
    assert "the mean of initial.x is 3, expected 2" in mfp.expect_error(
        format_evaluation_deck(model, "2 + 2*u + 0.5*normal()")
    )


MODEL_CLASSES = {
    "discount": ["model.discount=0.7"],
    "jumps": format_equations(rate__x=2, jump__x="normal(-0.2, 0.3)"),
    "density": format_equations(running_cost="a^2 + log(density(x))"),
    "periodic": format_equations(bounds__x="-1, 1", boundary__x="periodic", terminal_cost="sin(pi*x)"),
    "reflect": format_equations(bounds__x="-0.8, 0.8", boundary__x="reflect"),
    "constrain": format_equations(
        bounds__x="-1.5, 0.6", boundary__x="constrain", drift__x="a + 1", diffusion__x=0
    ),
}


@pytest.mark.parametrize("name", MODEL_CLASSES)
def test_gradients_of_each_model_class_match_finite_differences(mfp, name):
    settings = (
        "model.steps=4",
        "model.particles=22",
        "control.width=9",
        "control.moments=2",
        "control.paths=1",
    )
    run = mfp(
        "double_well.in",
        *settings,
        "control.scoring_particles=22",
        *MODEL_CLASSES[name],
        "train.check_gradient=true",
        double=True,
    )
    assert max(run.summary["gradient_error"].values()) < 1e-5


def test_a_periodic_feedback_matches_the_grid_and_can_be_loaded(mfp):
    problem = MODEL_CLASSES["periodic"]
    trained = mfp("double_well.in", *SMALL, "train.iterations=500", *problem)
    assert trained.summary["verification"] == "grid"
    assert abs(trained.summary["gap"]) < 0.01
    table = trained.read("feedback/controls")
    np.testing.assert_allclose(table[..., 0, :], table[..., -1, :], atol=1e-5)
    deck = format_evaluation_deck(trained.directory / "model.h5", "u - 0.5 + 0.2*normal()")
    assert mfp(deck).summary["cost"] == pytest.approx(trained.summary["cost"], rel=1e-6)


def test_a_method_names_the_term_that_it_lacks_and_auto_chooses_another(mfp):
    absorbing = format_equations(initial__x=0.5, bounds__x="0, inf", boundary__x="absorb", exit_cost=2)
    message = mfp.expect_error("double_well.in", *SMALL, *absorbing)
    assert "absorb" in message
    assert "grid" in message
    chosen = mfp("double_well.in", *SMALL, *absorbing, "control.method=auto")
    assert "method = grid" in (chosen.directory / "resolved.in").read_text()


@pytest.mark.parametrize("method", ["deep_graphon", "deep_bsde"])
def test_the_sensitivity_of_a_social_optimum_has_the_closed_form(mfp, method):
    """Without noise, the cost a^2/2 + k x(1)^2 from x = 1 is at least k / (1 + 2 k)."""
    problem = format_equations(k="parameter(2)", initial__x=1, diffusion__x=0, terminal_cost="k*x^2")
    settings = (*SMALL, "train.iterations=400", "control.compare=false", f"control.method={method}")
    summary = mfp("double_well.in", *settings, *problem).summary
    assert summary["sensitivity"]["k"] == pytest.approx(1 / 25, rel=0.01)


def test_the_sensitivity_of_a_game_includes_the_shift_of_the_equilibrium(mfp):
    """Each agent plays a = -k m with m = 1 / (1 + k), and pays k m^2 (1 + k / 2). Its derivative is m^3."""
    problem = format_equations(k="parameter(0.5)", initial__x=1, diffusion__x=0, terminal_cost="k*x*mean(x)")
    game = ("control.equilibrium=nash", "control.response_iterations=0", "control.compare=false")
    summary = mfp("double_well.in", *SMALL, "train.iterations=900", *game, *problem).summary
    assert summary["sensitivity"]["k"] == pytest.approx(1 / 1.5**3, rel=0.02)


@pytest.mark.parametrize("method", ["deep_graphon", "deep_bsde", "riccati"])
def test_the_step_error_is_close_to_the_exact_one(mfp, method):
    settings = ("model.steps=10", "control.paths=1", "train.iterations=300", f"control.method={method}")
    summary = mfp("systemic_risk.in", *settings).summary
    exact_error = summary["riccati_discrete_cost"] - summary["riccati_cost"]
    assert math.isclose(summary["step_error"], exact_error, rel_tol=0.5)

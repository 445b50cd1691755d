"""control.method = grid, against closed forms, Riccati, independent solvers and simulated particles."""

import math
import random

import numpy as np
import pytest
from conftest import ROOT

CASES = ROOT / "tests/cases/control"
GRID = ("control.method=grid", "control.verify=false", "control.compare=false")
NASH = "control.equilibrium=nash"


def build_deck(equations, model="states = x\ncontrols = a\nhorizon = 1\nsteps = 10"):
    lines = "\n".join(line.strip() for line in equations.split(";"))
    return f"[run]\ntask = control\n[model]\n{model}\n[equations]\n{lines}\n"


# The Riccati costs of the same Euler steps.
@pytest.mark.parametrize(
    ("deck", "overrides", "expected_cost"),
    [
        ("systemic_risk.in", (), 1.6304962114),
        ("systemic_risk.in", (NASH,), 1.792768144),
        ("core_periphery.in", (), 1.4095536042),
        ("cross_term.in", (NASH,), 0.5714727356),
    ],
)
def test_linear_quadratic_costs(mfp, deck, overrides, expected_cost):
    assert mfp(deck, *GRID, *overrides).summary["cost"] == pytest.approx(expected_cost, rel=1e-4)


@pytest.mark.parametrize(
    ("deck", "expected_cost", "tolerance"),
    [
        (CASES / "capped_rate.in", 0.60727293, 2e-4),
        (CASES / "default_control.in", 0.6973, 2e-3),
        (CASES / "kuramoto_game.in", 2.68306, 1e-3),
        (CASES / "merton.in", math.exp(-0.6), 2e-3),
        (CASES / "savings.in", 7.5706, 2e-3),
        (CASES / "schroedinger_bridge.in", 2.718981, 1e-5),
        ("crowd_density.in", -0.17915, 2e-3),
        ("sis_finite.in", 21.249, 3e-3),
    ],
)
def test_reference_costs(mfp, deck, expected_cost, tolerance):
    assert mfp(deck, *GRID).summary["cost"] == pytest.approx(expected_cost, rel=tolerance)


def test_stationary_problems(mfp):
    assert mfp("huggett.in", *GRID).summary["roots"]["r"] == pytest.approx(0.036097, rel=1e-3)
    assert mfp("ergodic_jumps.in", *GRID).summary["cost"] == pytest.approx(0.296029, rel=5e-4)
    for coupling, expected_order in [(2, 0.729103), (0.8, 0)]:
        summary = mfp("kuramoto_stationary.in", *GRID, f"equations.kappa={coupling}").summary
        assert summary["observables"]["order"] == pytest.approx(expected_order, abs=5e-4)


def test_stationary_social_optimum_equals_riccati(mfp):
    arguments = ("ergodic_jumps.in", "control.equilibrium=social")
    expected_cost = mfp(*arguments, "control.method=riccati").summary["cost"]
    assert mfp(*arguments, *GRID).summary["cost"] == pytest.approx(expected_cost, rel=1e-3)


@pytest.mark.parametrize(("deck", "ranks"), [("systemic_risk.in", 5), ("ergodic_jumps.in", 2)])
def test_rank_count_changes_nothing(mfp, deck, ranks):
    serial, parallel = (mfp(deck, *GRID, "model.steps=10", ranks=count) for count in (1, ranks))
    assert parallel.summary["cost"] == pytest.approx(serial.summary["cost"], rel=1e-7)
    np.testing.assert_allclose(parallel.read("grid/density"), serial.read("grid/density"), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_random_linear_quadratic_models_equal_riccati(mfp, seed):
    a, b, c, d = (round(random.Random(f"{seed}{k}").uniform(0.2, 0.9), 2) for k in range(4))
    deck = build_deck(
        f"initial.x = u + {a}*normal(); drift.x = a - {b}*mean(u*u', x) + {c}*mean(a)/2;"
        f"diffusion.x = {d}*(1 + t); running_cost = a^2 + (x - {a}*mean(x))^2;"
        f"terminal_cost = {c}*(x - u)^2"
    )
    summary = mfp(deck, *GRID, "control.compare=true", f"model.discount={b}", *[NASH][: seed % 2]).summary
    assert summary["cost"] == pytest.approx(summary["riccati_discrete_cost"], rel=1e-4)


@pytest.mark.parametrize(
    "equations",
    [
        "drift.x = a - 1; bounds.x = 0, 2; boundary.x = reflect",
        "drift.x = a - 1; bounds.x = 0, inf; boundary.x = clip",
        "drift.x = a - 1; bounds.x = 0, inf; boundary.x = constrain",
        "drift.x = a + 1 + exit_rate()/4; bounds.x = -inf, 1; boundary.x = reset; reset.x = uniform(-0.5, 0)",
        "drift.x = a; bounds.x = mean(1 - alive)/2 - 0.1, inf; boundary.x = absorb; exit_cost = 1",
        "drift.x = a; rate.x = 1 + a^2; jump.x = if(uniform() < 0.25, 0.6, -0.4); bounds.a = -1, 1",
        "drift.x = a + pair((1 + u*u')*sin(x' - x))",
    ],
)
def test_particles_reproduce_the_cost(mfp, equations):
    deck = build_deck(f"initial.x = uniform(); diffusion.x = 0.5; running_cost = a^2/2 + x^2; {equations}")
    summary = mfp(deck, "control.method=grid", "grid.substeps=1", "control.paths=100000").summary
    assert abs(summary["simulated_cost"] - summary["cost"]) < 4 * summary["simulated_cost_error"] + 1e-3


def test_particles_do_not_average_a_discontinuous_feedback(mfp):
    """From rest at 0, either bound of the acceleration reaches a well, and their mean reaches neither."""
    deck = build_deck(
        "initial.x = 0; initial.y = 0; drift.x = y; drift.y = a; diffusion.y = 0.01; bounds.a = -1, 1;"
        "running_cost = 0.01*a^2; terminal_cost = 1 - x^2",
        "states = x, y\ncontrols = a\nhorizon = 1\nsteps = 5",
    )
    summary = mfp(deck, "control.method=grid", "control.paths=20000").summary
    # The first four steps of a = 1 end at x = 0.4.
    assert summary["simulated_cost"] == pytest.approx(1 - 0.4**2 + 0.008, abs=0.01)


def test_distant_well_is_found(mfp):
    deck = build_deck(
        "initial.x = 0; drift.x = a; diffusion.x = 0.02; running_cost = a^2/2;"
        "terminal_cost = 10 - exp(-2*x^2) - 10*exp(-8*(x - 3)^2)"
    )
    end = np.linspace(2.5, 3.5, 10001)
    noiseless_cost = np.min(end**2 / 2 + 10 - 10 * np.exp(-8 * (end - 3) ** 2))
    assert mfp(deck, *GRID).summary["cost"] == pytest.approx(noiseless_cost, rel=2e-3)


def test_root_clears_every_step(mfp):
    deck = build_deck(
        "p = root(mean(a) - 0.5 - t, -5, 5); initial.x = normal(); drift.x = a; diffusion.x = 0.3;"
        "running_cost = a^2/2 + p*a"
    )
    prices = mfp(deck, NASH).read("grid/roots/p")
    np.testing.assert_allclose(prices[:10], -0.5 - np.arange(10) / 10, atol=2e-3)


def test_epidemic_game_results_and_sensitivity(mfp):
    run = mfp("epidemic_game.in", *GRID)
    assert run.summary["cost"] == pytest.approx(8.25069, rel=2e-4)
    assert run.summary["observables"]["susceptible"] == pytest.approx(0.109176, rel=1e-3)
    assert run.summary["exploitability"] < 1e-6
    assert list(run.read("grid/modes")) == [b"s=S", b"s=I", b"s=R"]
    probabilities, weights = run.read("grid/probabilities"), run.read("grid/weights")
    np.testing.assert_allclose(probabilities.sum(axis=2), 1)
    assert weights @ (probabilities * run.read("grid/value"))[0].sum(axis=1) == pytest.approx(
        run.summary["cost"]
    )
    low, high = (
        mfp("epidemic_game.in", *GRID, f"equations.transmission={k}").summary["cost"] for k in (0.77, 0.83)
    )
    assert run.summary["sensitivity"]["transmission"] == pytest.approx((high - low) / 0.06, rel=0.01)


def test_a_game_on_which_fictitious_play_cycles_reaches_an_equilibrium(mfp):
    """The stored feedback of the homogeneous SIS game, against a Bellman recursion over its two states."""
    run = mfp("sis_finite.in", *GRID, "graphons.G=0.5")
    infected, forces, cost = 0.5, [], 0
    for precaution in run.read("grid/controls/a")[:-1, 0, 0]:
        forces.append(0.4 * infected)
        cost += 2 * infected + 0.5 * precaution * (1 - infected)
        infected = 0.8 * infected + (1 - precaution) * (1 - infected) * forces[-1]
    susceptible_value = infected_value = 0
    for force in reversed(forces):
        susceptible_value, infected_value = (
            susceptible_value + min(force * (infected_value - susceptible_value), 0.5),
            2 + 0.8 * infected_value + 0.2 * susceptible_value,
        )
    assert run.summary["cost"] == pytest.approx(cost, rel=1e-5)
    assert 0 <= cost - (susceptible_value + infected_value) / 2 < 1e-3


def test_stored_density_and_feedback(mfp):
    run = mfp(
        build_deck(
            "initial.x = normal(); drift.x = a; diffusion.x = 1; running_cost = a^2; terminal_cost = x^2"
        ),
        *GRID,
    )
    nodes, times = run.read("grid/nodes_0"), run.read("grid/time")
    np.testing.assert_allclose(np.trapezoid(run.read("grid/density"), nodes), 1, atol=1e-5)
    inside = np.abs(nodes) < 2
    expected_controls = -nodes[inside] / (2 - times[:-1, None])
    np.testing.assert_allclose(
        run.read("grid/controls/a")[:-1, 0, 0][:, inside], expected_controls, atol=1e-4
    )


@pytest.mark.parametrize(
    ("deck", "overrides", "expected_message"),
    [
        ("hjb100.in", (), "at most 2 continuous states"),
        ("systemic_risk.in", ("equations.diffusion.x.common=0.1",), "common noise"),
        ("sis_finite.in", ("grid.iterations=40",), "did not converge"),
        ("sis_finite.in", ("model.steps=5",), "model.steps"),
        ("huggett.in", ("equations.r=root(mean(x), 0.01, 0.02)",), "no root()"),
        ("huggett.in", ("control.equilibrium=social",), "nash"),
        ("double_well.in", ("equations.running_cost=a^2 + pair(exp(-u*(x - x')^2))",), "sum of products"),
    ],
)
def test_failures_name_their_cause(mfp, deck, overrides, expected_message):
    assert expected_message in mfp.expect_error(deck, *GRID, *overrides)

"""Finite states, jumps, boundaries, densities, stationary laws and roots, against closed forms."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.stats import norm


def build_deck(equations, model="", observables=""):
    """Lines are separated by semicolons."""
    text = f"[run];task = simulate;[model];{model};[equations];{equations};[observables];{observables};"
    return "\n".join(line.strip() for line in text.split(";"))


def simulate(mfp, equations, model, observables, *arguments):
    return mfp(build_deck(equations, model, observables), *arguments).summary["observables"]


def test_finite_states_follow_the_transition_matrix(mfp):
    equations = "initial.s = [0.2, 0.8, 0]; rate.s.A.B = 1; rate.s.A.C = 3; rate.s.B.A = 2; rate.s.C.B = 0.5"
    result = mfp(
        build_deck(equations, "states = s{A, B, C}; steps = 5; particles = 100000"), "record.label_bins=1"
    )
    generator = np.array([[-4, 1, 3], [2, -2, 0], [0, 0.5, -0.5]])
    expected = [[0.2, 0.8, 0] @ np.linalg.matrix_power(np.eye(3) + generator / 5, k) for k in range(6)]
    np.testing.assert_allclose(result.read("by_label/probabilities/s")[:, 0], expected, atol=0.006)
    assert result.read("by_label/levels/s").tolist() == [b"A", b"B", b"C"]


def test_epidemic_on_a_graphon_follows_its_ode(mfp):
    u = (np.arange(200) + 0.5) / 200
    contacts = 1.2 * (1 - np.maximum(u[:, None], u)) / 200

    def compute_drift(_, state):
        susceptible, infected = state.reshape(2, -1)
        infections = susceptible * (contacts @ infected)
        return np.concatenate([-infections, infections - 0.1 * infected])

    susceptible, infected = (
        solve_ivp(compute_drift, (0, 40), np.repeat([0.98, 0.02], 200)).y[:, -1].reshape(2, -1)
    )
    recovered = mfp("sir_epidemic.in", "model.particles=20000").read("by_label/probabilities/s")[-1, :, 2]
    np.testing.assert_allclose(recovered, (1 - susceptible - infected).reshape(20, -1).mean(1), atol=0.05)


def test_states_share_level_names_and_drive_a_continuous_state(mfp):
    equations = (
        "initial.x = 0; initial.a = high; initial.b = if(u < 0.25, low, mid); rate.a.high.low = 1;"
        "drift.x = (a == high) + 10*(b == high) + 100*(b == mid)"
    )
    model = "states = a{low, high}, x, b{low, mid, high}; particles = 40000"
    assert simulate(mfp, equations, model, "end = x")["end"] == pytest.approx(75 + 1 - 0.99**100, abs=0.01)


def test_jumps_have_the_moments_of_a_compound_poisson_process_at_any_step(mfp):
    equations = "initial.x = 0; rate.x = 3; jump.x = normal(1, 0.5); initial.y = 1; rate.y = 2; jump.y = -y/2"
    observables = "first = x; variance = (x - mean(x))^2; product = y"
    values = simulate(mfp, equations, "states = x, y; steps = 10; particles = 200000", observables)
    assert values == pytest.approx({"first": 3, "variance": 3.75, "product": np.exp(-1)}, rel=0.012)


@pytest.mark.parametrize("scheme", ["euler", "weak2", "split"])
def test_absorption_sees_crossings_between_steps(mfp, scheme):
    equations = (
        "initial.x = 0.5; drift.x = 0.3; diffusion.x = 1; bounds.x = 0, inf; boundary.x = absorb;"
        "exit_cost = 2 + x; terminal_cost = 1"
    )
    model = f"steps = 2; particles = 50000; scheme = {scheme}"
    summary = mfp(build_deck(equations, model, "survival = alive; resting = (1 - alive)*abs(x)")).summary
    survival = norm.cdf(0.8) - np.exp(-0.3) * norm.cdf(-0.2)
    assert summary["observables"] == {"survival": pytest.approx(survival, abs=0.007), "resting": 0}
    assert summary["cost"] == pytest.approx(2 - summary["observables"]["survival"])


def test_reflection_is_exact_in_one_step(mfp):
    equations = "initial.x = 0.7; drift.x = 0; diffusion.x = 1; bounds.x = -inf, 1; boundary.x = reflect"
    distance = simulate(mfp, equations, "steps = 1; particles = 200000", "d = 1 - x")["d"]
    assert distance == pytest.approx(2 * norm.pdf(0.3) + 0.3 * (2 * norm.cdf(0.3) - 1), abs=0.004)


def test_each_bound_has_its_own_kind_and_costs_stop_at_absorption(mfp):
    """The mean time to absorption at 0, with reflection at 1, is x (2 - x)."""
    equations = "initial.x = 0.5; drift.x = 0; diffusion.x = 1; bounds.x = 0, 1; boundary.x = absorb, reflect"
    summary = mfp(
        build_deck(f"{equations}; running_cost = 1", "horizon = 8; steps = 400; particles = 30000")
    ).summary
    assert summary["cost"] == pytest.approx(0.75 + 0.02 / 2, abs=0.015)


def test_periodic_state_stays_on_its_circle(mfp):
    equations = "initial.x = 7; drift.x = 4; diffusion.x = 1; bounds.x = -pi, pi; boundary.x = periodic"
    values = simulate(mfp, equations, "particles = 20000", "outside = abs(x) > pi; sine = sin(x)")
    assert values == {"outside": 0, "sine": pytest.approx(np.sin(11) * np.exp(-0.5), abs=0.01)}


def test_constraint_limits_the_control_and_the_discount_applies(mfp):
    equations = "initial.x = 1; drift.x = 0.5 - c; policy.c = 2.5; bounds.x = 0, inf; boundary.x = constrain"
    model = "controls = c; steps = 10; particles = 2; discount = 0.3"
    result = mfp(build_deck(f"{equations}; running_cost = c; terminal_cost = 1", model, "spending = c"))
    spending = np.array([2.5] * 5 + [0.5] * 6)
    np.testing.assert_allclose(result.read("observables/spending"), spending)
    assert result.summary["cost"] == pytest.approx(
        0.1 * spending[:10] @ np.exp(-0.03 * np.arange(10)) + np.exp(-0.3)
    )
    assert "clipped_share" not in result.summary


def test_contagion_matches_the_fokker_planck_solution(mfp):
    assert mfp("contagion.in").summary["observables"]["loss"] == pytest.approx(0.401627, rel=0.01)


def test_integrate_and_fire_matches_siegerts_formula(mfp):
    result = mfp("integrate_and_fire.in")
    assert result.read("observables/rate")[501:].mean() == pytest.approx(0.134775, rel=0.02)


UNIFORM = "uniform(); bounds.x = 0, 1; boundary.x = "


@pytest.mark.parametrize(
    ("initial", "formula", "expected", "tolerance"),
    [
        ("normal(5, 3)", "density(x)", 1 / (6 * np.sqrt(np.pi)), 0.015),
        (UNIFORM + "periodic", "abs(density(x) - 1) + 1", 1, 0.03),
        (UNIFORM + "reflect", "abs(density(x) - 1) + 1", 1, 0.03),
        (
            "normal(0.99, 0.1); bounds.x = 0, 1; boundary.x = periodic",
            "density(x)",
            5 / np.sqrt(np.pi),
            0.015,
        ),
        ("normal()", "density(3*u*v^2, x)", 1 / (4 * np.sqrt(np.pi)), 0.015),
        ("normal()", "density(x, y)", 1 / (8 * np.pi * (1 + 0.35**2 / 2)), 0.02),  # with the kernel
    ],
)
def test_density_matches_the_law(mfp, initial, formula, expected, tolerance):
    equations = f"initial.x = {initial}; drift.x = 0; initial.y = normal(0, 2); drift.y = 0"
    value = simulate(mfp, equations, "states = x, y; steps = 1; particles = 20000", f"m = {formula}")["m"]
    assert value == pytest.approx(expected, rel=tolerance)


def test_stationary_law_does_not_depend_on_the_time_scale(mfp):
    for rate in (0.05, 400):
        equations = (
            f"k = {rate}; initial.x = 10; drift.x = k*(1 - x); diffusion.x = sqrt(2*k); running_cost = x^2"
        )
        summary = mfp(
            build_deck(equations, "horizon = inf; discount = 3; particles = 2000", "center = x")
        ).summary
        assert (summary["cost"], summary["observables"]["center"]) == pytest.approx((2, 1), rel=0.04)


def test_root_clears_a_stationary_condition(mfp):
    summary = mfp("storage.in", "model.particles=2000").summary
    assert summary["roots"]["r"] == pytest.approx(0.5, rel=0.02)
    assert summary["observables"] == pytest.approx({"level": 2, "variance": 1}, rel=0.04)


def test_root_clears_at_every_step_or_at_the_horizon(mfp):
    equations = "initial.x = 2*u; drift.x = 1; policy.c = x/p^2; p = root(mean(c) - 4, 0.1, 10)"
    result = mfp(build_deck(equations, "controls = c; steps = 4; particles = 10", "price = p"))
    np.testing.assert_allclose(result.read("observables/price"), np.sqrt(1 + np.arange(5) / 4) / 2)
    equations = "initial.x = u; drift.x = r^3; r = root(mean(x) - 8.5, 0, 5)"
    assert simulate(mfp, equations, "particles = 10", "price = r")["price"] == pytest.approx(2, rel=1e-5)


ALL_TERMS = build_deck(
    "initial.s = [0.3, 0.7]; rate.s.on.off = 1 + mean(u*v, s == on); rate.s.off.on = density(x);"
    "initial.x = uniform(); drift.x = p*(s == on) - exit_rate()/9; diffusion.x = 0.5;"
    "rate.x = 2; jump.x = normal(0, 0.2);"
    "bounds.x = -0.2*mean(alive), 1.2; boundary.x = absorb, reset; reset.x = uniform();"
    "p = root(mean(p*exp(x)) - 1, 0, 5); running_cost = x^2; exit_cost = 1",
    "states = x, s{off, on}; steps = 6; particles = 301; discount = 0.1",
    "price = p; exits = exit_rate(); position = x",
)


@pytest.mark.parametrize(
    ("deck", "arguments", "stop_count"),
    [
        (ALL_TERMS, [], 3),
        ("storage.in", ["model.particles=50", "equations.r=root(mean(x) - 2, 0.499, 0.8)"], 2),
    ],
    ids=["every step", "stationary search"],
)
def test_results_do_not_depend_on_ranks_or_checkpoints(mfp, deck, arguments, stop_count):
    expected = mfp(deck, *arguments).summary
    for _ in range(stop_count):
        assert mfp(deck, *arguments, "run.wall_limit=0", output="parts").summary["status"] == "stopped"
    resumed = mfp(deck, *arguments, output="parts", ranks=3).summary
    for key in {"observables", "cost", "step_error", "roots"} & expected.keys():
        assert resumed[key] == pytest.approx(expected[key], rel=1e-8)


FINITE = "states = s{A, B}"
BROWNIAN = "initial.x = 0; drift.x = 0; diffusion.x = 1;"


@pytest.mark.parametrize(
    ("equations", "model", "message"),
    [
        ("initial.s = A; rate.s.A.B = 150", FINITE, "sum to more than 1; raise model.steps"),
        ("initial.s = A; rate.s.A.B = u - 0.5", FINITE, "a rate of s is negative"),
        ("initial.s = A; rate.s.A.C = 1", FINITE, "expected rate.s.FROM.TO"),
        ("initial.s = [0.5, 0.6]", FINITE, "their sum is 1.1"),
        ("initial.s = [u, 0.5]", FINITE, "probabilities that sum to 1"),
        ("initial.s = A; drift.s = 1", FINITE, "takes only initial.s"),
        ("initial.s = A; initial.r = C; rate.s.A.B = s == C", FINITE + ", r{C, D}", "'C' is not a level"),
        ("initial.s = A", "states = s{A, B", "two or more levels in braces"),
        (BROWNIAN + "rate.x = 1", "", "lacks jump.x"),
        (BROWNIAN + "jump.x = 1", "", "needs rate.x"),
        (BROWNIAN + "rate.x = 200; jump.x = 1", "", "raise model.steps"),
        (BROWNIAN + "boundary.x = reflect", "", "no finite bound"),
        (BROWNIAN + "bounds.x = 0, inf; boundary.x = periodic", "", "two different finite constants"),
        (BROWNIAN + "bounds.x = -1, 1; boundary.x = bounce", "", "expected periodic, or one of"),
        (BROWNIAN + "bounds.x = -1, 1; boundary.x = reset", "", "lacks reset.x"),
        (BROWNIAN + "bounds.x = x, 1", "", "a state outside mean()"),
        (BROWNIAN + "running_cost = exit_rate()", "", "needs a state with boundary"),
        (BROWNIAN + "running_cost = r; r = root(r + 5, 0, 1)", "", "root() in r has no solution"),
        (BROWNIAN + "running_cost = r; r = root(mean(x) + 5, 0, 1)", "", "root() in r has no solution"),
        (BROWNIAN + "running_cost = t", "horizon = inf", "no formula may depend on t"),
        (BROWNIAN, "horizon = inf; particles = 200", "no stationary law"),
        ("initial.x = 1; drift.x = -250*x", "", "raise model.steps"),
        ("initial.x = 1; drift.x = -683*mean(x)", "", "raise model.steps"),
        ("initial.x = 1; initial.y = 0; drift.x = y; drift.y = -900*x", "states = x, y", "raise model.steps"),
        (BROWNIAN + "running_cost = log(x) > -1", "", "running_cost compares a value that is not a number"),
    ],
    ids=lambda text: text[-24:],
)
def test_errors_name_their_cause(mfp, equations, model, message):
    assert message in mfp.expect_error(build_deck(equations, model))


def test_undefined_observables_fail_unless_guarded(mfp):
    for formula in ("log(x)", "log(x) > -1", "max(log(x), -5)"):
        assert "observables.y" in mfp.expect_error(build_deck(BROWNIAN, "particles = 100", f"y = {formula}"))
    guarded = (
        "a = x > 0 && log(x) > -1; b = if(x > 0, log(x) > -1, 0); c = (x > 0)*(log(x) > -1); d = x > exp(-1)"
    )
    assert len(set(simulate(mfp, BROWNIAN, "particles = 100", guarded).values())) == 1


def test_switches_on_steps_do_not_move_with_rounding(mfp):
    for formula, expected in [("mod(t, 0.2) < 0.1", 0.5), ("t > 0.1 + 0.2", 0.6), ("t >= 3*0.1", 0.7)]:
        end = simulate(mfp, f"initial.x = 0; drift.x = {formula}", "steps = 10; particles = 4", "end = x")[
            "end"
        ]
        assert end == pytest.approx(expected)


def test_taming_does_not_depend_on_units(mfp):
    ends = [
        simulate(
            mfp, f"initial.x = 30*{unit}; drift.x = -x*(x/{unit})^2", "scheme = tamed", f"end = x/{unit}"
        )["end"]
        for unit in (1e-3, 1e4)
    ]
    assert ends[0] == pytest.approx(ends[1], rel=1e-10)
    assert ends[0] == pytest.approx(np.sqrt(0.5), rel=0.05)
    assert simulate(mfp, "initial.x = 100; drift.x = -x", "scheme = tamed", "end = x")[
        "end"
    ] == pytest.approx(100 * 0.99**100)


def test_step_error_estimates_the_bias(mfp):
    equations = (
        "initial.x = 2; drift.x = -x; diffusion.x = 0.5; running_cost = x; initial.s = A; rate.s.A.B = 2"
    )
    deck = build_deck(
        equations, "states = x, s{A, B}; steps = 10; particles = 500000", "end = x; waiting = s == A"
    )
    summary = mfp(deck).summary
    assert summary["step_error"] == pytest.approx(2 * (np.exp(-1) - 0.9**10), rel=0.1)
    assert summary["observable_step_error"]["end"] == pytest.approx(2 * (0.9**10 - np.exp(-1)), rel=0.1)
    assert summary["observable_step_error"]["waiting"] == pytest.approx(0.8**10 - np.exp(-2), abs=0.012)

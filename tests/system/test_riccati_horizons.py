"""The Riccati method with discounts, jumps, infinite horizons, poles and parameters, against closed forms."""

import numpy as np
import pytest

RICCATI = ("control.method=riccati", "control.paths=1")
NASH = "control.equilibrium=nash"

OVERSHOOT = """
[run]
task = control
[model]
states = x
controls = a
horizon = 1
steps = 100
[equations]
initial.x = 1
drift.x = a
diffusion.x = 0.3
running_cost = a^2/2 + 2*(x - 3*mean(x))^2
[observables]
centre = x
[control]
equilibrium = nash
"""


def compute_overshoot_cost(horizon):
    """The mean is cos(w (T - t)) / cos(w T) with w^2 = 8, and the fluctuation has K = tanh(2 (T - t))."""
    w = np.sqrt(8)
    mean_cost = (6 * horizon + np.sin(2 * w * horizon) / w) / np.cos(w * horizon) ** 2
    return mean_cost + 0.09 * np.log(np.cosh(2 * horizon)) / 2


@pytest.mark.parametrize("horizon", [0.4, 1, 2.2], ids=["no pole", "one pole", "two poles"])
def test_a_game_has_an_equilibrium_beyond_a_pole(mfp, horizon):
    summary = mfp(OVERSHOOT, *RICCATI, f"model.horizon={horizon}", "model.steps=400").summary
    assert summary["riccati_cost"] == pytest.approx(compute_overshoot_cost(horizon), rel=1e-6)
    assert summary["cost"] == pytest.approx(summary["riccati_discrete_cost"], rel=5e-3)
    assert summary["observables"]["centre"] == pytest.approx(1 / np.cos(np.sqrt(8) * horizon), rel=1e-2)


def test_a_double_pole_is_detected(mfp):
    """Two copies of the game have their poles at the same time, where no determinant changes its sign."""
    copies = (
        "model.states=x[2]",
        "model.controls=a[2]",
        "equations.running_cost=sum(a^2/2 + 2*(x - 3*mean(x))^2)",
        "observables.centre=",
    )
    summary = mfp(OVERSHOOT, *RICCATI, *copies).summary
    assert summary["riccati_cost"] == pytest.approx(2 * compute_overshoot_cost(1), rel=1e-6)
    assert summary["cost"] == pytest.approx(summary["riccati_discrete_cost"], rel=5e-3)


@pytest.mark.parametrize(
    "change", [f"model.horizon={np.pi / 2 / np.sqrt(8):.17g}", "equations.diffusion.x.common=0.1"]
)
def test_a_pole_at_the_horizon_or_with_common_noise_excludes_an_equilibrium(mfp, change):
    assert "no equilibrium" in mfp.expect_error(OVERSHOOT, *RICCATI, change)


@pytest.mark.parametrize("equilibrium", ["social", "nash"])
def test_a_discount_equals_its_factor_in_the_costs(mfp, equilibrium):
    """The explicit factor makes the model time-dependent, so the two runs use different integrators."""
    options = (*RICCATI, f"control.equilibrium={equilibrium}")
    discounted = mfp("systemic_risk.in", *options, "model.discount=0.7").summary
    costs = ("equations.running_cost=exp(-0.7*t)*(2*z^2 + a^2)", "equations.terminal_cost=exp(-0.7)*2*z^2")
    explicit = mfp("systemic_risk.in", *options, *costs).summary
    for key in ("riccati_cost", "riccati_discrete_cost"):
        assert discounted[key] == pytest.approx(explicit[key], rel=1e-8)


@pytest.mark.parametrize(
    ("size", "mean", "mean_square"),
    [
        ("normal(-0.2, 0.3)", "-0.2", "0.13"),
        ("(u + t)*exp(normal()/2)", "(u + t)*exp(1/8)", "(u + t)^2*exp(1/2)"),
    ],
)
def test_jumps_enter_by_their_first_two_moments(mfp, size, mean, mean_square):
    options = (*RICCATI, NASH, "model.steps=5")
    jumps = ("equations.drift.x=a - z", "equations.diffusion.x=0.5", "equations.rate.x=1 + u")
    diffusion = (
        f"equations.drift.x=a - z + (1 + u)*{mean}",
        f"equations.diffusion.x=sqrt(0.25 + (1 + u)*{mean_square})",
    )
    actual = mfp("systemic_risk.in", *options, *jumps, f"equations.jump.x={size}").summary
    expected = mfp("systemic_risk.in", *options, *diffusion).summary
    for key in ("riccati_cost", "riccati_discrete_cost"):
        assert actual[key] == pytest.approx(expected[key], rel=1e-8)


ERGODIC = """
[run]
task = control
[model]
states = x
controls = a
horizon = inf
[graphons]
G = exp(-u*v)
[equations]
initial.x = 0
drift.x = a - x/2 + u
diffusion.x = 0.5
rate.x = 2
jump.x = normal(-0.2, 0.3)
running_cost = a^2/2 + (x - mean(G, x))^2
"""


def compute_stationary_cost(discount, is_game, strength=1):
    """The value is p x^2 + s(u) x; the means m and the slopes s solve a linear system on Gauss points."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    u, w = (nodes + 1) / 2, weights / 2
    difference, push = np.eye(24) - strength * np.exp(-np.outer(u, u)) * w, u - 0.4
    p = (np.sqrt((1 + discount) ** 2 + 8) - 1 - discount) / 4
    gradient = 2 * (difference if is_game else difference @ difference)
    m = np.linalg.solve((discount + 0.5) / 2 * np.eye(24) + gradient, (discount + 0.5) * push)
    variance = (0.25 + 2 * 0.13) / (1 + 4 * p)
    return w @ ((m / 2 - push) ** 2 / 2 + (difference @ m) ** 2) + (2 * p**2 + 1) * variance


@pytest.mark.parametrize("is_game", [False, True])
@pytest.mark.parametrize("discount", [0, 0.5])
def test_stationary_costs_match_the_closed_form(mfp, discount, is_game):
    summary = mfp(ERGODIC, *RICCATI, f"model.discount={discount}", *[NASH] * is_game).summary
    assert summary["cost"] == pytest.approx(compute_stationary_cost(discount, is_game), rel=1e-7)


def test_stationary_observables_are_simulated_under_the_feedback(mfp):
    """The exact mean is 0.058125, and the mean running cost is the reported cost."""
    observables = ("observables.centre=x", "observables.running=a^2/2 + (x - mean(G, x))^2")
    summary = mfp(ERGODIC, NASH, *observables).summary
    assert summary["observables"]["centre"] == pytest.approx(0.058125, abs=0.01)
    assert summary["observables"]["running"] == pytest.approx(summary["cost"], rel=0.03)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stationary_game_whose_riccati_solution_oscillates_is_solved(mfp, ranks):
    blocks = "equations.initial.x=floor(11*u)"  # enough labels to distribute
    result = mfp(ERGODIC, *RICCATI, NASH, "graphons.G=3*exp(-u*v)", *[blocks] * (ranks - 1), ranks=ranks)
    assert result.summary["cost"] == pytest.approx(compute_stationary_cost(0, True, strength=3), rel=1e-7)


def test_stationary_common_and_multiplicative_noise_have_the_closed_form(mfp):
    """With the cost a^2 + x^2 and the noise 0.5 x dW + 0.3 dB, K^2 = 1 + K / 4, and the cost is 0.09 K."""
    model = (
        "equations.drift.x=a",
        "equations.diffusion.x=0.5*x",
        "equations.diffusion.x.common=0.3",
        "equations.rate.x=",
        "equations.jump.x=",
        "equations.running_cost=a^2 + x^2 + 0*mean(G, x)",
    )
    assert mfp(ERGODIC, *RICCATI, *model).summary["cost"] == pytest.approx(
        0.09 * (1 + np.sqrt(65)) / 8, rel=1e-7
    )


def test_a_discounted_optimum_without_a_stationary_law_is_an_error(mfp):
    model = ("model.discount=5", "equations.drift.x=a + x", "equations.running_cost=a^2 + x^2 + mean(G, x)")
    assert "no stationary law" in mfp.expect_error(ERGODIC, *RICCATI, *model)


def test_sensitivities_match_the_closed_form(mfp):
    """The parameter at a bound needs a one-sided difference."""
    model = ("equations.k=parameter(1, 1, 2)", "graphons.G=k*exp(-u*v)")
    actual = mfp(ERGODIC, *RICCATI, NASH, *model).summary["sensitivity"]["k"]
    expected = (
        compute_stationary_cost(0, True, 1 + 1e-6) - compute_stationary_cost(0, True, 1 - 1e-6)
    ) / 2e-6
    assert actual == pytest.approx(expected, rel=1e-4)

    # The cost is sigma^2 times a constant, plus a term without sigma.
    def solve(sigma):
        return mfp("systemic_risk.in", *RICCATI, f"equations.s0={sigma}", "equations.diffusion.x=s0").summary

    noisy, noiseless = solve("parameter(0.5)"), solve("0")
    noise_cost = noisy["riccati_discrete_cost"] - noiseless["riccati_discrete_cost"]
    assert noisy["sensitivity"]["s0"] == pytest.approx(2 * noise_cost / 0.5, rel=1e-7)


PLANAR = """
[run]
task = control
[model]
states = x, y
controls = {controls}
steps = 20
particles = 80
discount = {discount}
[graphons]
G = network("edges.csv", normalize)
[equations]
n = floor(40*u)/40
initial.x = 1 - n + normal()
initial.y = n*uniform()
diffusion.x = 0.3 + n
diffusion.y = 0.2
drift.x = a + {}*b + {}*y - (1 + n)*x + {}*mean(G, y) + {}
drift.y = b - y + {}*mean(G, x) + {actuation}*mean(G, a)
running_cost = (x - mean(G, x))^2 + (y + {})^2 + a^2 + (2 - n)*b^2 + {}*x*mean(G, y) + {cross} + mean(G, y^2)
terminal_cost = x^2 + {}*x*mean(G, y) + y^2 + {}*y
"""


def create_random_model(mfp, seed):
    """Two states on a sparse network of 40 nodes. The seed's bits select the structure."""
    generator = np.random.default_rng(seed)
    edges = [f"{k},{(k + offset) % 40}\n" for k in range(40) for offset in generator.choice(39, 2, False) + 1]
    (mfp.working_directory / "edges.csv").write_text("".join(edges))
    has_cross_terms = bool(seed & 2)
    deck = PLANAR.format(
        *(f"({value:.3f})" for value in generator.uniform(-0.5, 0.5, 9)),
        controls="a" if seed & 4 else "a, b",
        discount=0.3 * (seed % 3),
        actuation=0.2 * has_cross_terms,
        cross="0.3*a*x + 0.2*a*mean(G, a) + a" if has_cross_terms else "0",
    )
    return deck + "b = 0\n" * bool(seed & 4), (*RICCATI, "control.riccati_times=3", *[NASH] * (seed & 1))


@pytest.mark.parametrize("seed", [0, 3, 6])
def test_the_series_agrees_with_the_integrator(mfp, seed):
    """A negligible term in t makes the coefficients time-dependent, which selects the general equations."""
    deck, options = create_random_model(mfp, seed)
    series = mfp(deck, *options)
    integrated = mfp(deck, *options, "equations.diffusion.y=0.2 + 1e-30*t")
    for key in ("riccati_cost", "riccati_discrete_cost"):
        assert series.summary[key] == pytest.approx(integrated.summary[key], rel=1e-7)
    for name in ("K", "Kbar", "Lambda", "gains/Sbar", "gains/Gamma"):
        assert series.read(f"riccati/{name}") == pytest.approx(integrated.read(f"riccati/{name}"), abs=1e-5)

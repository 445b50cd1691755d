"""control.method = riccati and given, against reference values, closed forms and brute force."""

import numpy as np
import pytest

RICCATI = ("control.method=riccati", "control.paths=32768")

# Social and Nash, in continuous time and in 50 Euler steps, by SciPy's DOP853 on Gauss-Legendre panels.
REFERENCE = {
    "homogeneous": (0.8731245544, 0.8731245544, 0.8858881214, 0.8858881214),
    "systemic_risk": (1.6110576221, 1.7733467564, 1.6304962114, 1.792768144),
    "cross_term": (0.5734818731, 0.5753390546, 0.569659879, 0.5714727356),
    "core_periphery": (1.3853802643, 1.6464893056, 1.4095536042, 1.6690720356),
    "planar": (1.0125416738, 1.0233295238, 1.0318518383, 1.0428111305),
}


def assert_simulates(summary, exact):
    assert abs(summary["cost"] - exact) < 4 * summary["cost_error"]


@pytest.mark.parametrize("nash", [False, True])
@pytest.mark.parametrize("name", REFERENCE)
def test_costs_match_the_reference(mfp, name, nash):
    equilibrium = "control.equilibrium=" + ("nash" if nash else "social")
    summary = mfp(f"{name}.in", "control.method=riccati", "control.paths=200000", equilibrium).summary
    continuous, discrete = REFERENCE[name][nash::2]
    assert summary["riccati_cost"] == pytest.approx(continuous, abs=1e-9)
    assert summary["riccati_discrete_cost"] == pytest.approx(discrete, abs=1e-9)
    assert_simulates(summary, discrete)


@pytest.mark.usefixtures("public_data")
def test_a_measured_network_matches_the_reference(mfp):
    summary = mfp("airports.in", *RICCATI).summary
    assert summary["riccati_cost"] == pytest.approx(0.8827990366, abs=1e-8)
    assert summary["riccati_discrete_cost"] == pytest.approx(0.901822495, abs=1e-9)
    assert_simulates(summary, 0.901822495)


FAR = """
[run]
task = control
[model]
states = x
controls = a
horizon = 1
[equations]
initial.x = centre + normal()
drift.x = a
diffusion.x = 0.5
running_cost = a^2 + (x - centre)^2
terminal_cost = (x - centre)^2
"""


@pytest.mark.parametrize("centre", ["1e3", "1e8"])
def test_the_cost_is_independent_of_the_origin(mfp, centre):
    """K = 1 throughout, so the cost is 1 + 0.25 wherever the centre lies."""
    summary = mfp(FAR, *RICCATI, f"equations.centre={centre}").summary
    assert summary["riccati_cost"] == pytest.approx(1.25, abs=1e-6)
    assert_simulates(summary, summary["riccati_discrete_cost"])


@pytest.mark.parametrize("equilibrium", ["social", "nash"])
@pytest.mark.parametrize("noise", ["0.5", "0.5+0.1*z"], ids=["additive", "multiplicative"])
def test_a_translation_invariant_cost_ignores_an_offset_of_1e9(mfp, equilibrium, noise):
    options = (*RICCATI, f"control.equilibrium={equilibrium}", f"equations.diffusion.x={noise}")
    near, far = (
        mfp("homogeneous.in", *options, f"equations.initial.x={offset}+u+normal()").summary
        for offset in ("0", "1e9")
    )
    for key in ("riccati_cost", "riccati_discrete_cost", "cost"):
        assert far[key] == pytest.approx(near[key], rel=1e-5)


def test_stored_solution_has_the_closed_form(mfp):
    """With G = 1,  K' = K^2 + 1.2 K - 2,  and the mean is left alone: Kbar = -K."""
    result = mfp("homogeneous.in", *RICCATI)
    low, high = sorted(np.roots([1, 1.2, -2]))
    ratio = (2 - high) / (2 - low) * np.exp((high - low) * (result.read("riccati/time") - 1))
    exact = (high - low * ratio) / (1 - ratio)
    assert np.abs(result.read("riccati/K")[..., 0, 0] - exact[:, None]).max() < 1e-8
    assert np.abs(result.read("riccati/Kbar")[:, :, 0, :, 0] + exact[:, None, None]).max() < 1e-8
    assert np.abs(result.read("riccati/Lambda")).max() < 1e-12
    last_gain = -2 * (1 - 0.6 / 50) / (1 + 2 / 50)
    assert result.read("riccati/gains/S")[-1] == pytest.approx(last_gain, abs=1e-12)


def test_controlled_noise_has_the_closed_form(mfp):
    summary = mfp("mean_variance.in", *RICCATI).summary
    assert summary["riccati_cost"] == pytest.approx(-1 - np.expm1(0.25) / 4, abs=1e-9)


# Every kind of term, in formulas that Python reads too. `n` is the node's number.
GENERAL = {
    "drift.x": "{} + {}*t + ({} + n/4)*x + {}*mean(G, x) + (1 + {}*t)*a + {}*mean(G, a)",
    "diffusion.x": "{} + {}*x + {}*a + {}*mean(G, x)",
    "diffusion.x.common": "{} + {}*n",
    "running_cost": "(x + {} - mean(G, x))*(x - mean(G, x)) + (2 + n)*a*a + {}*a*x + {}*a*mean(G, a) + {}*a",
    "terminal_cost": "2*x*x + {}*x*mean(G, (1 + n)*x) + {}*mean(G, mean(G, x))*x + {}*x",
}
GENERAL_DECK = """
[run]
task = control
[model]
states = x
controls = a
horizon = 0.6
steps = 3
[graphons]
G = network("network.mtx", normalize)
[equations]
n = floor(3*u)
initial.x = 1 - n
"""


class Tree:
    """The model on a tree of increments +-sqrt(h), which have the two moments that its cost depends on.
    Arrays are [trial][node][individual increments, one axis a step][common increments, the same]."""

    steps, h = 3, 0.2

    def __init__(self, formulas, matrix):
        self.formulas, self.matrix = formulas, matrix
        self.shapes = [(3, *2 * ([2] * k + [1] * (self.steps - k))) for k in range(self.steps)]
        self.cuts = np.cumsum([np.prod(shape) for shape in self.shapes])

    def compute_cost(self, controls, frozen=None):
        """Also returns the means, which a later call may take as `frozen`."""
        means, replay = [], iter(frozen or [])

        def mean(_, f):
            conditional = f.mean(axis=(2, 3, 4), keepdims=True)
            means.append(next(replay) if frozen else np.einsum("ij,bj...->bi...", self.matrix, conditional))
            return means[-1]

        def get_increments(axis):
            return np.sqrt(self.h) * np.array([-1, 1]).reshape([2 if k == axis else 1 for k in range(8)])

        n = np.arange(3).reshape(1, 3, *[1] * 6)
        names, total = {"mean": mean, "G": None, "n": n, "x": 1.0 - n}, 0
        for k, block in enumerate(np.split(controls, self.cuts[:-1], axis=1)):
            names |= {"t": k * self.h, "a": block.reshape(-1, *self.shapes[k])}
            drift, individual, common, running = (
                eval(self.formulas[key], names) for key in list(GENERAL)[:4]
            )
            total = total + self.h * running
            names["x"] = (
                names["x"]
                + self.h * drift
                + individual * get_increments(2 + k)
                + common * get_increments(5 + k)
            )
        total = total + eval(self.formulas["terminal_cost"], names)
        return total.mean(axis=tuple(range(1, 8))), means

    def solve(self, nash):
        """The gradient is affine in the controls, and central differences of a quadratic are exact."""
        unit = np.eye(self.cuts[-1])

        def compute_gradient(at):
            frozen = self.compute_cost(at[None])[1] if nash else None
            return (self.compute_cost(at + unit, frozen)[0] - self.compute_cost(at - unit, frozen)[0]) / 2

        at_zero = compute_gradient(0 * unit[0])
        best = np.linalg.solve(np.array([compute_gradient(column) - at_zero for column in unit]).T, -at_zero)
        return self.compute_cost(best[None])[0][0]


@pytest.mark.parametrize(("seed", "nash"), [(0, False), (1, True), (2, False), (3, True)])
def test_random_models_match_brute_force(mfp, seed, nash):
    generator = np.random.default_rng(seed)
    formulas = {
        key: text.format(*(f"({value:.3f})" for value in generator.uniform(-0.4, 0.4, 6)))
        for key, text in GENERAL.items()
    }
    matrix = generator.uniform(0.1, 1, (3, 3)).round(3)
    matrix[seed % 3] = 0  # a node without neighbours
    edges = [f"{i + 1} {j + 1} {matrix[i, j]}" for i, j in zip(*matrix.nonzero(), strict=True)]
    header = ["%%MatrixMarket matrix coordinate real general", f"3 3 {len(edges)}"]
    (mfp.working_directory / "network.mtx").write_text("\n".join(header + edges) + "\n")
    deck = GENERAL_DECK + "".join(f"{key} = {text}\n" for key, text in formulas.items())
    options = (*RICCATI, "model.particles=600", "control.equilibrium=" + ("nash" if nash else "social"))

    summary = mfp(deck, *options).summary
    exact = Tree(formulas, matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-300)).solve(nash)
    assert summary["riccati_discrete_cost"] == pytest.approx(exact, rel=1e-9)
    assert_simulates(summary, exact)

    coarse, fine = (
        mfp(deck, *options, f"model.steps={steps}", "control.paths=1").summary["riccati_discrete_cost"]
        for steps in (200, 400)
    )
    assert summary["riccati_cost"] == pytest.approx(2 * fine - coarse, rel=3e-5)


@pytest.mark.parametrize(
    ("graphon", "kernel"),
    [
        ("exp(-3*abs(u - v))", lambda u, v: np.exp(-3 * abs(u - v))),
        ("2*(v < u)", lambda u, v: 1 + np.sign(u - v)),
    ],
)
def test_kinks_on_the_diagonal_match_the_double_sum(mfp, graphon, kernel):
    """In one step, the mean's control is a least-squares problem on a grid of labels."""
    model = ("model.steps=1", "equations.initial.x=1+2*u", "equations.diffusion.x=0")
    summary = mfp("systemic_risk.in", *RICCATI, *model, f"graphons.G={graphon}").summary

    def solve_on_grid(count):
        u = (np.arange(count) + 0.5) / count
        difference = np.eye(count) - kernel(u[:, None], u) / count
        z = difference @ (1 + 2 * u)
        uncontrolled = difference @ (1 + 2 * u - (0.4 + 0.4 * u) * z)
        return (
            2
            * (
                z @ z
                + uncontrolled @ np.linalg.solve(np.eye(count) + 2 * difference @ difference.T, uncontrolled)
            )
            / count
        )

    assert summary["riccati_discrete_cost"] == pytest.approx(
        (4 * solve_on_grid(400) - solve_on_grid(200)) / 3, rel=1e-7
    )


def test_a_pair_is_solved_as_the_means_that_it_equals(mfp):
    costs = [
        mfp(
            "systemic_risk.in",
            *RICCATI,
            "model.particles=16",
            "control.paths=1",
            f"equations.running_cost=a^2+{cost}",
        )
        for cost in ("pair(G*(x - x')^2)", "x^2*mean(G, 1) - 2*x*mean(G, x) + mean(G, x^2)")
    ]
    assert costs[0].summary["riccati_cost"] == pytest.approx(costs[1].summary["riccati_cost"], rel=1e-9)


def test_an_initial_law_that_is_not_normal_enters_by_its_moments(mfp):
    costs = [
        mfp("systemic_risk.in", *RICCATI, f"equations.initial.x=u+{law}").summary["riccati_cost"]
        for law in ("exp(normal())", "exp(0.5) + sqrt(exp(2) - exp(1))*normal()")
    ]
    assert costs[0] == pytest.approx(costs[1], rel=1e-9)


def test_steps_that_are_unstable_without_control_are_solved(mfp):
    summary = mfp("systemic_risk.in", *RICCATI, "model.horizon=200").summary
    assert_simulates(summary, summary["riccati_discrete_cost"])


def test_a_cheap_control_is_solved(mfp):
    """As its price r falls, K settles at once at sqrt(2 r)."""
    result = mfp("homogeneous.in", *RICCATI, "equations.running_cost=2*z^2+1e-6*a^2")
    assert result.read("riccati/K")[0] == pytest.approx(np.sqrt(2e-6), rel=1e-3)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_game_dominated_by_the_neighbours_control_is_solved(mfp, ranks):
    """On a ring, the elimination must exchange columns between blocks. The control is constant in time."""
    (mfp.working_directory / "ring.txt").write_text("".join(f"{k} {(k + 1) % 101}\n" for k in range(101)))
    deck = GENERAL_DECK.replace("network.mtx", "ring.txt").replace("3*u", "101*u")
    deck += "drift.x = a\nrunning_cost = a^2 + 6*a*mean(G, a)\nterminal_cost = x^2\n"
    options = (
        "control.equilibrium=nash",
        "model.particles=202",
        "control.paths=1",
        "control.riccati_times=2",
    )
    summary = mfp(deck, *RICCATI, *options, ranks=ranks).summary
    start, shift = 1 - np.arange(101), np.roll(np.eye(101), 1, axis=1)
    a = np.linalg.solve(1.6 * np.eye(101) + 3 * shift, -start)
    exact = np.mean(0.6 * a * (a + 6 * shift @ a) + (start + 0.6 * a) ** 2)
    assert summary["riccati_discrete_cost"] == pytest.approx(exact, rel=1e-12)
    assert summary["riccati_cost"] == pytest.approx(exact, rel=1e-8)


VECTORS = """
[run]
task = control
[model]
states = x[100]
controls = a[100]
[equations]
initial.x = 1 + normal()
drift.x = a + mean(x)
running_cost = sum(a^2)
terminal_cost = sum(x^2)
"""


@pytest.mark.parametrize(
    "model",
    [["planar.in"], ["planar.in", "equations.initial.y=floor(7*u)"], [VECTORS]],
    ids=["replicated", "distributed labels", "more ranks than labels"],
)
def test_ranks_agree(mfp, model):
    small = ("model.steps=2", "model.horizon=0.1", "model.particles=64", "control.paths=1")
    options = (*model, *RICCATI, "control.equilibrium=nash", *small)
    one, many = mfp(*options), mfp(*options, ranks=3)
    for key in ("riccati_cost", "riccati_discrete_cost", "cost"):
        assert many.summary[key] == pytest.approx(one.summary[key], rel=1e-9)
    for name in ("K", "Kbar", "Lambda", "gains/Sbar"):
        assert many.read(f"riccati/{name}") == pytest.approx(one.read(f"riccati/{name}"), abs=1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("equations.terminal_cost=-3*z^2", "blows up near t = 0.6"),
        ("equations.running_cost=2*z^2-a^2", "not strictly convex in the controls"),
        ("equations.running_cost=2*z^2+a", "not strictly convex in the controls"),
        ("equations.running_cost=2*z^2+1e-12*a^2", "too stiff"),
        ("equations.running_cost=a^2+cos(x)", "in running_cost, cos(x) is not quadratic"),
        ("equations.drift.x=a*x", "in drift.x, x*a is not linear"),
        ("equations.bounds.a=-1,1", "bounds.a"),
        ("equations.diffusion.x.common=0.1*x", "common noise"),
        ("model.steps=10000000", "too large"),
    ],
)
def test_an_unsolvable_model_names_the_cause(mfp, change, message):
    assert message in mfp.expect_error("systemic_risk.in", *RICCATI, change)


def test_a_game_without_equilibrium_stops_every_rank(mfp):
    game = ("control.equilibrium=nash", "model.horizon=3", "equations.running_cost=a^2-9*z^2")
    blocks = "equations.initial.x=floor(40*u)"  # enough labels to distribute
    assert "no equilibrium" in mfp.expect_error("systemic_risk.in", *RICCATI, *game, blocks, ranks=2)


def test_fewer_particles_than_nodes_are_refused(mfp):
    (mfp.working_directory / "ring.txt").write_text("".join(f"{k} {(k + 1) % 40}\n" for k in range(40)))
    message = mfp.expect_error(
        "homogeneous.in", *RICCATI, 'graphons.G=network("ring.txt")', "model.particles=30"
    )
    assert "model.particles to at least 80" in message
    players = ('graphons.G=network("ring.txt")', "control.players=30")
    assert "each of its 40 nodes needs one" in mfp.expect_error("homogeneous.in", *RICCATI, *players, ranks=2)


def test_a_given_policy_is_scored_against_the_optimum(mfp):
    """Under a = -z, the variance of z follows a linear recursion."""
    summary = mfp(
        "homogeneous.in", "control.method=given", "equations.policy.a=-z", "control.paths=200000"
    ).summary
    h, variance, exact = 1 / 50, 0.25 + 1 / 3, 0
    for _ in range(50):
        exact, variance = exact + 3 * h * variance, (1 - 1.6 * h) ** 2 * variance + 0.25 * h
    exact += 2 * variance
    assert_simulates(summary, exact)
    assert abs(summary["gap"] - (exact / REFERENCE["homogeneous"][2] - 1)) < 4 * summary["gap_error"]


def test_given_needs_a_policy(mfp):
    assert "policy.a" in mfp.expect_error("homogeneous.in", "control.method=given")

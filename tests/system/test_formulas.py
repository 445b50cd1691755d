"""Each form of the formula language, as a user would type it, against NumPy."""

import random

import numpy as np
import pytest

PARTICLE_COUNT = 203


def build_deck(equations, model="", extra_sections=""):
    return (
        f"[run]\ntask = simulate\n[model]\nsteps = 1\n{model}\n[equations]\n{equations}\n{extra_sections}\n"
    )


def read_snapshot(result, *names):
    return [result.read(name, "snapshots/0000.h5") for name in names]


def evaluate_formulas(mfp, formulas, extra_sections="", particles=PARTICLE_COUNT, **options):
    """Labels, weights, a random x, and each formula of them: the drift of a further state over one step."""
    result = mfp(
        build_deck(
            "initial.x = u + normal()\ndrift.x = 0\ninitial.f = 0\n"
            + "\n".join(f"drift.f[{k}] = {formula}" for k, formula in enumerate(formulas)),
            f"states = x, f[{len(formulas)}]\nparticles = {particles}",
            f"{extra_sections}\n[record]\nsnapshots = 1",
        ),
        **options,
    )
    names = [f"states/f[{k}]" for k in range(len(formulas))]
    u, weight, x, *values = read_snapshot(result, "labels", "weights", "states/x", *names)
    return u, weight, x, values


@pytest.mark.parametrize(("particles", "ranks"), [(PARTICLE_COUNT, 1), (PARTICLE_COUNT, 3), (301, 3)])
def test_means_and_pairs_are_double_sums(mfp, particles, ranks):
    formulas = [
        "mean(x^2)",
        "mean(G, z)",
        "mean(B, x*mean(K, sin(x)))",
        "x*mean(G, 1) + mean(mean(K, u))",
        "pair(G*z'*tanh(x' - x) + v)",
        "pair(1/(x - x'))",
        "pair(x'*pair(cos(x*x')))",
    ]
    extra_sections = (
        "z = x - c\nc = 1/2\n[graphons]\nG = exp(-u*v^2)\nK = min(u, v)\nB = if(u < 0.3, 2, v >= 0.6)"
    )
    u, w, x, values = evaluate_formulas(mfp, formulas, extra_sections, particles, ranks=ranks)
    own, other = u[:, None], u[None, :]
    smooth, kinked, blocks = (
        np.exp(-own * other**2),
        np.minimum(own, other),
        np.where(own < 0.3, 2, other >= 0.6),
    )
    gap = x[:, None] - x
    expected = [
        w @ x**2 + 0 * x,
        smooth @ (w * (x - 0.5)),
        blocks @ (w * x * (kinked @ (w * np.sin(x)))),
        x * (smooth @ w) + w @ kinked @ (w * u),
        (smooth * (x - 0.5) * np.tanh(-gap) + other) @ w,
        np.divide(1, gap, out=np.zeros_like(gap), where=gap != 0) @ w,
        (w @ x) * (np.cos(np.outer(x, x)) @ w),
    ]
    np.testing.assert_allclose(values, expected, rtol=1e-8, atol=1e-8)


def make_random_formula(generator, depth):
    """Python without its primes, and a formula without `own`. Few leaves make for shared parts."""
    if depth == 0:
        return generator.choice(["x", "x", "u", "exp(u)", "sin(x)"])
    patterns = ["({} + {})", "({} - {})*x", "sin({}*{})", "mean({})", "mean(G, {})", "mean(B, {})"]
    pattern = generator.choice([*patterns, "pair(G*cos(own({}) - ({})'))"])
    return pattern.format(
        *(make_random_formula(generator, generator.randrange(depth // 2, depth)) for _ in range(2))
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_random_nests_of_means_and_pairs(mfp, ranks):
    generator = random.Random(ranks)
    formulas = [make_random_formula(generator, 1 + k % 7) for k in range(150)]
    extra_sections = "[graphons]\nG = 1 + u*v^2\nB = if(u < 0.3, 2, v >= 0.6)"
    u, w, x, values = evaluate_formulas(
        mfp, [formula.replace("own", "") for formula in formulas], extra_sections, ranks=ranks
    )
    names = {"x": x, "u": u, "sin": np.sin, "cos": np.cos, "exp": np.exp}
    names |= {"G": 1 + np.outer(u, u**2), "B": np.where(u[:, None] < 0.3, 2, u >= 0.6)}
    names |= {"own": lambda f: f[:, None], "pair": lambda f: f @ w}
    names["mean"] = lambda *given: given[0] @ (w * given[1]) if given[1:] else w @ given[0] + 0 * w
    for formula, value in zip(formulas, values, strict=True):
        np.testing.assert_allclose(value, eval(formula.replace("'", ""), names), 1e-9, 1e-9, err_msg=formula)


@pytest.mark.parametrize(("particles", "ranks"), [(5, 1), (PARTICLE_COUNT, 3)])
def test_networks_and_tables(mfp, tmp_path, particles, ranks):
    (tmp_path / "edges.txt").write_text("10 2 1.5\n2 10 0.5\n2 3 2\n3 3 1\n3 40 3\n10 7 4\n7 2 1\n")
    (tmp_path / "nodes.csv").write_text("id,size\n40,5\n2,1\n10,4\n3,2\n7,3\n")
    formulas = [
        "mean(G, x)",
        "mean(N, x)",
        "mean(T, x)",
        "mean(G^2*size', x)",
        "pair(G*tanh(x' - x))",
        "pair(if(G > 1, 1/(x - x'), 0)) + pair(N/(x - x'))",
        "pair(exp(G*x'))",
    ]
    extra_sections = (
        'size = table("nodes.csv", "size")\n[graphons]\nG = network("edges.txt")\n'
        'N = network("edges.txt", undirected, no_loops, normalize)\nT = network("edges.txt", transpose)'
    )
    u, w, x, values = evaluate_formulas(mfp, formulas, extra_sections, particles, ranks=ranks)
    matrix = np.array([[0, 2, 0, 0.5, 0], [0, 1, 0, 0, 3], [1, 0, 0, 0, 0], [1.5, 0, 4, 0, 0], [0] * 5])
    both = np.where((matrix > 0) & (matrix.T > 0), 0.5, 1) * (matrix + matrix.T) * (1 - np.eye(5))
    node = (5 * u).astype(int)
    plain, normal = (m[np.ix_(node, node)] for m in (matrix, 5 * both / both.sum(1, keepdims=True)))
    gap = x[:, None] - x
    inverse = np.divide(1, gap, out=np.zeros_like(gap), where=gap != 0)
    expected = [
        plain @ (w * x),
        normal @ (w * x),
        plain.T @ (w * x),
        plain**2 @ (w * x * (node + 1)),
        (plain * np.tanh(-gap)) @ w,
        (((plain > 1) + normal) * inverse) @ w,
        np.exp(plain * x) @ w,
    ]
    np.testing.assert_allclose(values, expected, rtol=1e-11, atol=1e-12)


def test_draws_are_made_once_for_each_call(mfp):
    equations = (
        "z = normal()\ninitial.a = z\ninitial.b = 2*z\ninitial.c = normal() - normal()\n"
        "initial.d = uniform(1, 3)\ndrift.a = 0\ndrift.b = 0\ndrift.c = 0\ndrift.d = 0"
    )
    result = mfp(build_deck(equations, "states = a, b, c, d[2]\nparticles = 40000"), "record.snapshots=1")
    a, b, *others = read_snapshot(result, *(f"states/{name}" for name in ("a", "b", "c", "d[0]", "d[1]")))
    np.testing.assert_array_equal(b, 2 * a)
    np.testing.assert_allclose(np.cov([a, *others]), np.diag([1, 2, 1 / 3, 1 / 3]), atol=0.04)
    assert (others[1].min(), others[1].max()) == pytest.approx((1, 3), abs=0.01)


def test_independent_correlated_and_common_noise(mfp):
    equations = (
        "initial.x = 0\ninitial.y = 0\ndrift.x = 0\ndrift.y = 0\ndiffusion.x = 2\ndiffusion.y = 1\n"
        "diffusion.y.x = 3\ndiffusion.x.common = 0.5"
    )
    observables = "[observables]\ncentre = x\nxx = (x - mean(x))^2\nxy = (x - mean(x))*y\nyy = y^2"
    result = mfp(build_deck(equations, "states = x, y\nparticles = 2000", observables), "train.batch=400")
    seen = result.summary["observables"]
    assert [seen["xx"], seen["xy"], seen["yy"]] == pytest.approx([4, 6, 10], rel=0.01)
    assert result.read("by_population/centre")[-1].std() == pytest.approx(0.5, rel=0.12)


def test_bounds_policies_and_costs(mfp):
    equations = (
        "initial.x = u\ndrift.x = a\npolicy.a = 10*x\nbounds.a = -inf, 0.25\nbounds.x = 0, 1\n"
        "running_cost = a\nterminal_cost = x > 0.999"
    )
    result = mfp(build_deck(equations, "controls = a\nparticles = 1000", "[observables]\neffort = a"))
    assert result.summary["clipped_share"] == pytest.approx(0.25)
    assert result.summary["cost"] == pytest.approx(0.25 * (1 - 0.0125) + 0.251)
    assert result.read("observables/effort")[0] == pytest.approx(0.25 * (1 - 0.0125))


def test_a_state_may_be_called_v(mfp):
    equations = "initial.v = 3\ndrift.v = mean(G, v) + pair(G*v*v')"
    result = mfp(build_deck(equations, "states = v", "[graphons]\nG = 2*v\n[observables]\nspeed = v"))
    assert result.summary["observables"]["speed"] == pytest.approx(3 + 3 + 9)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diffusion.x = 1 + * 2", "deck.in:9:19: in diffusion.x: expected a number"),
        ("sigma = 1\ndiffusion.x = sigam", "did you mean 'sigma'?"),
        ("diffusion.x = X", "unknown name 'X'"),
        ("a = b\nb = 2*a\ndiffusion.x = a", "circular definition"),
        ("runing_cost = x^2", "deck.in:9: 'runing_cost' is defined, but no formula uses it"),
        ("difusion.x = 1", "unknown key 'difusion.x'"),
        ("diffusion.y = 1", "a name from model.states"),
        ("diffusion.x = normal()", "a random draw"),
        ("bounds.x = 1, 0", "lower bound 1 is above"),
        ("diffusion.x = T - t", "unknown name 'T'; define it"),
        ("diffusion.x = var(x)", "the variance of x is"),
        ("bounds.x = [0, 1]", "without brackets"),
        ("t = 1", "the name 't' is taken"),
        ("diffusion.x = pair(G)\n[graphons]\nG = x*v", "x involves a state"),
        ("diffusion.x = " + "(" * 100000 + "1" + ")" * 100000, "nested at most 500 deep"),
        ("".join(f"a{k} = a{k + 1}\n" for k in range(4000)) + "a4000 = 1\ndiffusion.x = a0", "at most 500"),
        ("diffusion.x = " + "mean(x*" * 70 + "x" + ")" * 70, "nested at most 62 deep"),
        ("[model]\nstates = x, y", "lacks initial.y"),
        ("[model]\ncontrols = a", "give policy.a"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_their_cause(mfp, line, message):
    assert message in mfp.expect_error(build_deck(f"initial.x = 0\ndrift.x = 0\n{line}"))

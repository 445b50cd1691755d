"""run.task = simulate: known limits, orders of convergence, records, snapshots and resuming."""

from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from scipy.integrate import solve_ivp

HEAD = "[run]\ntask = simulate\n"


def estimate_order(errors):
    """Returns the order of convergence of errors at step counts that double."""
    return -np.polyfit(np.arange(len(errors)), np.log2(np.abs(errors)), 1)[0]


def test_kuramoto_reaches_its_order_parameter(mfp):
    assert mfp("kuramoto.in").summary["observables"]["order"] == pytest.approx(0.831462, abs=0.005)


def test_karate_club_matches_the_observed_split(mfp):
    assert mfp("karate.in", "model.particles=3400").summary["observables"]["predicted"] > 0.9


def test_birds_align_and_keep_their_momentum(mfp):
    result = mfp("flocking.in", "model.particles=150", "equations.diffusion.w=0", "record.snapshots=0")
    assert result.summary["observables"]["disagreement"] < 0.01 * result.read("observables/disagreement")[0]
    assert np.ptp(result.read("observables/velocity[0]")) < 1e-12


def test_stiff_neurons_follow_radau_where_euler_diverges(mfp):
    settings = ("model.particles=8", "model.horizon=20", "model.steps=40", "equations.diffusion.V=0")
    assert "scheme = tamed" in mfp.expect_error(
        "neurons.in", *settings, "model.scheme=euler", "model.steps=400"
    )
    result = mfp("neurons.in", *settings, "model.tolerance=1e-7")
    u, paths = result.read("trajectories/labels"), result.read("trajectories/states")
    junctions = 2.5 * np.exp(-10 * abs(u[:, None] - u)) / 8

    def compute_drift(_, state):
        v, m, w = state.reshape(3, -1)
        current = 90 + 20 * u + junctions @ v - v * junctions.sum(1)
        return np.concatenate(
            [
                (current - 4.4 * m * (v - 120) - 8 * w * (v + 84) - 2 * (v + 60)) / 20,
                ((1 + np.tanh((v + 1.2) / 18)) / 2 - m) / 0.001,
                0.04 * np.cosh((v - 2) / 60) * ((1 + np.tanh((v - 2) / 30)) / 2 - w),
            ]
        )

    exact = solve_ivp(compute_drift, (0, 20), paths[:, 0].T.ravel(), "Radau", rtol=1e-8, atol=1e-8).y[:, -1]
    np.testing.assert_allclose(paths[:, -1].T.ravel(), exact, atol=5e-3)


@pytest.mark.parametrize(("scheme", "expected"), [("euler", 1), ("tamed", 1), ("weak2", 2)])
def test_order_on_a_nonlinear_mean_field_drift_and_its_cost(mfp, scheme, expected):
    deck = HEAD + (
        "[equations]\ninitial.x = 2*u\ndrift.x = cos(3*t)*mean(u*v, x^2) - sin(x)\nrunning_cost = x^2\n"
        "[observables]\nend = x\n[model]\nparticles = 8\n"
    )
    u = (np.arange(8) + 0.5) / 8

    def compute_drift(t, state):
        x = state[:-1]
        return [*(np.cos(3 * t) * u * np.mean(u * x**2) - np.sin(x)), np.mean(x**2)]

    exact = solve_ivp(compute_drift, (0, 1), [*2 * u, 0], rtol=1e-11, atol=1e-11).y[:, -1]
    runs = [mfp(deck, f"model.scheme={scheme}", f"model.steps={steps}").summary for steps in (64, 128, 256)]
    assert estimate_order([run["observables"]["end"] - exact[:-1].mean() for run in runs]) == pytest.approx(
        expected, abs=0.1
    )
    assert estimate_order([run["cost"] - exact[-1] for run in runs]) == pytest.approx(expected, abs=0.1)


def simulate_with_increments(mfp, equations, scheme, steps, particles):
    """X(1) and the increments of the Brownian motion that drove it, which a second state follows."""
    result = mfp(
        HEAD + f"[equations]\n{equations}\ninitial.w = 0\ndrift.w = 0\ndiffusion.w.x = 1\n",
        *f"model.states=x,w model.scheme={scheme} model.steps={steps} model.particles={particles}".split(),
        *f"model.tolerance=1e-9 record.times={steps} record.trajectories={particles}".split(),
    )
    states = result.read("trajectories/states")
    return states[:, -1, 0], np.diff(states[:, :, 1])


@pytest.mark.parametrize(("scheme", "expected"), [("euler", 1), ("weak2", 2), ("split", 2)])
def test_weak_order_with_additive_noise(mfp, scheme, expected):
    """X(1) is linear in the increments, so its coefficients give its variance without sampling error."""
    equations, errors = "initial.x = 0\ndrift.x = -x\ndiffusion.x = exp(t/2)", []
    for steps in (8, 16, 32):
        end, increments = simulate_with_increments(mfp, equations, scheme, steps, 50)
        coefficients = np.linalg.lstsq(increments, end, rcond=None)[0]
        errors.append(coefficients @ coefficients / steps - (np.e - np.exp(-2)) / 3)
    assert estimate_order(errors) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("scheme", ["euler", "tamed", "split"])
def test_strong_order_with_multiplicative_noise(mfp, scheme):
    equations, errors = "initial.x = 1\ndrift.x = -x/4\ndiffusion.x = x/2", []
    for steps in (16, 32, 64, 128):
        end, increments = simulate_with_increments(mfp, equations, scheme, steps, 1500)
        errors.append(np.mean(abs(end - np.exp(-3 / 8 + increments.sum(1) / 2))))
    assert estimate_order(errors) == pytest.approx(0.5, abs=0.06)


CUBIC_DECK = HEAD + (
    "[equations]\ninitial.x = 30*normal()\ndrift.x = -x^3\ndiffusion.x = 1\n[observables]\nsquare = x^2\n"
)


def test_taming_survives_superlinear_drift(mfp):
    assert "x is no longer finite" in mfp.expect_error(CUBIC_DECK, ranks=2)
    square = mfp(CUBIC_DECK, "model.scheme=tamed", "model.horizon=5", "model.steps=1000").summary[
        "observables"
    ]["square"]
    x = np.linspace(-4, 4, 801)
    assert square == pytest.approx(np.average(x**2, weights=np.exp(-(x**4) / 2)), abs=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("equations.initial.x=log(normal())", "initial.x is not a finite number"),
        ("train.batch=50 equations.initial.x=log(common_uniform()-0.05)", "initial.x is not a finite number"),
        ("model.scheme=weak2 equations.diffusion.x=x", "weak2 needs additive noise"),
        ("model.scheme=split model.particles=4 equations.drift.x=x^3", "cannot follow the drift"),
        ("model.scheme=tamed equations.terminal_cost=log(x)", "the cost is not finite"),
        ("model.particles=1e12 train.batch=1000", "the run needs at least"),
        ("record.label_bins=1e4 record.histogram_bins=1e5", "the records would take"),
    ],
)
def test_errors_name_their_cause(mfp, settings, message):
    assert message in mfp.expect_error(CUBIC_DECK, *settings.split())


COUPLED_DECK = """
[run]
task = simulate
[model]
states = x, y
particles = 301
steps = 40
[graphons]
G = if(u < 0.3, 2, 1)*exp(-abs(u - v))
[equations]
initial.x = u + normal()
initial.y = uniform()
drift.x = mean(G, y) - x
drift.y = pair(sin(x' - y))
diffusion.x = 0.5
diffusion.y.common = 0.3
bounds.y = 0, 1.2
running_cost = x^2
[observables]
product = x*y
[record]
times = 4
histograms = 2
label_bins = 3
snapshots = 3
"""


def read_datasets(result, file="results.h5"):
    with h5py.File(result.directory / file) as opened:
        names = []
        opened.visit(names.append)
        return {name: opened[name][()] for name in names if getattr(opened[name], "dtype", "") == "float64"}


def assert_same_results(result, expected, tolerance):
    for file in ("results.h5", "snapshots/0001.h5", "snapshots/0002.h5"):
        actual_datasets, expected_datasets = read_datasets(result, file), read_datasets(expected, file)
        assert actual_datasets.keys() == expected_datasets.keys() != set()
        for name, values in expected_datasets.items():
            np.testing.assert_allclose(
                actual_datasets[name], values, 0, tolerance, equal_nan=False, err_msg=name
            )
    for key in ("cost", "clipped_share"):
        assert abs(result.summary[key] - expected.summary[key]) <= tolerance


@pytest.mark.parametrize("settings", [[], ["graphons.G=u"]], ids=["uneven weights", "even weights"])
def test_records_describe_the_snapshots(mfp, settings):
    result = mfp(COUPLED_DECK, *settings, "record.labels=0, 0.501", ranks=2)
    records, last = read_datasets(result), read_datasets(result, "snapshots/0002.h5")
    u, w, x = last["labels"], last["weights"], last["states/x"]
    assert records["observables/time"].tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert result.summary["observables"]["product"] == pytest.approx(w @ (x * last["states/y"]))
    assert records["trajectories/states"][:, -1, 0].tolist() == [x[0], x[abs(u - 0.501).argmin()]]
    for k in range(3):
        in_bin = (3 * u).astype(int) == k
        mean = np.average(x[in_bin], weights=w[in_bin])
        assert records["by_label/mean"][-1, k, 0] == pytest.approx(mean)
        assert records["by_label/variance"][-1, k, 0] == pytest.approx(
            np.average((x[in_bin] - mean) ** 2, weights=w[in_bin])
        )
        density = np.histogram(x[in_bin], 50, (x.min(), x.max()), weights=w[in_bin], density=True)[0]
        np.testing.assert_allclose(records["histograms/density"][-1, 0, k], density)

    index = ElementTree.parse(result.directory / "snapshots.xdmf")
    assert [float(time.get("Value")) for time in index.iter("Time")] == [0, 0.5, 1]
    items = list(index.iter("DataItem"))
    assert len(items) == 3 * 4
    for item in items:
        file, name = item.text.split(":")
        array = result.read(name, file)
        assert item.get("Dimensions").split() == [str(length) for length in array.shape]
        assert int(item.get("Precision")) == array.itemsize


@pytest.mark.parametrize(
    ("settings", "particle_ranks", "ranks"),
    [("", 3, 3), ("model.particles=3", 4, 4), ("train.batch=3", 2, 4), ("", 1, 2)],
)
def test_any_layout_of_ranks_gives_the_same_results(mfp, settings, particle_ranks, ranks):
    shared = mfp(COUPLED_DECK, *settings.split(), f"run.ranks_per_population={particle_ranks}", ranks=ranks)
    assert_same_results(shared, mfp(COUPLED_DECK, *settings.split()), 1e-10)


@pytest.mark.parametrize(
    ("scheme", "ranks", "tolerance"), [("euler", 1, 0), ("split", 1, 0), ("weak2", 3, 1e-10)]
)
def test_a_stopped_run_resumes(mfp, scheme, ranks, tolerance):
    settings = (f"model.scheme={scheme}", "model.steps=8", "model.particles=31", "train.batch=2")
    for step in range(1, 6):
        stopped = mfp(COUPLED_DECK, *settings, "run.wall_limit=1e-6", output="resumed")
        assert (stopped.summary["status"], stopped.summary["steps"]) == ("stopped", step)
    assert np.isfinite(stopped.read("observables/product")).tolist() == [True, True, True, False, False]
    assert_same_results(
        mfp(COUPLED_DECK, *settings, output="resumed", ranks=ranks), mfp(COUPLED_DECK, *settings), tolerance
    )


def test_the_index_lists_every_snapshot_of_a_resumed_run(mfp):
    settings = ("model.steps=6", "model.particles=31", "record.snapshots=7")
    for _ in range(2):
        stopped = mfp(COUPLED_DECK, *settings, "run.wall_limit=0", output="resumed")
    assert len(list(ElementTree.parse(stopped.directory / "snapshots.xdmf").iter("Time"))) == 3
    finished = mfp(COUPLED_DECK, *settings, output="resumed")
    assert len(list(ElementTree.parse(finished.directory / "snapshots.xdmf").iter("Time"))) == 7

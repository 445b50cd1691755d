"""The predictors' loss and gradient in JAX, written from the equations with plain double sums.

Prints tests/fixtures/predictors.json, which tests/unit/test_predictors_ranks.c compares with the C code.
Both sides fill every array with `pattern`, so the fixture needs to hold results only.
"""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
POPULATIONS, PREDICTORS, CHANNELS, WIDTH, BLOCKS, CONDITIONS, INPUTS = 3, 21, 3, 19, 2, 5, 2
TIMES = np.array([-1, -0.6, -0.25, 0, 0.3, 0.4, 1])
SOFTENING = 0.2


def make_pattern(name, *shape):
    index = np.arange(np.prod(shape), dtype=float).reshape(shape)
    return np.sin(sum((place + 1) * byte for place, byte in enumerate(name.encode())) + 0.7 * index**2)


def make_parameters(terms):
    def linear(name, inputs, outputs):
        return {f"{name}.weight": (inputs, outputs), f"{name}.bias": (1, outputs)}

    def mlp(name, inputs, outputs):
        return linear(f"{name}.0", inputs, WIDTH) | linear(f"{name}.1", WIDTH, outputs)

    shapes = mlp("embed", CHANNELS + 1 + INPUTS, WIDTH) | mlp("label", 3, WIDTH)
    shapes |= mlp("drift", WIDTH, CHANNELS) | mlp("weight", WIDTH, 1) | mlp("graphon", WIDTH, terms + 1)
    for k in range(BLOCKS):
        shapes |= mlp(f"block{k}", WIDTH, WIDTH)
        for name in f"scale{k}", f"shift{k}":
            shapes |= linear(name, WIDTH, WIDTH) | {f"{name}.condition": (CONDITIONS, WIDTH)}
    arrays = {
        f"agent.{name}": make_pattern(f"agent.{name}", *s) / np.sqrt(3 * s[0]) for name, s in shapes.items()
    }
    return arrays | {
        "conditions": make_pattern("conditions", POPULATIONS, CONDITIONS),
        "initial": make_pattern("initial", POPULATIONS, PREDICTORS, CHANNELS),
    }


def compute_loss(p, graphon, interaction, start, equilibrium):
    def linear(name, x):
        return x @ p[f"agent.{name}.weight"] + p[f"agent.{name}.bias"]

    def mlp(name, x):
        return linear(f"{name}.1", jax.nn.silu(linear(f"{name}.0", x)))

    def modulation(name):
        return linear(name, label) + (p["conditions"] @ p[f"agent.{name}.condition"])[:, None]

    def compute_readout(w, x, time):
        return (jax.nn.softmax(jnp.where(starts <= time, w, -jnp.inf), axis=1) * x).sum(1)

    # Predictors come in twos with one label, as repeated observations do.
    u = (((np.arange(PREDICTORS) // 2) / 10) ** (1 + np.arange(POPULATIONS)[:, None]))[..., None]
    starts = u - 1 if start == "observed" else 0 * u - 1
    apart = np.abs(u - u.swapaxes(1, 2))
    waves = [f(2 * np.pi * rate * apart) for rate in (1 / 2, 1 / 4, 1 / 8) for f in (np.cos, np.sin)]
    basis = np.stack([np.exp(-apart)] if graphon == "exponential" else [1 + 0 * apart, *waves], -1)
    label = jax.nn.silu(mlp("label", np.concatenate([u, np.sin(np.pi * u), np.cos(np.pi * u)], -1)))
    inputs = make_pattern("inputs", POPULATIONS, len(TIMES) - 1, INPUTS)

    x, votes = p["initial"], []
    for n, (t, h) in enumerate(zip(TIMES, np.diff(TIMES), strict=False)):
        z = mlp("embed", jnp.concatenate([x, t + 0 * u, inputs[:, n, None] + 0 * u], -1))
        for k in range(BLOCKS):
            normal = jax.nn.standardize(z, epsilon=1e-5)
            z = z + mlp(f"block{k}", normal * (1 + modulation(f"scale{k}")) + modulation(f"shift{k}"))
        g, w = mlp("graphon", z), mlp("weight", z)
        others = jax.lax.stop_gradient(x) if equilibrium == "nash" else x
        gap = x[:, :, None] - others[:, None]
        psi = -gap if interaction == "linear" else gap / jnp.sqrt((gap**2).sum(-1)[..., None] + SOFTENING**2)
        weights = jnp.einsum("pim,pijm->pij", jax.nn.softplus(g[..., :-1]), basis)
        weights = weights * (starts <= t).swapaxes(1, 2) * (1 - np.eye(PREDICTORS))
        pull = g[..., -1:] * jnp.einsum("pij,pijc->pic", weights, psi) / PREDICTORS
        if n == 0:
            votes.append(compute_readout(w, x, t))
        x = x + h * (starts <= t) * (mlp("drift", z) + pull)
        votes.append(compute_readout(w, x, TIMES[n + 1]))
    return ((jnp.stack(votes, 1) - make_pattern("targets", POPULATIONS, len(TIMES), CHANNELS)) ** 2).sum()


def compute_case(settings):
    p = make_parameters(1 if settings["graphon"] == "exponential" else 7)
    value, gradient = jax.value_and_grad(compute_loss)(p, **settings)
    slopes = {
        name: (np.asarray(g) * make_pattern("direction", *g.shape)).sum() for name, g in gradient.items()
    }
    return settings | {"loss": float(value), "slopes": {name: round(s, 7) for name, s in slopes.items()}}


if __name__ == "__main__":
    choices = {
        "graphon": ["exponential", "cosinusoidal"],
        "interaction": ["unit", "linear"],
        "start": ["origin", "observed"],
        "equilibrium": ["social", "nash"],
    }
    cases = [
        compute_case(dict(zip(choices, row, strict=True))) for row in itertools.product(*choices.values())
    ]
    print("[" + ",\n".join(map(json.dumps, cases)) + "]")

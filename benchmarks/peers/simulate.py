"""The simulation workloads in jitted JAX. Prints the seconds of a step, and the final observable.

Each is the model of input/bench/simulate-MODEL.in under Euler-Maruyama, in one compiled scan. As in mfp_hpc,
states are in double precision and the noise is drawn in single.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from frameworks import compute_smooth_mean, fit_smooth_graphon, get_device_peak_mib, wait_for_turn

STEP = 0.01
Array = Any


class Model(NamedTuple):
    initial: Array
    step: Callable[[Array, Array], Array]
    observe: Callable[[Array], Array]


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.normal(key, shape, jnp.float32).astype(float)


def order_parameter(x: Array) -> Array:
    return jnp.hypot(jnp.cos(x).mean(), jnp.sin(x).mean())


def oscillators(initial: Array, mean: Callable[[Array], Array]) -> Model:
    def step(x: Array, key: Array) -> Array:
        sine, cosine = jnp.sin(x), jnp.cos(x)
        return x + STEP * 2 * (cosine * mean(sine) - sine * mean(cosine)) + STEP**0.5 * normal(key, x.shape)

    return Model(initial, step, order_parameter)


def kuramoto(key: Array, options: argparse.Namespace) -> Model:
    return oscillators(normal(key, (options.particles,)), jnp.mean)


def make_singular_mean(particle_count: int) -> Callable[[Array, Array], Array]:
    """exp(-u v) by its leading singular functions: five give it to 1e-9, as mfp_hpc's polynomials do."""
    labels, grid = (np.arange(particle_count) + 0.5) / particle_count, np.linspace(0, 1, 64)
    values, vectors = np.linalg.eigh(np.exp(-np.outer(grid, grid)))
    leading = np.argsort(-abs(values))[:5]
    basis = jnp.asarray(vectors[:, leading].T @ np.exp(-np.outer(grid, labels)))
    scales = jnp.asarray(1 / values[leading] / particle_count)
    return lambda _, x: (scales * (basis @ x)) @ basis


def smooth(key: Array, options: argparse.Namespace) -> Model:
    count = options.particles
    polynomial_mean = partial(compute_smooth_mean, jnp.stack, fit_smooth_graphon(degree=7))
    compute_mean = polynomial_mean if options.fused else make_singular_mean(count)

    def get_labels() -> Array:
        return (jnp.arange(count, dtype=float) + 0.5) / count

    def step(x: Array, key: Array) -> Array:
        u = get_labels()
        z = x - compute_mean(u, x)
        return x - STEP * (0.4 + 0.4 * u) * z + STEP**0.5 * (0.3 + 0.4 * u) * normal(key, x.shape)

    return Model(1 + 2 * get_labels() + 0.5 * normal(key, (count,)), step, lambda x: (x**2).mean())


def read_neighbours() -> Array:
    """Every node has the same number of edges, so a sum over them is one gather, which XLA runs fastest."""
    pairs = np.loadtxt("edges.txt", dtype=np.int32)
    return jnp.asarray(pairs[np.argsort(pairs[:, 0], kind="stable"), 1].reshape(pairs.max() + 1, -1))


def network(key: Array, options: argparse.Namespace) -> Model:
    neighbours = read_neighbours()
    initial = normal(key, (len(neighbours), options.particles // len(neighbours)))
    return oscillators(initial, lambda f: f.mean(1)[neighbours].mean(1, keepdims=True))


def edges(key: Array, options: argparse.Namespace) -> Model:
    neighbours = read_neighbours()

    def step(x: Array, key: Array) -> Array:
        gaps = x[neighbours] - x[:, None]
        return x + STEP * (gaps * jnp.exp(-(gaps**2))).mean(1) + 0.1 * STEP**0.5 * normal(key, x.shape)

    return Model(normal(key, (options.particles,)), step, lambda x: (x**2).mean())


def flocking(key: Array, options: argparse.Namespace) -> Model:
    """Birds are taken a block at a time, so that the pairs' weights stay in cache for the matrix product."""
    count = options.particles
    block = max(size for size in range(1, options.block + 1) if count % size == 0)

    def step(state: Array, key: Array) -> Array:
        x, w = state[:2], state[2:]
        ones_and_w = jnp.concatenate([jnp.ones((1, count)), w]).T

        def sums(near: Array) -> Array:
            return jax.lax.rsqrt(1 + (near[:, :1] - x[0]) ** 2 + (near[:, 1:] - x[1]) ** 2) @ ones_and_w

        total = jax.lax.map(sums, x.T.reshape(-1, block, 2)).reshape(count, 3).T / count
        pull = total[1:] - total[0] * w
        return jnp.concatenate(
            [x + STEP * w, w + STEP * 1.5 * pull + 0.05 * STEP**0.5 * normal(key, w.shape)]
        )

    def fused_step(state: Array, key: Array) -> Array:
        """One reduction over all pairs, which XLA fuses into one kernel on a GPU."""
        x, y, v, w = state
        weights = jax.lax.rsqrt(1 + (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2)
        pull = jnp.stack([(weights * (v - v[:, None])).mean(1), (weights * (w - w[:, None])).mean(1)])
        velocity = state[2:] + STEP * 1.5 * pull + 0.05 * STEP**0.5 * normal(key, pull.shape)
        return jnp.concatenate([state[:2] + STEP * state[2:], velocity])

    initial = normal(key, (4, count))
    return Model(initial, fused_step if options.fused else step, lambda state: state[2:].var(1).sum())


def main() -> None:
    models = {model.__name__: model for model in (kuramoto, smooth, network, edges, flocking)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("particles", type=int)
    parser.add_argument("steps", type=int)
    parser.add_argument("--float32", action="store_true", help="states in single precision, unlike mfp_hpc's")
    parser.add_argument("--block", type=int, default=125, help="birds taken at a time")
    parser.add_argument("--fused", action="store_true", help="smooth and flocking in the forms for a GPU")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", not options.float32)

    model = models[options.model](jax.random.key(0), options)
    keys = jax.random.split(jax.random.key(1), options.steps)

    def solve(initial: Array) -> Array:
        return model.observe(jax.lax.scan(lambda x, key: (model.step(x, key), None), initial, keys)[0])

    compiled = jax.jit(solve).lower(model.initial).compile()
    wait_for_turn()
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        observable = float(compiled(model.initial))
        seconds.append(time.perf_counter() - started)
    result = {"seconds": statistics.median(seconds) / options.steps, "observable": observable}
    print(json.dumps(result | {"device_peak_mib": get_device_peak_mib()}))


if __name__ == "__main__":
    main()

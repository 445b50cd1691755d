"""The fit of input/calibration.in with JAX and SciPy, in double precision. Compilation is not counted.

As in mfp_hpc, the particles are antithetic pairs with common random numbers, and four further solves measure
their noise. The graphon exp(-d |u - v|) is applied by two cumulative sums, which only this one allows.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from frameworks import Array, report_timing
from scipy.optimize import least_squares

HORIZON, SIGMA, REPLICATE_COUNT = 2, 0.3, 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("particles", type=int)
    parser.add_argument("steps", type=int)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    table = np.loadtxt(Path(__file__).parents[2] / "input/calibration.csv", delimiter=",", skiprows=1)
    label_count, h = options.particles // 2, HORIZON / options.steps
    u = (np.arange(label_count) + 0.5) / label_count

    def compute_residuals(parameters: Array, seed: int) -> Array:
        rate, growth = parameters[0], jnp.exp(parameters[1] * u)

        def step(x: Array, key: Array) -> tuple[Array, Array]:
            y = x.mean(0) / label_count
            mean = jnp.cumsum(growth * y) / growth + jax.lax.cumsum(y / growth, reverse=True) * growth - y
            noise = SIGMA * h**0.5 * jax.random.normal(key, u.shape, jnp.float32)
            x = x + h * rate * (mean - x) + jnp.stack([noise, -noise])
            return x, jnp.stack([x.mean(), (u * x).mean()])

        keys = jax.random.split(jax.random.key(seed), options.steps)
        curves = jax.lax.scan(step, jnp.stack([4 * u**2] * 2), keys)[1]
        times = h * np.arange(1, options.steps + 1)
        fitted = jnp.stack([jnp.interp(table[:, 0], times, curve) for curve in curves.T], 1)
        return ((fitted - table[:, 1:]) / table[:, 1:].std(0)).ravel()

    residuals, jacobian = jax.jit(compute_residuals), jax.jit(jax.jacfwd(compute_residuals))
    found: dict[str, float] = {}

    def fit() -> None:
        found["k"], found["d"] = values = least_squares(
            residuals, [1, 1], jacobian, xtol=1e-6, ftol=1e-6, args=(0,)
        ).x
        for seed in range(1, REPLICATE_COUNT + 1):
            residuals(values, seed).block_until_ready()

    fit()
    report_timing(fit, **found)


if __name__ == "__main__":
    main()

"""The simulation workloads of simulate.py on a GPU, with each step compiled by torch.compile.

As in mfp_hpc, states are in double precision and the noise is sampled in single.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from frameworks import compute_smooth_mean, fit_smooth_graphon, get_device_peak_mib, wait_for_turn

STEP = 0.01
Tensor = Any
Model = tuple[Tensor, Callable[[Tensor], Tensor]]


def sample_normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.float32).double()


def build_kuramoto(count: int) -> Model:
    def step(x: Tensor) -> Tensor:
        sine, cosine = x.sin(), x.cos()
        return x + STEP * 2 * (cosine * sine.mean() - sine * cosine.mean()) + STEP**0.5 * sample_normal(count)

    return sample_normal(count), step


def build_smooth(count: int) -> Model:
    matrix = torch.from_numpy(fit_smooth_graphon(degree=7)).cuda()

    def get_labels() -> Tensor:
        return (torch.arange(count, device="cuda", dtype=torch.float64) + 0.5) / count

    def step(x: Tensor) -> Tensor:
        u = get_labels()
        mean = compute_smooth_mean(torch.stack, matrix, u, x)
        return x - STEP * (0.4 + 0.4 * u) * (x - mean) + STEP**0.5 * (0.3 + 0.4 * u) * sample_normal(count)

    return 1 + 2 * get_labels() + 0.5 * sample_normal(count), step


def build_flocking(count: int) -> Model:
    def step(state: Tensor) -> Tensor:
        x, y, v, w = state
        weights = torch.rsqrt(1 + (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2)
        pull = torch.stack([(weights * (v - v[:, None])).mean(1), (weights * (w - w[:, None])).mean(1)])
        velocity = state[2:] + STEP * 1.5 * pull + 0.05 * STEP**0.5 * sample_normal(2, count)
        return torch.cat([state[:2] + STEP * state[2:], velocity])

    return sample_normal(4, count), step


def main() -> None:
    models = {"kuramoto": build_kuramoto, "smooth": build_smooth, "flocking": build_flocking}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("particles", type=int)
    parser.add_argument("steps", type=int)
    options = parser.parse_args()
    state, step = models[options.model](options.particles)
    compiled = torch.compile(step, dynamic=False)
    state = compiled(state)
    torch.cuda.empty_cache()
    wait_for_turn()
    seconds = []
    for _ in range(3):
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        for _ in range(options.steps):
            state = compiled(state)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start_time)
    step_seconds = statistics.median(seconds) / options.steps
    print(json.dumps({"seconds": step_seconds, "device_peak_mib": get_device_peak_mib()}))


if __name__ == "__main__":
    main()

"""The few operations in which JAX and PyTorch differ, so that a peer's model is written once."""

import argparse
import itertools
import json
import os
import statistics
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any
Operation = Callable[..., Array]
NAMES = ("jax", "jax-recompute", "jax-unroll", "torch", "torch-compile", "torch-graph")
generator = np.random.default_rng(0)


def wait_for_turn() -> None:
    """Under gpu.py, all peers compile at once, and then each waits here until it may use the GPU alone."""
    if "MFP_PEER_WAITS" in os.environ:
        print("ready", flush=True)
        input()


def fit_smooth_graphon(degree: int) -> Array:
    """The coefficients of exp(-u v) in powers of u - 1/2 and v - 1/2, by Chebyshev interpolation."""
    nodes = (np.polynomial.chebyshev.chebpts1(degree + 1) + 1) / 2
    inverse = np.linalg.inv(np.vander(nodes - 0.5, increasing=True))
    return inverse @ np.exp(-np.outer(nodes, nodes)) @ inverse.T


def compute_smooth_mean(stack: Operation, matrix: Array, u: Array, x: Array) -> Array:
    """The mean of x under that graphon, in a form whose moments a GPU compiler fuses into one kernel."""
    terms = [x]
    for _ in matrix[1:]:
        terms.append(terms[-1] * (u - 0.5))
    coefficients = (matrix * stack([term.mean() for term in terms])).sum(1)
    mean = coefficients[-1]
    for k in reversed(range(len(terms) - 1)):
        mean = mean * (u - 0.5) + coefficients[k]
    return mean


class Model(NamedTuple):
    """`loss(parameters, scan)` calls `scan(parameters, fixed, state, inputs)` for the last state and the
    total cost. That runs `step(parameters, fixed, state, *row)` on each row of the inputs. A model
    without time steps has no `step`."""

    parameters: Any
    step: Callable[..., tuple[Array, Array]] | None
    loss: Callable[[Any, Callable[..., tuple[Array, Array]]], Array]
    flops: int  # of the networks' products in one forward and one backward pass


class Framework(ABC):
    xp: Any  # the NumPy-like namespace
    array: Operation
    rsqrt: Operation
    swish: Operation
    softplus: Operation
    softmax: Operation
    norm: Operation
    detach: Operation

    @abstractmethod
    def prepare(self, model: Model, gradient: bool) -> Callable[[], object]:
        """A call that evaluates the loss, and its gradient if asked."""


class Jax(Framework):
    def __init__(self, recompute: bool, unroll: int = 1) -> None:
        import jax

        self.jax, self.recompute, self.unroll = jax, recompute, unroll
        self.xp, self.array, self.rsqrt = jax.numpy, jax.numpy.asarray, jax.lax.rsqrt
        self.swish, self.softplus, self.softmax = jax.nn.silu, jax.nn.softplus, jax.nn.softmax
        self.norm, self.detach = jax.nn.standardize, jax.lax.stop_gradient

    def prepare(self, model: Model, gradient: bool) -> Callable[[], object]:
        jax = self.jax

        def scan(parameters: Any, fixed: Any, state: Array, inputs: Any) -> tuple[Array, Array]:
            def step(state: Array, row: Any) -> tuple[Array, Array]:
                assert model.step
                return model.step(parameters, fixed, state, *row)

            body = jax.checkpoint(step) if self.recompute else step
            state, costs = jax.lax.scan(body, state, inputs, unroll=self.unroll)
            return state, costs.sum()

        def loss(parameters: Any) -> Array:
            return model.loss(parameters, scan)

        parameters = jax.tree.map(self.array, model.parameters)
        compiled = jax.jit(jax.value_and_grad(loss) if gradient else loss).lower(parameters).compile()
        wait_for_turn()
        return lambda: jax.block_until_ready(compiled(parameters))


class Torch(Framework):
    def __init__(self, compiled: bool) -> None:
        import torch

        functional = torch.nn.functional
        self.compiled = compiled
        self.max_step_count: int | None = None
        self.xp, self.array, self.rsqrt = torch, torch.from_numpy, torch.rsqrt
        self.swish, self.softplus, self.softmax = functional.silu, functional.softplus, functional.softmax
        self.norm = lambda z: functional.layer_norm(z, z.shape[-1:])
        self.detach = torch.detach

    def prepare(self, model: Model, gradient: bool) -> Callable[[], object]:
        from torch.utils._pytree import tree_map

        parameters = tree_map(lambda values: self.array(values).requires_grad_(gradient), model.parameters)
        step, loss = model.step, model.loss
        if self.compiled and step:
            step = self.xp.compile(step, dynamic=False)
        elif self.compiled:
            loss = self.xp.compile(loss, dynamic=False)

        def scan(parameters: Any, fixed: Any, state: Array, inputs: Any) -> tuple[Array, Array]:
            assert step
            total: Array = 0
            for row in itertools.islice(zip(*inputs, strict=True), self.max_step_count):
                state, cost = step(parameters, fixed, state, *row)
                total = total + cost
            return state, total

        if gradient:
            return lambda: loss(parameters, scan).backward()
        return lambda: loss(parameters, scan)


class TorchGraph(Torch):
    """On a GPU: compiles the step, with TF32 products, and replays the whole pass as one CUDA graph."""

    def __init__(self) -> None:
        super().__init__(compiled=True)
        self.xp.backends.cuda.matmul.allow_tf32 = True
        self.array = lambda values: self.xp.from_numpy(values).cuda()

    def prepare(self, model: Model, gradient: bool) -> Callable[[], object]:
        cuda = self.xp.cuda
        run, stream, graph = super().prepare(model, gradient), cuda.Stream(), cuda.CUDAGraph()
        cuda.synchronize()
        with cuda.stream(stream):
            self.max_step_count = 3  # Compiles the first, a middle and the last step, in little memory.
            run()
            cuda.empty_cache()
            wait_for_turn()
            self.max_step_count = None
            run()
        cuda.synchronize()
        cuda.empty_cache()
        with cuda.graph(graph, stream=stream):
            run()
        return lambda: (graph.replay(), cuda.synchronize())


def make_framework(name: str) -> Framework:
    """On a GPU, JAX uses TF32 products by default, and runs an unrolled loop body as a CUDA graph."""
    if name.startswith("jax"):
        return Jax(name == "jax-recompute", unroll=10 if name == "jax-unroll" else 1)
    return TorchGraph() if name == "torch-graph" else Torch(name == "torch-compile")


def get_device_peak_mib() -> float:
    """The peak size of the arrays on a GPU, in the framework that is loaded; 0 on the CPU."""
    if "torch" in sys.modules:
        return float(sys.modules["torch"].cuda.max_memory_allocated() / 2**20)
    if "jax" not in sys.modules:
        return 0
    return float((sys.modules["jax"].devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 2**20)


def normal(*shape: int) -> Array:
    return generator.standard_normal(shape, np.float32)


def make_layers(*sizes: int) -> list[list[Array]]:
    return [
        [normal(a, b) * np.float32(0.5 / a**0.5), np.zeros(b, np.float32)]
        for a, b in zip(sizes, sizes[1:], strict=False)
    ]


def mlp(net: Sequence[Sequence[Array]], x: Array, activation: Callable[[Array], Array]) -> Array:
    for weight, bias in net[:-1]:
        x = activation(x @ weight + bias)
    return x @ net[-1][0] + net[-1][1]


def count_weights(*nets: Sequence[Sequence[Array]]) -> int:
    return sum(weight.size for net in nets for weight, _ in net)


def report_timing(run: Callable[[], object], **more: float) -> None:
    """Prints the median time of a call. The first, which compiles, is not counted."""
    run()
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 1:
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    print(
        json.dumps({"seconds": statistics.median(seconds), "device_peak_mib": get_device_peak_mib(), **more})
    )


def time_gradient(
    build: Callable[[Framework, argparse.Namespace], Model], purpose: str | None, **sizes: int
) -> None:
    """A peer's whole command: the framework's name, and an option for each size."""
    parser = argparse.ArgumentParser(description=purpose)
    parser.add_argument("framework", choices=NAMES)
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    ops = make_framework(options.framework)
    model = build(ops, options)
    report_timing(ops.prepare(model, gradient=True), flops=model.flops)

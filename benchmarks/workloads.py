"""What run.py times: each workload is a deck, and peers that do the same work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Summary = Mapping[str, Any]
FRAMEWORKS = ("jax-recompute", "torch-compile", "jax", "torch")


def get_iteration_seconds(summary: Summary) -> float:
    return float(summary["seconds_per_iteration"])


@dataclass(frozen=True)
class Workload:
    """Commands are split as by a shell, and run in a scratch directory."""

    name: str
    deck: str  # a path under input/, and overrides
    # A script under peers/ and its arguments, by name, the usual winner first. Its last line of output is
    # JSON with "seconds" and, if matrix products are the bulk of the work, "flops".
    peers: Mapping[str, str] = field(default_factory=dict)
    # Our time for the work that the peer times. With None, both are timed from launch to exit.
    seconds: Callable[[Summary], float] | None = get_iteration_seconds
    prepare: Callable[[Path], None] | None = None  # writes input files in the scratch directory
    before: str | None = None  # a deck to run first, whose output directory is before/


def make_framework_peers(script: str, arguments: str = "") -> dict[str, str]:
    return {name: f"{script} {name} {arguments}" for name in FRAMEWORKS}


def write_27_channels(directory: Path) -> None:
    walks = np.random.default_rng(0).standard_normal((1500, 27)).cumsum(0)
    np.savetxt(
        directory / "walks.csv", walks, "%.4f", ",", header=",".join(f"c{k}" for k in range(27)), comments=""
    )


CROWD = make_framework_peers("forecast.py", "--batch 4 --predictors 256")
PAPER = make_framework_peers("forecast.py", "--steps 240 --width 256 --blocks 3")

SCORED = "bench/forecast-small.in train.iterations=1 data.split=500,1,300 forecast.saved_windows=1"

FORECAST = [
    Workload("forecast-small", "bench/forecast-small.in", make_framework_peers("forecast.py")),
    Workload("forecast-crowd", "bench/forecast-crowd.in", CROWD),
    Workload("forecast-crowd-split", "bench/forecast-crowd.in run.ranks_per_population=2", CROWD),
    Workload("forecast-paper", "bench/forecast-paper.in", PAPER),
    Workload("forecast-paper-bfloat16", "bench/forecast-paper.in train.precision=bfloat16", PAPER),
    Workload(
        "forecast-awkward",
        "bench/forecast-small.in data.path=walks.csv forecast.width=50 forecast.predictors=7",
        make_framework_peers("forecast.py", "--width 50 --predictors 7 --channels 27"),
        prepare=write_27_channels,
    ),
    Workload(
        "forecast-batch-1",
        "bench/forecast-small.in train.batch=1",
        make_framework_peers("forecast.py", "--batch 1"),
    ),
    Workload(
        "forecast-ensemble",
        "bench/forecast-ensemble.in data.path=walks.csv",
        {name: f"ensemble.py {name}" for name in ("jax", "torch-compile", "torch")},
        prepare=write_27_channels,
    ),
    Workload(
        "forecast-evaluate",
        f"{SCORED} run.mode=evaluate run.load=before/model.h5",
        make_framework_peers("forecast.py", "--forward --batch 128"),
        lambda summary: float(128 * summary["seconds"] / summary["test_windows"]),
        before=SCORED,
    ),
    Workload(
        "forecast-predict",
        "bench/forecast-small.in train.iterations=1 run.mode=predict run.load=before/model.h5",
        make_framework_peers("forecast.py", "--forward --batch 24 --once"),
        None,
        before="bench/forecast-small.in train.iterations=1",
    ),
]

CONTROL = [
    Workload("control-small", "bench/control-small.in", make_framework_peers("control.py")),
    Workload(
        "control-large", "bench/control-large.in", make_framework_peers("control.py", "--particles 65536")
    ),
]

OPERATOR = [
    Workload("operator-small", "bench/operator.in", make_framework_peers("operator_learning.py")),
    Workload(
        "operator-large",
        "bench/operator.in train.batch=32 model.particles=17711 operator.queries=17711 operator.width=50 "
        "operator.depth=3 train.iterations=10",
        make_framework_peers(
            "operator_learning.py", "--batch 32 --particles 17711 --queries 17711 --width 50 --depth 3"
        ),
    ),
]


def write_network(directory: Path, nodes: int = 100_000, degree: int = 10) -> None:
    """Each node feels ten others, chosen at random."""
    offsets = np.random.default_rng(0).integers(1, nodes // degree, (nodes, degree)).cumsum(1)
    rows = np.arange(nodes).repeat(degree)
    np.savetxt(directory / "edges.txt", np.column_stack([rows, (rows + offsets.ravel()) % nodes]), "%d")


def make_riccati_workload(equilibrium: str, nodes: int = 0) -> Workload:
    """On a network, the coefficients are constant on each node."""
    deck = f"bench/riccati.in control.equilibrium={equilibrium}"
    if nodes:
        deck += f" 'graphons.G=network(\"edges.txt\", normalize)' 'equations.s=floor({nodes}*u)/{nodes}'"
    return Workload(
        f"riccati-{equilibrium}" + bool(nodes) * f"-{nodes}",
        deck,
        {"scipy": f"riccati.py {equilibrium}" + bool(nodes) * " edges.txt"},
        lambda summary: float(summary["riccati_seconds"]),
        (lambda directory: write_network(directory, nodes)) if nodes else None,
    )


BSDE = "bench/control-small.in control.method=deep_bsde control.segments=1 control.sweeps=2"

RICCATI_AND_BSDE = [
    *(make_riccati_workload(equilibrium, nodes) for nodes in (0, 500) for equilibrium in ("social", "nash")),
    Workload("bsde-small", BSDE, make_framework_peers("bsde.py")),
    Workload(
        "bsde-large",
        f"{BSDE} model.particles=65536 train.iterations=8",
        make_framework_peers("bsde.py", "--particles 65536"),
    ),
    Workload(
        "bsde-awkward",
        f"{BSDE} model.particles=3001 control.width=50 train.iterations=50",
        make_framework_peers("bsde.py", "--particles 3001 --width 50"),
    ),
]


GRID_AND_CALIBRATION = [
    # The peer has the smallest power of two of nodes that reaches the grid method's default accuracy, 2e-4.
    Workload(
        "grid",
        "bench/grid.in",
        {"numpy": "grid_game.py 512 197"},
        lambda summary: float(summary["grid_seconds"]),
    ),
    Workload(
        "calibrate",
        "calibration.in model.particles=30014 model.steps=199",
        {"jax": "calibrate.py 30014 199"},
        lambda summary: float(summary["seconds"]),
    ),
]


def make_simulation_workload(name: str, model: str, particles: int, steps: int) -> Workload:
    sizes = f"model.particles={particles} model.steps={steps} model.horizon={steps / 100}"
    on_network = model in ("network", "edges")
    return Workload(
        f"simulate-{name}",
        f"bench/simulate-{model}.in {sizes}" + on_network * " 'graphons.G=network(\"edges.txt\", normalize)'",
        {"jax": f"simulate.py {model} {particles} {steps}"},
        lambda summary: float(summary["seconds_per_step"]),
        write_network if on_network else None,
    )


SIMULATE = [
    make_simulation_workload("kuramoto-small", "kuramoto", 1_001, 5000),
    make_simulation_workload("kuramoto", "kuramoto", 200_000, 200),
    make_simulation_workload("kuramoto-large", "kuramoto", 10_000_000, 5),
    make_simulation_workload("smooth", "smooth", 200_000, 200),
    make_simulation_workload("network", "network", 100_000, 100),
    make_simulation_workload("network-large", "network", 2_700_000, 20),
    make_simulation_workload("edges", "edges", 100_000, 50),
    make_simulation_workload("flocking-small", "flocking", 107, 2000),
    make_simulation_workload("flocking", "flocking", 4_000, 30),
]


def write_eigenworms_shape(directory: Path) -> None:
    """259 series of 17,984 frames and 6 channels of random numbers, as .ts and as CSV."""
    if (directory / "worms.csv").exists():
        return
    rng = np.random.default_rng(0)
    numbers = np.array([f"{x:.6g}" for x in 4 * rng.standard_normal(1 << 18)], dtype=object)
    with (directory / "worms.ts").open("w") as ts, (directory / "worms.csv").open("w") as table:
        ts.write("@classLabel true 1\n@data\n")
        table.write("a1,a2,a3,a4,a5,a6\n")
        for _ in range(259):
            channels = rng.choice(numbers, (6, 17984)).tolist()
            ts.write(":".join(map(",".join, channels)) + ":1\n")
            table.write("\n".join(map(",".join, zip(*channels, strict=True))) + "\n")


FILES = [
    Workload(
        f"load-{kind}",
        f"bench/load.in data.path=worms.{kind}",
        {"pandas": "load.py worms.csv"},
        lambda summary: float(summary["data_seconds"]),
        write_eigenworms_shape,
    )
    for kind in ("ts", "csv")
]

FILES += [
    Workload(
        "write-snapshots",
        "bench/simulate-kuramoto.in model.particles=2e6 model.steps=7 record.snapshots=8",
        {"h5py": "write.py 2000000 8"},
        lambda summary: float(summary["seconds"]),
    ),
    Workload(
        "start-up",
        "bench/simulate-kuramoto.in model.particles=100 model.steps=1",
        {"jax": "simulate.py kuramoto 100 1"},
        None,
    ),
]

WORKLOADS = [*FORECAST, *CONTROL, *OPERATOR, *RICCATI_AND_BSDE, *GRID_AND_CALIBRATION, *SIMULATE, *FILES]

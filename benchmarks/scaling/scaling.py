"""Measures each rank's work and traffic on 1 to 256 ranks, and prints the tables of doc/scaling.md.

Traffic is counted in the whole job, on any number of cores. Work is timed on two ranks that have the same
shares as in the whole job. Use an idle machine.
Figures are kept in traffic.json and work.json in the build
directory; delete those to measure again.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
LATENCY, BANDWIDTH, RANKS_PER_NODE = 2e-6, 10e9, 64
MEASURED, EXTRAPOLATED = (1, 4, 16, 64, 256), (1024, 4096)
OPEN_MPI = {
    "pml": "ob1,monitoring",
    "pml_monitoring_enable": "1",
    "osc": "sm",  # monitored windows cannot be shared
}


class Case(NamedTuple):
    deck: str
    part: Callable[[float], str]  # the overrides that leave this fraction of the job
    units: int  # the fewest iterations or steps to time; a simulation records at every tenth


def make_worm_subset(fraction: float) -> str:
    windows = 128 * fraction
    return f"train.batch={math.ceil(windows)} forecast.predictors={max(2, round(16 * min(windows, 1)))}"


CASES = {
    # Simulated recordings of the same shape cost the same, and need no download.
    "eigenworm_uea": Case(
        "eigenworm_uea.in data.path=builtin:worm data.test_path= data.span=0,1200 data.split=1,0,0",
        make_worm_subset,
        1,
    ),
    "particles": Case("kuramoto.in", lambda fraction: f"model.particles={round(1e8 * fraction)}", 10),
}


class Load(NamedTuple):
    """One iteration or step, on the rank that has the most of each; node_bytes leave the busiest node."""

    seconds: float
    calls: float
    messages: float
    rank_bytes: float
    node_bytes: float
    mib: float

    def exchange_seconds(self) -> float:
        return LATENCY * self.messages + (self.rank_bytes + self.node_bytes) / BANDWIDTH


def measure_workload(build: Path, case: Case, ranks: int, fraction: float, units: int) -> Load:
    deck, *overrides = f"{case.deck} {case.part(fraction)}".split()
    with tempfile.TemporaryDirectory() as output:
        command = [
            *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)),
            *(word for setting in OPEN_MPI.items() for word in ("--mca", *setting)),
            *("--mca", "mpi_yield_when_idle", str(int(ranks > 2)), "-x", "OPENBLAS_NUM_THREADS=1"),
            *("-x", f"LD_PRELOAD={build / 'libtraffic.so'}", "-x", f"MFP_TRAFFIC_UNITS={units}"),
            *(str(build / "mfp_hpc"), str(ROOT / "input" / deck), *overrides),
            *("run.checkpoint_every=never", f"run.output={output}"),
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("traffic ")]
    if len(lines) != ranks:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    loads = [Load(*map(float, line[1:])) for line in lines]
    leaving: Counter[str] = Counter()
    for line, load in zip(lines, loads, strict=True):
        leaving[line[0]] += round(load.node_bytes)
    return Load(*map(max, zip(*loads, strict=True)))._replace(node_bytes=max(leaving.values()))


def measure_cached(store: Path, name: str, ranks: int, fraction: float, units: int = 1) -> Load:
    key = f"{name} {ranks} {fraction}"
    known = json.loads(store.read_text()) if store.exists() else {}
    if key not in known:
        known[key] = measure_workload(store.parent, CASES[name], ranks, fraction, units)
        store.write_text(json.dumps(known, indent=1))
    return Load(*known[key])


def measure_work(build: Path, name: str, ranks: int) -> float:
    """Ranks that took turns on a core would evict each other's caches at every exchange."""
    timed = min(ranks, 2)
    units = CASES[name].units * max(1, min(ranks, 256) // 8)
    return measure_cached(build / "work.json", name, timed, timed / ranks, units).seconds


def measure_traffic(build: Path, name: str, ranks: int) -> Load:
    """Past 256 ranks: one node's part of the job, plus what each doubling of the nodes added on 256."""
    store, largest = build / "traffic.json", MEASURED[-1]
    if ranks <= largest:
        return measure_cached(store, name, ranks, 1.0)
    node, node_of_largest = (
        measure_cached(store, name, RANKS_PER_NODE, RANKS_PER_NODE / n) for n in (ranks, largest)
    )
    whole = measure_cached(store, name, largest, 1.0)
    growth = math.log2(ranks / RANKS_PER_NODE) / math.log2(largest / RANKS_PER_NODE)
    grown = Load(*(a + growth * (b - c) for a, b, c in zip(node, whole, node_of_largest, strict=True)))
    return grown._replace(mib=node.mib)


def print_table(build: Path, name: str) -> None:
    print(f"\n{name}\n")
    print("| Ranks | Work, ms | Memory, MiB | MPI calls | Messages | kB sent | kB off node ", end="")
    print("| Model: exchange, ms | Model: efficiency |\n" + "|--:" * 9 + "|")
    for ranks in MEASURED + EXTRAPOLATED:
        load, seconds = measure_traffic(build, name, ranks), measure_work(build, name, ranks)
        ideal = measure_work(build, name, 1) / ranks
        # A share that fits in the cache of two cores may not fit on a full node, so that gain is left out.
        efficiency = ideal / (max(seconds, ideal) + load.exchange_seconds())
        print(
            f"| {ranks:,}{'' if ranks in MEASURED else '*'} | {seconds * 1e3:,.2f} | {load.mib:,.0f} "
            f"| {load.calls:,.0f} | {load.messages:,.0f} | {load.rank_bytes / 1e3:,.1f} "
            f"| {load.node_bytes / 1e3:,.1f} | {load.exchange_seconds() * 1e3:.3f} | {efficiency:.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=" or ".join(CASES))
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--only", choices=["work", "traffic"], help="take these figures and print nothing")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    for name in arguments.cases:
        if not arguments.only:
            print_table(build, name)
            continue
        for ranks in MEASURED + EXTRAPOLATED:
            (measure_work if arguments.only == "work" else measure_traffic)(build, name, ranks)


if __name__ == "__main__":
    main()

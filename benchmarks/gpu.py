"""Checks the GPU back end against the CPU, runs it under compute-sanitizer, and times it against its peers.

Times are medians over the rounds, on one rank and one GPU. The ratio is the fastest peer's time over ours.
"""

import argparse
import fnmatch
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from run import HERE, MPIRUN, Timing, format_duration, run_deck
from workloads import BSDE, Workload, make_simulation_workload

STAGES = ("checks", "sanitizer", "timings")
GPU_FRAMEWORKS = ("torch-graph", "jax-unroll", "jax")
UNIT_TESTS = (
    "test_backend",
    "test_device_ranks",
    "test_tape_double",
    "test_deeponet_double",
    "test_predictors_ranks",
)
SHORT_TRAINING = "control.verify=false train.iterations=2 model.steps=3 model.particles=300"

# Between them, these runs launch every kind of kernel.
SANITIZED_DECKS = (
    "flocking.in model.particles=301 model.steps=3",
    "karate.in run.task=simulate equations.policy.a=0 model.particles=100 model.steps=3",
    "bench/simulate-edges.in model.steps=3",
    "bench/simulate-smooth.in graphons.G=min(u,v) model.particles=5001 model.steps=3",
    f"bench/control-small.in control.reduce_variance=true {SHORT_TRAINING}",
    f"{BSDE} {SHORT_TRAINING}",
    "bench/operator.in train.iterations=2",
    "bench/forecast-small.in train.iterations=2 forecast.steps=4",
)


def make_gpu_simulation(model: str, particle_count: int, step_count: int) -> Workload:
    workload = make_simulation_workload(model, model, particle_count, step_count)
    peers = dict(workload.peers)
    if model == "flocking":
        peers = {"jax-fused": f"{peers['jax']} --fused", "jax": f"{peers['jax']} --block 4000"}
    if model == "smooth":
        peers = {"jax-fused": f"{peers['jax']} --fused"}
    if model in ("kuramoto", "smooth", "flocking"):
        peers["torch-compile"] = f"simulate_torch.py {model} {particle_count} {step_count}"
    return replace(workload, peers=peers)


def make_training(name: str, deck: str, script: str, arguments: str) -> Workload:
    peers = {framework: f"{script} {framework} {arguments}" for framework in GPU_FRAMEWORKS}
    return Workload(name, f"{deck} train.precision=tf32 train.iterations=20", peers)


WORKLOADS = [
    make_gpu_simulation("kuramoto", 100_000_000, 50),
    make_gpu_simulation("smooth", 100_000_000, 50),
    make_gpu_simulation("flocking", 32_000, 50),
    make_gpu_simulation("network", 100_000_000, 50),
    make_gpu_simulation("edges", 100_000, 500),
    # The sizes of eigenworm_uea.in, on simulated data.
    make_training(
        "eigenworm",
        "bench/forecast-paper.in train.batch=128",
        "forecast.py",
        "--batch 128 --steps 240 --width 256 --blocks 3",
    ),
    *(
        make_training(
            f"{name}-{count}",
            f"{deck} control.verify=false model.particles={count}",
            f"{name}.py",
            f"--particles {count}",
        )
        for count in (1 << 16, 1 << 20)
        for name, deck in (("control", "bench/control-large.in"), ("bsde", BSDE))
    ),
]


def run_check(command: list[object]) -> bool:
    """Prints the verdict, and the output of a failure."""
    words = [str(word) for word in command]
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    print("FAILED" if result.returncode else "passed", shlex.join(words), flush=True)
    if result.returncode:
        print(result.stdout[-4000:], flush=True)
    return result.returncode == 0


def list_checks(build: Path) -> list[list[object]]:
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    commands: list[list[object]] = [[build / "tests" / name] for name in UNIT_TESTS]
    commands.append([*MPIRUN, 3, build / "tests/test_device_ranks"])
    commands += ([*pytest, path] for path in sorted(HERE.parent.glob("tests/system/test_*devices.py")))
    return commands


def list_sanitizer_runs(build: Path, directory: Path) -> list[list[object]]:
    commands: list[list[object]] = []
    for tool in ("memcheck", "racecheck", "synccheck"):
        launcher = [*MPIRUN, 1, "compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        commands.append([*launcher, build / "tests/test_device_ranks"])
        for index, deck in enumerate(SANITIZED_DECKS):
            name, *overrides = deck.split()
            overrides += ["run.device=gpu", f"run.output={directory / f'{tool}-{index}'}"]
            commands.append([*launcher, build / "mfp_hpc", HERE.parent / "input" / name, *overrides])
    return commands


class Peer:
    """A peer's process. It compiles at once, and touches the GPU's bulk memory only in its turn."""

    def __init__(self, command: str, directory: Path) -> None:
        script, *arguments = shlex.split(command)
        self.command = command
        self.process = subprocess.Popen(
            [sys.executable, str(HERE / "peers" / script), *arguments],
            cwd=directory,
            env=os.environ | {"MFP_PEER_WAITS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def wait_until_compiled(self) -> None:
        assert self.process.stdout
        self.process.stdout.readline()

    def measure_time(self) -> Timing:
        """The median of at least three calls; infinite if the peer fails, as for lack of memory."""
        output = self.process.communicate("\n")[0]
        if self.process.returncode:
            print(f"the peer `{self.command}` failed", file=sys.stderr)
            return Timing(math.inf, math.nan)
        result = json.loads(output.splitlines()[-1])
        return Timing(result["seconds"], result["device_peak_mib"])


def time_workload(
    workload: Workload, peers: Mapping[str, Peer], options: argparse.Namespace, directory: Path
) -> str:
    """Returns a row of the table."""
    assert workload.seconds
    deck = f"{workload.deck} run.device=gpu"
    timings = {name: peer.measure_time() for name, peer in peers.items()}
    summaries = [run_deck(options.build, deck, directory / "out", 1) for _ in range(options.rounds)]
    seconds = statistics.median(map(workload.seconds, summaries))
    fastest, *others = sorted(timings, key=lambda name: timings[name].seconds)
    cells = [
        workload.name,
        format_duration(seconds),
        f"{format_duration(timings[fastest].seconds)} ({fastest})",
        f"{timings[fastest].seconds / seconds:.2f}",
        f"{summaries[0]['device_peak_mib']:.0f}",
        f"{timings[fastest].mib:.0f}",
        ", ".join(f"{format_duration(timings[name].seconds)} ({name})" for name in others),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of workloads, with wildcards")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=HERE.parent / "build")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", help="run only the peers with these names")
    options = parser.parse_args()
    workloads = [
        replace(w, peers={name: line for name, line in w.peers.items() if name in (options.peers or w.peers)})
        for w in WORKLOADS
        if "timings" in options.stages
        and any(fnmatch.fnmatch(w.name, pattern) for pattern in options.patterns)
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        os.environ |= {"MFP_TEST_DEVICE": "gpu", "MFP_BUILD": str(options.build)}
        commands = list_checks(options.build) if "checks" in options.stages else []
        commands += list_sanitizer_runs(options.build, directory) if "sanitizer" in options.stages else []
        for prepare in {workload.prepare for workload in workloads if workload.prepare}:
            prepare(directory)
        peers = [{name: Peer(line, directory) for name, line in w.peers.items()} for w in workloads]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as executor:
            verdicts = list(executor.map(run_check, commands))
        for workload_peers in peers:
            for peer in workload_peers.values():
                peer.wait_until_compiled()
        if workloads:
            print("\n| Workload | mfp_hpc | Fastest peer | Ratio | MiB | Its MiB | Other peers |")
            print("|---" * 7 + "|")
        for workload, workload_peers in zip(workloads, peers, strict=True):
            print(time_workload(workload, workload_peers, options, directory), flush=True)
    sys.exit(0 if all(verdicts) else f"{verdicts.count(False)} of {len(verdicts)} checks failed")


if __name__ == "__main__":
    main()

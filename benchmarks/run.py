"""Times mfp_hpc and its peers in turn on the same cores, and prints a Markdown table.

Each time is the median of the rounds. The ratio is the fastest peer's time over ours.
"""

import argparse
import fnmatch
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from workloads import WORKLOADS, Summary, Workload

HERE = Path(__file__).resolve().parent
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n")
VARIANT_COLUMNS = {"one rank": "One rank / ours", "avx2": "AVX2 / ours", "baseline": "Baseline / ours"}


class Timing(NamedTuple):
    seconds: float
    mib: float
    flops: float = 0


def run_command(
    command: Sequence[object], directory: Path, environment: Mapping[str, str] = os.environ
) -> tuple[str, float]:
    """The last line of output, and the peak memory in MiB."""
    command_line = [str(word) for word in command]
    with (directory / "stdout").open("w+") as output, (directory / "stderr").open("w+") as errors:
        process = subprocess.Popen(command_line, cwd=directory, env=environment, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{shlex.join(command_line)} failed:\n{(directory / 'stderr').read_text()}")
    return (directory / "stdout").read_text().splitlines()[-1], usage.ru_maxrss / 1024


def run_deck(build: Path, deck: str, output: Path, ranks: int, isa: str = "") -> Summary:
    name, *overrides = shlex.split(deck)
    if ranks == 1:
        overrides = [word for word in overrides if not word.startswith("run.ranks_per_population")]
    shutil.rmtree(output, ignore_errors=True)
    command = [
        *MPIRUN,
        ranks,
        build / "mfp_hpc",
        HERE.parent / "input" / name,
        f"run.output={output}",
        *overrides,
    ]
    run_command(command, output.parent, os.environ | ({"MFP_ISA": isa} if isa else {}))
    summary: Summary = json.loads((output / "summary.json").read_text())
    return summary


def time_mfp(build: Path, workload: Workload, directory: Path, ranks: int, isa: str = "") -> Timing:
    started = time.perf_counter()
    summary = run_deck(build, workload.deck, directory / "out", ranks, isa)
    seconds = workload.seconds(summary) if workload.seconds else time.perf_counter() - started
    return Timing(seconds, ranks * summary["peak_mib"])


def time_peer(workload: Workload, name: str, directory: Path) -> Timing:
    script, *arguments = shlex.split(workload.peers[name])
    started = time.perf_counter()
    line, mib = run_command([sys.executable, HERE / "peers" / script, *arguments], directory)
    result = json.loads(line) if workload.seconds else {"seconds": time.perf_counter() - started}
    return Timing(result["seconds"], mib, result.get("flops", 0))


def measure_workload(workload: Workload, options: argparse.Namespace, directory: Path) -> dict[str, Timing]:
    """The median timing of "ours", of "one rank" and "avx2" if asked for, and of the fastest peers."""
    if workload.prepare:
        workload.prepare(directory)
    if workload.before:  # A later release reads the files of an earlier one.
        run_deck(options.baseline or options.build, workload.before, directory / "before", options.ranks)
    timers = {"ours": partial(time_mfp, options.build, workload, directory, options.ranks)}
    if options.scaling:
        timers["one rank"] = partial(time_mfp, options.build, workload, directory, 1)
    if options.avx2:
        timers["avx2"] = partial(timers["ours"], "avx2")
    if options.baseline:
        timers["baseline"] = partial(time_mfp, options.baseline, workload, directory, options.ranks)
    peers = list(workload.peers)[: options.peers]
    timers |= {name: partial(time_peer, workload, name, directory) for name in peers}
    timings: dict[str, list[Timing]] = {name: [] for name in timers}
    for _ in range(options.rounds):
        for name, values in timings.items():
            values.append(timers[name]())
        # A peer far behind another is not run again.
        best = {name: min(timings[name]).seconds for name in peers if name in timings}
        for name, seconds in best.items():
            if seconds > 1.3 * min(best.values()):
                del timings[name]
    return {name: sorted(values)[len(values) // 2] for name, values in timings.items()}


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def format_row(workload: Workload, timings: Mapping[str, Timing], peak_gflops: float) -> dict[str, str]:
    ours = timings["ours"]
    row = {"Workload": workload.name, "mfp_hpc": format_duration(ours.seconds), "MiB": f"{ours.mib:.0f}"}
    if peers := [name for name in workload.peers if name in timings]:
        name = min(peers, key=lambda name: timings[name])
        peer = timings[name]
        row["Fastest peer"], row["Its MiB"] = f"{format_duration(peer.seconds)} ({name})", f"{peer.mib:.0f}"
        row["Ratio"] = f"{peer.seconds / ours.seconds:.2f}"
        if peer.flops:
            row["Of GEMM peak"] = f"{peer.flops / ours.seconds / 1e9 / peak_gflops:.0%}"
    for name, column in VARIANT_COLUMNS.items():
        if name in timings:
            row[column] = f"{timings[name].seconds / ours.seconds:.2f}"
    if "baseline" in timings:
        row["Baseline MiB"] = f"{timings['baseline'].mib:.0f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of workloads, with wildcards")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=HERE.parent / "build")
    parser.add_argument("--ranks", type=int, default=2, help="and cores, for the peers too")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", type=int, help="run only the first so many of each workload's peers")
    parser.add_argument("--scaling", action="store_true", help="also time one rank")
    parser.add_argument("--avx2", action="store_true", help="also time the AVX2 kernels")
    parser.add_argument("--baseline", type=lambda path: Path(path).resolve(), help="also time this build")
    options = parser.parse_args()
    chosen = [w for w in WORKLOADS if any(fnmatch.fnmatch(w.name, pattern) for pattern in options.patterns)]
    if not chosen:
        parser.error(f"no such workload; there are {', '.join(w.name for w in WORKLOADS)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.ranks])

    columns = ["Workload", "mfp_hpc", "Fastest peer", "Ratio", "MiB", "Its MiB", "Of GEMM peak"]
    columns += ["One rank / ours"] * options.scaling + ["AVX2 / ours"] * options.avx2
    columns += ["Baseline / ours", "Baseline MiB"] * bool(options.baseline)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        peak_gflops = float(run_command([*MPIRUN, options.ranks, options.build / "gemm_peak"], directory)[0])
        print(f"GEMM peak of {options.ranks} cores in float32: {peak_gflops:.0f} GFLOP/s\n")
        print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
        for workload in chosen:
            row = format_row(workload, measure_workload(workload, options, directory), peak_gflops)
            print("|", " | ".join(row.get(column, "") for column in columns), "|", flush=True)


if __name__ == "__main__":
    main()

"""Checks that the learning methods find the right control on hard models, for several seeds.

`decks` runs the models of tests/cases/control against their known costs. `random` generates one-state models
with bounds, wells and couplings, and compares Deep Graphon with the grid solver, with and without the grid as
its verification. Prints a Markdown table, and exits nonzero if a default run returns a wrong answer.
"""

import argparse
import fnmatch
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DECK_DIRECTORY = ROOT / "tests" / "cases" / "control"
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n")
TOLERANCE = 0.01


class Case(NamedTuple):
    name: str
    deck_name: str
    expected_cost: float | None  # None if the run must fail
    overrides: tuple[str, ...] = ()
    tolerance: float = TOLERANCE
    expected_message: str | None = None  # a failure with this text is a right outcome


class Outcome(NamedTuple):
    summary: dict[str, Any] | None  # None if the run failed
    error_message: str
    seconds: float
    cpu_seconds: float

    def format_times(self) -> str:
        return f"{self.seconds:.0f} s, CPU {self.cpu_seconds:.0f} s"


CASES = [
    Case("graphon_sis", "graphon_sis", 21.249),
    Case("savings", "savings", 7.5706, tolerance=0.005),
    Case("savings_clipped", "savings_clipped", None, expected_message="boundary.x"),
    Case("savings_constrained", "savings_clipped", 7.5706, ("equations.boundary.x=constrain",), 0.005),
    Case("distant_target", "distant_target", 4.560),
    Case("distant_target_bsde", "distant_target", 4.560, ("control.method=deep_bsde",)),
    Case("default_control", "default_control", 0.6973),
    Case("schroedinger_bridge", "schroedinger_bridge", 2.7190),
    Case("merton_unbounded", "merton", 0.5488, ("equations.bounds.a=-inf,inf",), expected_message="singular"),
    # The known cost is for continuous time, and the deck's steps add a few per cent.
    Case("crowd_door", "crowd_door", 5.28, ("train.iterations=1000",), 0.05),
    # These two costs are the grid's and Riccati's, for the decks' steps.
    Case("arctan_fbsde", "arctan_fbsde", -0.34126),
    Case("execution", "execution", 38.2013),
    Case("capped_rate", "capped_rate", 0.60727),
    Case("graphon_sir", "graphon_sir", 8.2507),
    Case("kuramoto_game", "kuramoto_game", 2.6831),
    Case("merton", "merton", 0.5488),
]


def get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_deck(options: argparse.Namespace, deck_path: Path, overrides: Sequence[str]) -> Outcome:
    output_directory = options.working_directory / "out"
    shutil.rmtree(output_directory, ignore_errors=True)
    launcher = [*MPIRUN, str(options.ranks)] if options.ranks > 1 else []
    command = [*launcher, options.program, deck_path, f"run.output={output_directory}", *overrides]
    start_time, start_cpu_seconds = time.monotonic(), get_child_cpu_seconds()
    process = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    times = time.monotonic() - start_time, get_child_cpu_seconds() - start_cpu_seconds
    if process.returncode:
        return Outcome(None, process.stderr.strip().partition("\n")[0], *times)
    return Outcome(json.loads((output_directory / "summary.json").read_text()), "", *times)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def is_right_outcome(case: Case, outcome: Outcome) -> bool:
    if outcome.summary is None:
        return case.expected_message is not None and case.expected_message in outcome.error_message
    if case.expected_cost is None:
        return False
    return bool(abs(outcome.summary["cost"] / case.expected_cost - 1) <= case.tolerance)


def check_decks(options: argparse.Namespace) -> bool:
    cases = [case for case in CASES if fnmatch.fnmatch(case.name, options.pattern)]
    wrong_count = 0
    print_header("Case", "Seed", "Cost or error", "Expected", "Verification", "Right", "Time")
    for case in cases:
        for seed in options.seeds:
            overrides = (*case.overrides, f"run.seed={seed}", *options.overrides)
            outcome = run_deck(options, DECK_DIRECTORY / f"{case.deck_name}.in", overrides)
            summary, is_right = outcome.summary, is_right_outcome(case, outcome)
            wrong_count += not is_right
            result = f"{summary['cost']:.5g}" if summary else outcome.error_message
            verification = summary["verification"] if summary else ""
            print_row(
                case.name,
                seed,
                result,
                case.expected_cost,
                verification,
                is_right,
                outcome.format_times(),
            )
    return bool(cases) and wrong_count == 0


def generate_deck(seed: int) -> str:
    """A model with two or three wells, and at random a bounded control, a coupled drift and a game."""
    generator = random.Random(seed)

    def sample(lower: float, upper: float) -> str:
        return f"({generator.uniform(lower, upper):.3f})"

    wells = " - ".join(
        f"{sample(1, 6)}*exp(-{sample(1, 4)}*(x - {sample(-3, 3)})^2)"
        for _ in range(generator.choice((2, 3)))
    )
    drift = generator.choice(("0", f"{sample(0, 0.8)}*(m - x)", f"{sample(-1, 1)}*sin(x)"))
    bounds = generator.choice(("-inf, inf", f"{sample(-3, -0.5)}, {sample(0.5, 3)}", f"0, {sample(1, 4)}"))
    graphon = generator.choice(("1", "exp(-u*v)", "2*(1 - max(u, v))"))
    return f"""
[run]
task = control
[model]
states = x
controls = a
horizon = 1
steps = 20
[graphons]
G = {graphon}
[equations]
m = mean(G, x)
initial.x = {sample(-0.5, 0.5)} + {sample(-1, 1)}*(u - 0.5) + {sample(0.1, 0.4)}*normal()
drift.x = a + {drift}
diffusion.x = {sample(0.2, 0.7)}
bounds.a = {bounds}
running_cost = {sample(0.1, 0.6)}*a^2 + {sample(0, 0.5)}*(x - m)^2
terminal_cost = 8 + 0.05*x^2 - {wells}
[control]
equilibrium = {generator.choice(("social", "social", "nash"))}
"""


def classify_outcome(outcome: Outcome, grid_cost: float, is_game: bool) -> str:
    if outcome.summary is None:
        return "failed"
    gap = outcome.summary["cost"] / grid_cost - 1
    if abs(gap) <= TOLERANCE:
        return "right"
    # A game may have several equilibria, and the grid's social optimum may be a local one.
    return "different" if is_game else "wrong" if gap > 0 else "better"


def check_random_models(options: argparse.Namespace) -> bool:
    variants = {"default": (), "restarts": ("control.compare=false",)}
    counts: dict[str, Counter[str]] = {name: Counter() for name in variants}
    deck_path = options.working_directory / "random.in"
    print_header("Model", "Equilibrium", "Grid", *variants)
    for seed in range(options.first_model, options.first_model + options.model_count):
        deck = generate_deck(seed)
        deck_path.write_text(deck)
        is_game = "nash" in deck
        grid = run_deck(options, deck_path, ["control.method=grid"])
        cells = [f"{grid.summary['cost']:.5g}" if grid.summary else grid.error_message]
        for name, overrides in variants.items():
            outcome = run_deck(options, deck_path, [*overrides, *options.overrides])
            verdict = classify_outcome(outcome, grid.summary["cost"], is_game) if grid.summary else "unknown"
            counts[name][verdict] += 1
            result = f"{outcome.summary['cost']:.5g}" if outcome.summary else outcome.error_message
            cells.append(f"{result}, {verdict}, {outcome.format_times()}")
        print_row(seed, "nash" if is_game else "social", *cells)
    for name, counter in counts.items():
        print(f"{name}: {dict(counter)}")
    return counts["default"]["wrong"] == 0 and counts["default"]["right"] >= 0.9 * options.model_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=("decks", "random"))
    parser.add_argument("overrides", nargs="*", help="deck settings for every learning run")
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "mfp_hpc")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--pattern", default="*", help="names of the decks' cases, with wildcards")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5], help="of the decks' runs")
    parser.add_argument("--first-model", type=int, default=1, help="seed of the first random model")
    parser.add_argument("--model-count", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as working_directory:
        options.working_directory = Path(working_directory)
        has_passed = check_decks(options) if options.suite == "decks" else check_random_models(options)
    if not has_passed:
        sys.exit("some outcomes are not as expected")


if __name__ == "__main__":
    main()

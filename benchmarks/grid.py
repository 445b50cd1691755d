"""Times control.method = grid on one rank against other solvers of the same problems, without start-up.

`references DIRECTORY` compares it with a directory of NumPy and SciPy solvers, one module for each model,
at the accuracy that each of them reaches. `mfglib` compares it with every algorithm of MFGLib on a
finite-state epidemic game, at the exploitability that the grid reaches; run that with a Python that has
MFGLib. `accuracy` compares the default results on several rank counts with Riccati and with the stored
values of those solvers. Prints a Markdown table.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DECK_DIRECTORIES = (ROOT / "input", ROOT / "tests" / "cases" / "control")
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n")
BLOCK_COUNT = 16


class Case(NamedTuple):
    deck_name: str
    module_name: str
    solve: Callable[[Any], float]  # takes the module, and solves this deck's problem alone
    tolerance: float  # the reference's stated precision, relative to the cost
    observable: str | None = None  # the compared value, if it is not the cost


CASES = (
    Case("arctan_fbsde", "arctan_fbsde", lambda m: m.compute_values()["mean_at_end"], 3e-4, "position"),
    Case("capped_rate", "capped_rate", lambda m: m.compute_values()["cost"], 1e-4),
    Case("crowd_density", "crowd_local", lambda m: m.finite_horizon(0, 256)["cost"], 2e-3),
    Case("crowd_door", "crowd_door", lambda m: m.solve(1, 100, 0.03), 2e-3),
    Case("default_control", "default_control", lambda m: m.discrete(50), 2e-3),
    Case("graphon_sir", "graphon_sir", lambda m: m.solve(200)[0], 5e-5),
    Case("epidemic_game", "graphon_sir", lambda m: m.solve(200)[0], 5e-5),
    Case("graphon_sis", "graphon_sis", lambda m: m.compute_values()["cost"], 2e-3),
    Case("sis_finite", "graphon_sis", lambda m: m.compute_values()["cost"], 2e-3),
    Case("huggett", "huggett", lambda m: m.compute_values()["interest_rate"], 2e-4, "interest_rate"),
    Case("kuramoto_game", "kuramoto_game", lambda m: m.finite_horizon(2)["cost"], 4e-4),
    Case("kuramoto_stationary", "kuramoto_game", lambda m: m.stationary_order(2), 1e-4, "order"),
    Case("savings", "savings", lambda m: m.compute_values()["cost"], 2e-4),
)


# For the decks' own steps: the cost or the named observable, from the NumPy and SciPy solvers.
REFERENCE_VALUES = (
    ("arctan_fbsde", "position", 0.650034),
    ("capped_rate", None, 0.6072729),
    ("crowd_density", None, -0.179153),
    ("default_control", None, 0.697315),
    ("epidemic_game", None, 8.250688),
    ("graphon_sir", None, 8.250688),
    ("graphon_sis", None, 21.24898),
    ("kuramoto_game", None, 2.683062),
    ("savings", None, 7.570616),
    ("schroedinger_bridge", None, 2.718981),
    ("sis_finite", None, 21.24898),
)
LINEAR_QUADRATIC_DECKS = ("homogeneous", "systemic_risk", "cross_term", "core_periphery", "execution")


def run_grid(
    program: Path, deck: Path, overrides: Sequence[str], repeat_count: int, rank_count: int = 1
) -> dict[str, Any]:
    """Returns the summary of the fastest of `repeat_count` runs."""
    summaries = []
    for _ in range(repeat_count):
        with tempfile.TemporaryDirectory() as directory:
            settings = ("control.method=grid", "control.verify=false", "control.compare=false")
            launcher = [*MPIRUN, str(rank_count)] if rank_count > 1 else []
            command = [
                *launcher,
                str(program),
                str(deck),
                *settings,
                *overrides,
                f"run.output={directory}/run",
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            summaries.append(json.loads(Path(directory, "run", "summary.json").read_text()))
    fastest: dict[str, Any] = min(summaries, key=lambda summary: summary["grid_seconds"])
    return fastest


def find_deck(name: str) -> Path:
    return next(path for directory in DECK_DIRECTORIES if (path := directory / f"{name}.in").exists())


def compare_with_references(program: Path, directory: Path, repeat_count: int) -> None:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(directory))
    print("| Deck | Grid | Reference | Grid, s | Reference, s | Ratio |\n|---|---|---|---|---|---|")
    for case in CASES:
        module = importlib.import_module(case.module_name)
        durations = []
        for _ in range(repeat_count):
            start = time.perf_counter()
            expected = float(case.solve(module))
            durations.append(time.perf_counter() - start)
        summary = run_grid(
            program, find_deck(case.deck_name), [f"grid.tolerance={case.tolerance}"], repeat_count
        )
        value = summary["observables"][case.observable] if case.observable else summary["cost"]
        seconds = summary["grid_seconds"]
        print(
            f"| `{case.deck_name}` | {value:.6g} | {expected:.6g} | {seconds:.3f} | {min(durations):.3f} | "
            f"{min(durations) / seconds:.2g} |",
            flush=True,
        )


def check_accuracy(program: Path, rank_counts: Sequence[int]) -> None:
    """Prints the relative errors, and exits nonzero if one exceeds 1e-4 for Riccati, or else 2e-3."""
    missed = []

    def compare(
        name: str, overrides: Sequence[str], observable: str | None, expected: float, tolerance: float
    ) -> None:
        summaries = [run_grid(program, find_deck(name), overrides, 1, count) for count in rank_counts]
        values = [
            summary["observables"][observable] if observable else summary["cost"] for summary in summaries
        ]
        errors = [abs(value / expected - 1) for value in values]
        cells = [" ".join((name, *overrides)), f"{expected:.7g}", *(f"{error:.1e}" for error in errors)]
        print("|", " | ".join(cells), "|", flush=True)
        if not all(error <= tolerance for error in errors):
            missed.append(name)

    print("| Deck | Expected |", " | ".join(f"{count} ranks" for count in rank_counts), "|")
    print("|---" * (2 + len(rank_counts)) + "|")
    for name in LINEAR_QUADRATIC_DECKS:
        for equilibrium in ("social", "nash"):
            overrides = [f"control.equilibrium={equilibrium}"]
            exact = run_grid(program, find_deck(name), [*overrides, "control.compare=true"], 1)
            compare(name, overrides, None, exact["riccati_discrete_cost"], 1e-4)
    for name, observable, expected in REFERENCE_VALUES:
        compare(name, (), observable, expected, 2e-3)
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


def create_epidemic_environment() -> Any:
    """Returns sis_finite.in on BLOCK_COUNT blocks of labels, with the state (block, infected), vectorised."""
    torch = importlib.import_module("torch")
    labels = (torch.arange(BLOCK_COUNT) + 0.5) / BLOCK_COUNT
    graphon = 1 - torch.maximum(labels[:, None], labels)
    blocks = torch.arange(BLOCK_COUNT)
    rewards = -torch.tensor([[0.0, 0.5], [2.0, 2.0]]).repeat(BLOCK_COUNT, 1, 1)
    fixed = torch.zeros(BLOCK_COUNT, 2, BLOCK_COUNT, 2, 2)  # next state, state, action
    fixed[blocks, 0, blocks, 1] = 0.2
    fixed[blocks, 1, blocks, 1] = 0.8
    fixed[blocks, 0, blocks, 0, 1] = 1

    def compute_transitions(_environment: Any, _step: int, flow: Any) -> Any:
        risk = (0.8 * graphon @ flow[:, 1].sum(dim=-1)).to(fixed.dtype)
        transitions = fixed.clone()
        transitions[blocks, 1, blocks, 0, 0] = risk
        transitions[blocks, 0, blocks, 0, 0] = 1 - risk
        return transitions

    return importlib.import_module("mfglib.env").Environment(
        T=49,
        S=(BLOCK_COUNT, 2),
        A=(2,),
        mu0=torch.full((BLOCK_COUNT, 2), 0.5 / BLOCK_COUNT),
        r_max=2.0,
        reward_fn=lambda *_: rewards,
        transition_fn=compute_transitions,
    )


def time_algorithm(algorithm: Any, environment: Any, target: float, timeout: float) -> tuple[float, float]:
    """Returns the seconds until the exploitability is at most `target` or the timeout, and the lowest one."""
    iteration_count = 2
    while True:  # MFGLib limits iterations and not time, so the limit grows until a run is long enough.
        _, scores, times = algorithm.solve(environment, max_iter=iteration_count, atol=target, rtol=0)
        if min(scores) <= target or times[-1] >= timeout or len(scores) <= iteration_count:
            return times[-1], min(scores)
        iteration_count = int(iteration_count * min(1.2 * timeout / times[-1], 30)) + 1


def compare_with_mfglib(program: Path, repeat_count: int, timeout: float) -> None:
    library = importlib.import_module("mfglib.alg")
    graphon = f"graphons.G=1 - (floor({BLOCK_COUNT}*max(u, v)) + 0.5)/{BLOCK_COUNT}"
    summary = run_grid(program, find_deck("sis_finite"), [graphon], repeat_count)
    target, grid_seconds = summary["exploitability"], summary["grid_seconds"]
    algorithms = {
        **{f"FictitiousPlay({step})": library.FictitiousPlay(step) for step in (0.0, 0.01, 0.05)},
        **{
            f"OnlineMirrorDescent({step})": library.OnlineMirrorDescent(step) for step in (0.1, 0.3, 1.0, 3.0)
        },
        **{f"PriorDescent({eta}, 5)": library.PriorDescent(eta, 5) for eta in (0.3, 1.0, 3.0)},
        "MFOMO()": library.MFOMO(),
        "OccupationMeasureInclusion()": library.OccupationMeasureInclusion(),
    }
    environment = create_epidemic_environment()
    print("| Solver | Exploitability | Seconds | Ratio |\n|---|---|---|---|")
    print(f"| grid | {target:.3g} | {grid_seconds:.3f} | 1 |")
    for name, algorithm in algorithms.items():
        seconds, lowest = time_algorithm(algorithm, environment, target, timeout)
        prefix = "over " if lowest > target else ""
        print(
            f"| {name} | {lowest:.3g} | {prefix}{seconds:.2f} | {prefix}{seconds / grid_seconds:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "mfp_hpc")
    parser.add_argument("--repeats", type=int, default=3, help="runs of which the fastest counts")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("references").add_argument("directory", type=Path)
    commands.add_parser("accuracy").add_argument("--ranks", type=int, nargs="+", default=[1, 2, 5])
    commands.add_parser("mfglib").add_argument(
        "--timeout", type=float, default=10, help="seconds for each algorithm"
    )
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if arguments.command == "references":
        compare_with_references(arguments.program, arguments.directory, arguments.repeats)
    elif arguments.command == "accuracy":
        check_accuracy(arguments.program, arguments.ranks)
    else:
        compare_with_mfglib(arguments.program, arguments.repeats, arguments.timeout)


if __name__ == "__main__":
    main()

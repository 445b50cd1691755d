"""The forecasting cases, the ablation, and Park and Kong's three studies. Each prints a Markdown table.

Runs are kept under --output, so the same command goes on from where it stopped.
"""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from run import HERE, MPIRUN, run_command
from workloads import Summary

Row = dict[str, str]


class Case(NamedTuple):
    rival: float  # the least test MSE of ridge regression, a GRU and S4D
    windows: int
    last_value: float


CASES = {
    "worm": Case(0.146368, 6697, 0.841387),
    "worm-long": Case(0.430525, 6481, 0.896887),
    "humanoid": Case(0.069051, 2538, 1.671146),
    "beijing": Case(0.413696, 84000, 0.6672),
    "physionet": Case(0.405908, 800, 0.553145),
    "etth1": Case(0.38148, 2785, 1.294371),
}
DEFAULTS = (
    "forecast.agent=particles",
    "forecast.members=",
    "forecast.branch_size=1",
    "forecast.augmentation=0.2",
    "forecast.coupling=auto",
    "forecast.refit=false",
    *(f"train.{key}=auto" for key in ("iterations", "validate_every", "learning_rate", "weight_decay")),
)
PAPER = ("forecast.agent=paper",)
AGENTS: dict[str, Sequence[str]] = {"Particles": (), "Paper's": PAPER}
ABLATIONS = {
    "Particles": (),
    "No graphon": ("forecast.coupling=none",),
    "Point forecast and interval": ("forecast.agent=cylindrical", "forecast.coupling=none"),
}


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.misses: list[str] = []

    def decks(self, *default_decks: str) -> Sequence[str]:
        return self.options.decks or default_decks

    def get_output_directory(self, deck: str, settings: Sequence[str], seed: int) -> Path:
        command_line = [Path(deck).stem, *(re.sub(r"\w+\.(?=\w+=)", "", s) for s in settings if "/" not in s)]
        return Path(self.options.output, ",".join([*command_line, f"seed={seed}"])).resolve()

    def run(self, deck: str, settings: Sequence[str], seed: int) -> Summary:
        path = HERE.parent / f"input/bench/{deck}.in" if deck in CASES else Path(deck).resolve()
        directory = self.get_output_directory(deck, settings, seed)
        directory.parent.mkdir(parents=True, exist_ok=True)
        program = [*MPIRUN, self.options.ranks, self.options.build / "mfp_hpc"]
        run_command(
            [*program, path, *settings, f"run.seed={seed}", f"run.output={directory}"], directory.parent
        )
        summary: Summary = json.loads((directory / "summary.json").read_text())
        return summary

    def runs(self, deck: str, *settings: str) -> list[Summary]:
        return [self.run(deck, settings, seed) for seed in range(self.options.seeds)]

    def evaluations(self, deck: str, trained: Sequence[str], *settings: str) -> list[Summary]:
        """Scores the models of runs with the settings `trained` again, under further settings."""
        self.runs(deck, *trained)
        return [
            self.run(
                deck,
                (
                    *trained,
                    "run.mode=evaluate",
                    *settings,
                    f"run.load={self.get_output_directory(deck, trained, seed)}",
                ),
                seed,
            )
            for seed in range(self.options.seeds)
        ]

    def expect(self, holds: bool, miss: str) -> None:
        if not holds:
            self.misses.append(miss)


def mean(runs: Sequence[Summary], key: str) -> float:
    return statistics.fmean(run[key] for run in runs)


def format_metric(runs: Sequence[Summary], key: str = "test_mse") -> str:
    """The mean, and with several seeds their standard deviation."""
    spread = f" ± {statistics.stdev(run[key] for run in runs):.4f}" if len(runs) > 1 else ""
    return f"{mean(runs, key):.4f}{spread}"


def scores(bench: Bench, deck: str, runs: Sequence[Summary]) -> Row:
    fair = all(run["validation_mse"] <= run["validation_linear_mse"] for run in runs)
    bench.expect(fair, f"{deck} loses to ridge regression on validation")
    bench.expect(mean(runs, "test_mse") <= 1.03 * mean(runs, "linear_mse"), f"{deck} is 3% behind ridge")
    bench.expect(0.85 <= mean(runs, "coverage_90") <= 0.95, f"{deck} has miscalibrated intervals")
    return {
        "Case": deck,
        "Context": f"{mean(runs, 'context'):.0f}",
        "Test MSE": format_metric(runs),
        "Test MAE": f"{mean(runs, 'test_mae'):.4f}",
        "Own ridge": f"{mean(runs, 'linear_mse'):.4f}",
        "Last value": f"{mean(runs, 'last_value_mse'):.4f}",
        "Coverage": f"{mean(runs, 'coverage_90'):.3f}",
    }


def cases(bench: Bench) -> Iterator[Row]:
    """The six decks of input/bench against their best rivals."""
    for deck in bench.decks(*CASES):
        runs, case = bench.runs(deck), CASES[deck]
        same = (
            runs[0]["test_windows"] == case.windows
            and abs(runs[0]["last_value_mse"] - case.last_value) < 1e-5
        )
        bench.expect(same, f"{deck} is not scored on its rivals' windows")
        bench.expect(mean(runs, "test_mse") < case.rival, f"{deck} loses to its rival")
        yield scores(bench, deck, runs) | {"Best rival": f"{case.rival:.4f}"}


def defaults(bench: Bench) -> Iterator[Row]:
    """The same data, with everything but the horizon left to the program."""
    for deck in bench.decks(*CASES):
        yield scores(bench, deck, bench.runs(deck, *DEFAULTS, "data.context=auto"))


def ablation(bench: Bench) -> Iterator[Row]:
    """What the graphon adds, and what the particles add to a point forecast and to independent leads."""
    columns = {
        "MSE": "test_mse",
        "CRPS": "test_crps",
        "CRPS of totals": "test_total_crps",
        "With independent leads": "independent_total_crps",
    }
    for deck in bench.decks("worm", "beijing"):
        for name, settings in ABLATIONS.items():
            if name != "No graphon" or deck != "worm":
                runs = bench.runs(deck, *settings)
                metrics = {title: format_metric(runs, key) for title, key in columns.items()}
                yield {"Case": deck, "Model": name} | metrics


def horizon(bench: Bench) -> Iterator[Row]:
    """Long horizons: the first 80% of each window forecasts the rest."""
    for deck in bench.decks("worm"):
        for steps in (12, 24, 60, 120, 240):
            window = (f"data.context={4 * steps}", f"data.horizon={steps}")
            runs = {name: bench.runs(deck, *agent, *window) for name, agent in AGENTS.items()}
            row = {"Case": deck, "Horizon": str(steps)} | {name: format_metric(runs[name]) for name in AGENTS}
            any_run = runs["Particles"][:1]
            yield row | {
                "Ridge": format_metric(any_run, "linear_mse"),
                "Last value": format_metric(any_run, "last_value_mse"),
            }


def predictors(bench: Bench) -> Iterator[Row]:
    """Fictitious play among N predictors, and the distance from N to 256 under the agent of 16."""
    counts = (1, 2, 4, 8, 16, 32, 64)
    settings = {
        count: (*PAPER, "forecast.equilibrium=nash", "forecast.steps=8", f"forecast.predictors={count}")
        for count in counts
    }
    for deck in bench.decks("worm"):
        for count in counts:
            runs = bench.runs(deck, *settings[count])
            sizes = (
                f"forecast.predictors={count}",
                "forecast.reference_predictors=256",
                "forecast.scored_windows=32",
            )
            distances = bench.evaluations(deck, settings[16], *sizes)
            yield {
                "Case": deck,
                "Predictors": str(count),
                "Test MSE": format_metric(runs),
                "Test MAE": format_metric(runs, "test_mae"),
                "Squared distance": format_metric(distances, "wasserstein_squared"),
            }


def noise(bench: Bench) -> Iterator[Row]:
    """Noise of variance 0.3 on a fraction of each test history's rows."""
    deviation = f"{0.3**0.5:.6f}"
    for deck in bench.decks("worm"):
        for share in (0, 0.1, 0.25, 0.5, 1):
            row = {"Case": deck, "Noisy rows": f"{share:.0%}"}
            noisy = (
                f"forecast.history_noise={deviation}",
                f"forecast.noisy_share={share}",
            )
            for name, agent in AGENTS.items():
                runs = bench.evaluations(deck, agent, *noisy)
                row[name] = format_metric(runs)
            yield row | {
                "Ridge": format_metric(runs, "linear_mse"),
                "Last value": format_metric(runs, "last_value_mse"),
            }


STUDIES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    study.__name__: study for study in (cases, defaults, ablation, horizon, predictors, noise)
}


def main() -> None:
    studies = "\n".join(f"  {name:12}{study.__doc__}" for name, study in STUDIES.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"studies:\n{studies}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("decks", nargs="*", help=f"paths of decks, or among {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--output", default="out/forecasting")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=HERE.parent / "build")
    options = parser.parse_args()
    if options.study == "cases" and not set(options.decks) <= set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")

    bench = Bench(options)
    for number, row in enumerate(STUDIES[options.study](bench)):
        if number == 0:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(row.values())} |", flush=True)
    sys.exit("; ".join(bench.misses) or 0)


if __name__ == "__main__":
    main()

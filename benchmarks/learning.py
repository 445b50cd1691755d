"""Trains Deep Graphon, Deep BSDE and the operators with default settings, and checks each result.

Prints a Markdown table, and exits nonzero if any case misses its limit.
"""

import argparse
import fnmatch
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from run import HERE, run_deck

DEEP = "control.method=deep_graphon"
BSDE = "control.method=deep_bsde"
KURAMOTO = "kuramoto_control.in control.paths=1000000 control.cost_tolerance=0"
THOUSAND = '"equations.initial.x=1000*(1 + 2*u + 0.5*normal())" equations.diffusion.x=300+400*u'


class Case(NamedTuple):
    name: str
    deck: str  # a path under input/, and overrides
    key: str  # of summary.json
    limit: float
    truth: float | None = None  # if given, the limit is on the relative difference from it
    rival: str | None = None  # a deck whose figure serves as the truth


CASES = [
    *(
        Case(name, f"{name}.in {DEEP}", "gap", 2e-5)
        for name in ("systemic_risk", "cross_term", "core_periphery", "planar")
    ),
    Case("nash", "systemic_risk.in control.equilibrium=nash", "gap", 1e-3),
    Case("states near 1000", f"systemic_risk.in {THOUSAND}", "gap", 2e-5),
    Case("horizon 20", "systemic_risk.in model.horizon=20 model.steps=200", "gap", 2e-5),
    Case("common noise", "homogeneous.in equations.diffusion.x.common=0.5", "cost", 2e-3, 0.8858881),
    Case("random_laws", "random_laws.in", "worst_gap", 1e-3),
    Case("double_well", "double_well.in", "cost", 3e-3, 0.47893),
    Case("hjb100", "hjb100.in", "cost", 5e-3, 4.492929),
    Case("mean_variance", "mean_variance.in", "cost", 1e-3, -1.071006),
    *(
        Case(f"bsde {name}", f"{name}.in {BSDE}", "gap", 1e-4)
        for name in ("systemic_risk", "cross_term", "core_periphery", "planar")
    ),
    Case("bsde nash", f"systemic_risk.in {BSDE} control.equilibrium=nash", "gap", 1e-3),
    Case("bsde states near 1000", f"systemic_risk.in {BSDE} {THOUSAND}", "gap", 1e-4),
    Case("bsde horizon 20", f"systemic_risk.in {BSDE} model.horizon=20", "gap", 1e-4),
    Case("bsde kuramoto", f"{KURAMOTO} {BSDE}", "cost", 1e-3, rival=KURAMOTO),
    Case("bsde double_well", f"double_well.in {BSDE}", "cost", 3e-3, 0.47893),
    *(
        Case(f"operator_{name}", f"operator_{name}.in", "relative_error", 3e-3)
        for name in ("v1_t1", "v1_t2", "v2_t1", "v2_t2", "s1")
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases, with wildcards")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=HERE.parent / "build")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chosen = [c for c in CASES if any(fnmatch.fnmatch(c.name, pattern) for pattern in options.patterns)]
    if not chosen:
        parser.error(f"no such case; there are {', '.join(c.name for c in CASES)}")

    missed = []
    print("| Case | Figure | Value | Standard error | Distance | Limit | Training |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for case in chosen:
            summary, *rival = (
                run_deck(
                    options.build,
                    f"{deck} run.seed={options.seed}",
                    Path(temporary_directory) / "out",
                    options.ranks,
                )
                for deck in filter(None, (case.deck, case.rival))
            )
            truth = rival[0][case.key] if rival else case.truth
            value, error = summary[case.key], summary.get(f"{case.key}_error")
            distance = abs(value / truth - 1 if truth else value)
            cells = [case.name, case.key, f"{value:.6g}", f"{error:.1e}" if error else "", f"{distance:.1e}"]
            print(
                "|", " | ".join(cells), f"| {case.limit:.0e} | {summary['train_seconds']:.1f} s |", flush=True
            )
            if not distance <= case.limit:
                missed.append(case.name)
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()

"""Shows how the time and memory of a simulation grow from 10^4 to 10^8 particles, as a Markdown table."""

import argparse
import tempfile
from pathlib import Path

from run import HERE, run_deck


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=HERE.parent / "build")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--model", choices=["kuramoto", "smooth", "network"], default="kuramoto")
    options = parser.parse_args()

    print("| Particles | Steps | ns per particle and step | MiB | Bytes per particle beyond the first row |")
    print("|---" * 5 + "|")
    fixed_mib = 0.0
    with tempfile.TemporaryDirectory() as temporary_directory:
        for power in range(4, 9):
            particles = 10**power
            steps = max(10, 3 * 10**8 // particles)
            deck = f"bench/simulate-{options.model}.in model.particles={particles} model.steps={steps}"
            summary = run_deck(options.build, deck, Path(temporary_directory) / "out", options.ranks)
            mib = options.ranks * summary["peak_mib"]
            fixed_mib = fixed_mib or mib
            nanoseconds = 1e9 * summary["seconds_per_step"] / particles
            growth = f"{(mib - fixed_mib) * 2**20 / particles:.0f}" if power >= 6 else ""
            print(f"| 10^{power} | {steps} | {nanoseconds:.2f} | {mib:.0f} | {growth} |")


if __name__ == "__main__":
    main()

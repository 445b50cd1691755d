"""The command mfp-post."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import __version__
from .run import find_runs
from .source import RunError
from .study import Study
from .table import FORMATS, choose_metrics, format_csv, tabulate, to_single_line

REPORT_DIRECTORY = "mfp-report"


def _run_report_command(arguments: argparse.Namespace) -> None:
    from .report import Options, write_report  # a table need not wait for Matplotlib to load

    runs = find_runs(*arguments.runs)
    first = Path(arguments.runs[0]).expanduser()
    parent_directory = runs[0].path if len(runs) == 1 else first if len(arguments.runs) == 1 else Path()
    options = Options(arguments.channel, arguments.each, arguments.also, arguments.dpi)
    written = write_report(runs, arguments.output or parent_directory / REPORT_DIRECTORY, options)
    print(to_single_line(f"The report is {written}"))


def _run_table_command(arguments: argparse.Namespace) -> None:
    study = Study(find_runs(*arguments.runs))
    requested = [name.strip() for names in arguments.metrics for name in names.split(",") if name.strip()]
    metrics = choose_metrics(study, requested)
    if arguments.format == "csv":
        sys.stdout.write(format_csv(study, metrics))
        return
    for number, part in enumerate(study.split_by_task().values()):
        selected = [name for name in metrics if any(name in run.scalars for run in part.runs)]
        sys.stdout.write("\n" * (number > 0) + FORMATS[arguments.format](tabulate(part, selected)))
        if others := part.unlabelled_keys:
            more = f" and {len(others) - 6} more" if len(others) > 6 else ""
            sys.stdout.flush()
            print(to_single_line(f"The rows also differ in {', '.join(others[:6])}{more}."), file=sys.stderr)


def _parse_dpi(text: str) -> int:
    if not text.isdecimal() or not 30 <= int(text) <= 1200:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 30 to 1200")
    return int(text)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mfp-post", description="Figures and tables from runs of mfp_hpc.")
    parser.add_argument("--version", action="version", version=f"mfp-post {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    report = commands.add_parser("report", help="draw a run, or compare several: PNG files and one HTML page")
    table = commands.add_parser("table", help="print means and standard deviations over seeds")
    for command, action in ((report, _run_report_command), (table, _run_table_command)):
        command.add_argument(
            "runs", nargs="+", metavar="RUN", help="an output directory, or a directory of them"
        )
        command.set_defaults(action=action)

    add = report.add_argument
    add("-o", "--output", type=Path, metavar="DIRECTORY", help=f"by default RUN/{REPORT_DIRECTORY}")
    add(
        "-c",
        "--channel",
        action="append",
        default=[],
        metavar="NAME",
        help="draw this channel or state; repeats",
    )
    add("--each", action="store_true", help="draw every run's own figures, even with more than four runs")
    add("--also", action="append", default=[], choices=["pdf", "svg"], help="write this format too")
    add("--dpi", type=_parse_dpi, default=200, help="dots per inch (200)")
    add = table.add_argument
    add(
        "-m",
        "--metrics",
        action="append",
        default=[],
        metavar="NAMES",
        help="of summary.json, as in 'test_*,loss'",
    )
    add("-f", "--format", choices=[*FORMATS, "csv"], default="text")
    return parser


def main(command_line: Sequence[str] | None = None) -> int:
    arguments = _build_parser().parse_args(command_line)
    try:
        arguments.action(arguments)
    except (RunError, OSError) as error:
        print(to_single_line(f"error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0

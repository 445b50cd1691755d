"""Means and deviations over seeds, as text, Markdown, LaTeX or CSV."""

import csv
import difflib
import fnmatch
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .source import RunError
from .study import SeedStatistics, Study, parse_number

#: What a table shows unless it is asked for something else.
DEFAULT_METRICS = (
    "test_mse",
    "test_mae",
    "test_mase",
    "test_crps",
    "seasonal_naive_mase",
    "linear_mse",
    "last_value_mse",
    "coverage_90",
    "wasserstein_squared",
    "cost",
    "riccati_cost",
    "grid_cost",
    "gap",
    "exploitability",
    "relative_error",
    "observables.*",
    "fitted.*",
    "seconds",
)


def escape_unprintable(text: str) -> str:
    """Replaces what would move a terminal's cursor, and bytes of a file name that are no UTF-8."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def to_single_line(text: str) -> str:
    return re.sub("[\t\n]", " ", escape_unprintable(text))


def format_number(value: float) -> str:
    if math.isnan(value):
        return "none"
    return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def format_statistics(seed_statistics: SeedStatistics | None) -> str:
    """The deviation has two digits, and the mean as many decimals."""
    if seed_statistics is None:
        return ""
    mean, deviation, _ = seed_statistics
    if not deviation > 1e-9 * abs(mean):
        return format_number(mean) + ("" if math.isnan(deviation) else " ± 0")
    exponent = math.floor(math.log10(max(abs(mean), deviation)))
    exponent = 0 if -3 <= exponent < 6 else exponent
    decimals = max(0, 1 + exponent - math.floor(math.log10(deviation)))
    text = f"{mean / 10**exponent:.{decimals}f} ± {deviation / 10**exponent:.{decimals}f}"
    return f"({text})e{exponent}" if exponent else text


def choose_metrics(study: Study, requested: Sequence[str] = ()) -> list[str]:
    """The numbers in the summaries that match these names or wildcards."""
    present = dict.fromkeys(
        name for run in study.runs for name, value in run.scalars.items() if not isinstance(value, str)
    )
    chosen: list[str] = []
    for pattern in requested or DEFAULT_METRICS:
        names = (pattern, f"observables.{pattern}")
        matches = [name for name in present if name in names] or fnmatch.filter(present, pattern)
        if requested and not matches:
            hint = difflib.get_close_matches(pattern, present, 1) or present
            raise RunError(f"no run reports {pattern}" + (f"; try {', '.join(hint)}" if hint else ""))
        chosen += [name for name in matches if name not in chosen]
    return chosen


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    text_column_count: int  #: the leading columns that hold text; the rest hold numbers


def tabulate(study: Study, metrics: Sequence[str]) -> Table:
    named = study.labelled_by_directory
    keys = [] if named else list(study.keys)
    if "status" not in keys and any(run.status != "finished" for run in study.runs):
        keys.append("status")
    rows = [
        [variant.label] * named
        + [*variant.row(keys), str(len(variant.seeds))]
        + [format_statistics(variant.compute_statistics(metric)) for metric in metrics]
        for variant in study.variants
    ]
    return Table(["runs"] * named + [*keys, "seeds", *metrics], rows, named + len(keys))


def _align_columns(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    lines = [[escape(to_single_line(cell)) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    return [
        [
            cell.ljust(widths[k]) if k < table.text_column_count else cell.rjust(widths[k])
            for k, cell in enumerate(line)
        ]
        for line in lines
    ]


def format_text(table: Table) -> str:
    return "".join("  ".join(line).rstrip() + "\n" for line in _align_columns(table, str))


def format_markdown(table: Table) -> str:
    lines = _align_columns(
        table, lambda cell: re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)|__", _escape_match, cell)
    )
    rule = [
        "-" * (len(cell) - 1) + ("-" if k < table.text_column_count else ":")
        for k, cell in enumerate(lines[0])
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], rule, *lines[1:]))


def _escape_match(match: re.Match[str]) -> str:
    return "".join(f"\\{character}" for character in match[0])


LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def format_latex(table: Table) -> str:
    head, *body = (
        " & ".join(line) + r" \\" for line in _align_columns(table, lambda cell: cell.translate(LATEX))
    )
    columns = "l" * table.text_column_count + "r" * (len(table.header) - table.text_column_count)
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        head,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _escape_spreadsheet_cell(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe before it keeps it text."""
    cell = to_single_line(cell)
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) and parse_number(cell) is None else cell


def format_csv(study: Study, metrics: Sequence[str]) -> str:
    """For programs: every setting that varies, and each mean and deviation in full in its own column."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    keys = list(dict.fromkeys([*study.varying, "status"]))
    names = [f"{metric}{suffix}" for metric in metrics for suffix in ("", "_deviation")]
    writer.writerow(map(_escape_spreadsheet_cell, [*keys, "seeds", *names]))
    for variant in study.variants:
        spreads = [
            variant.compute_statistics(metric) or SeedStatistics(math.nan, math.nan, []) for metric in metrics
        ]
        numbers = [
            "" if math.isnan(value) else value for seed_statistics in spreads for value in seed_statistics[:2]
        ]
        writer.writerow([*map(_escape_spreadsheet_cell, variant.row(keys)), len(variant.seeds), *numbers])
    return text.getvalue()


FORMATS = {"text": format_text, "markdown": format_markdown, "latex": format_latex}

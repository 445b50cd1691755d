"""Draws the figures of some runs, and writes them and their page into a directory."""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import __version__, page
from .figures import plot_run, plot_study
from .figures.canvas import Plot, use_style
from .page import Markup, tag
from .run import Run
from .source import RunError
from .study import Study
from .table import Table, choose_metrics, format_number, tabulate

PAGE = "index.html"
MANIFEST = ".mfp-post"  #: lists the files of the last report, which alone may be replaced
MAX_PLOTTED_RUNS = 4

NOTICES = {
    "stopped": "This run was stopped before its end. The same command resumes it.",
    "unfinished": "This run has no summary: it is still going, or it failed or was killed. See its run.log.",
}


@dataclass(frozen=True)
class Options:
    channels: Sequence[str] = ()  #: the channels or states to draw; by default the first few
    each: bool = False  #: draw every run's own figures, however many runs there are
    also: Sequence[str] = ()  #: formats besides PNG
    dpi: int = 200


@dataclass
class _Writer:
    directory: Path
    options: Options

    def render_figures(self, plots: Iterable[Plot], prefix: str) -> list[Markup]:
        titles, shown = {}, []
        for plot in plots:
            name = prefix + re.sub(r"[^a-z0-9_]+", "-", plot.name.lower())
            for suffix in ("png", *self.options.also):
                plot.figure.savefig(self.directory / f"{name}.{suffix}", dpi=self.options.dpi)
            png = (self.directory / f"{name}.png").read_bytes()
            titles[name] = plot.title
            shown.append(page.render_figure(name, plot.title, plot.caption, png, plot.figure.get_figwidth()))
        return [page.render_links(titles), *shown] if shown else [tag("p", "There is nothing to draw.")]

    def render_run(self, run: Run, prefix: str) -> list[Markup]:
        scalars = {name: _format_scalar(value) for name, value in run.scalars.items()}
        method = run.settings.get("control.method", "").replace("_", " ")
        simulated = "simulated data" if run.settings.get("data.path", "").startswith("builtin:") else ""
        facts = [run.task, method, simulated, run.status, f"seed {run.settings.get('run.seed', 'unknown')}"]
        provenance = {name: str(value) for name, value in run.provenance.items() if name != "deck"}
        metric_names = [*choose_metrics(Study([run]))[:12], "convergence", "verification", "converged"]
        metric_names += ["iterations", "steps", "stopped_by"] * (run.status != "finished")
        details = Table(["name", "value"], [list(item) for item in (scalars | provenance).items()], 2)
        return [
            tag("p", " · ".join(filter(None, facts)), class_="lead"),
            *([tag("p", NOTICES[run.status], class_="notice")] if run.status in NOTICES else []),
            page.render_cards({name: scalars[name] for name in metric_names if name in scalars}),
            *self.render_figures(plot_run(run, self.options.channels), prefix),
            page.render_details("Summary and provenance", page.render_table(details)),
            page.render_details("Settings", tag("pre", run.deck.strip())),
        ]

    def render_comparison(self, study: Study, prefix: str) -> list[Markup]:
        rows = [
            [key, *(variant.settings.get(key, "") for variant in study.variants)] for key in study.varying
        ]
        differences = Table(["setting", *(v.label for v in study.variants)], rows, 1 + len(study.variants))
        members = [
            [study.names[r], v.label, seed, r.status]
            for v in study.variants
            for seed in v.seeds
            for r in v.seeds[seed]
        ]
        return [
            page.render_table(tabulate(study, choose_metrics(study))),
            tag("p", "Means ± standard deviations over the seeds.", class_="lead"),
            *self.render_figures(plot_study(study), prefix),
            *(
                [page.render_details("Every setting that differs", page.render_table(differences))]
                if rows
                else []
            ),
            page.render_details(
                "Runs", page.render_table(Table(["run", "variant", "seed", "status"], members, 4))
            ),
        ]

    def render_page(self, study: Study) -> str:
        if len(study.runs) == 1:
            title = study.names[study.runs[0]]
            body = self.render_run(study.runs[0], "")
        else:
            title = f"Comparison of {len(study.runs)} runs"
            body = self._render_sections(study)
        footer = tag(
            "footer", f"Drawn by mfp-post {__version__}. Each figure is also a file beside this page."
        )
        return page.render_document(title, [tag("h1", title), *body, footer])

    def _render_sections(self, study: Study) -> list[Markup]:
        body, tasks = [], study.split_by_task()
        for task, part in tasks.items():
            body += [tag("h2", f"Runs of the task {task}")] if len(tasks) > 1 else []
            body += self.render_comparison(part, f"compare-{task}-" if len(tasks) > 1 else "compare-")
        if len(study.runs) > MAX_PLOTTED_RUNS and not self.options.each:
            return [*body, tag("p", "Add --each for every run's own figures.", class_="lead")]
        for number, run in enumerate(study.runs, 1):
            body += [tag("h2", f"Run {number}: {study.names[run]}"), *self.render_run(run, f"run{number}-")]
        return body


def _format_scalar(value: object) -> str:
    return format_number(value) if isinstance(value, float) else "none" if value is None else str(value)


def _replace_report_files(staging_directory: Path, directory: Path) -> None:
    manifest = directory / MANIFEST
    previous_names = set(manifest.read_text().split()) if manifest.exists() else set()
    names = {path.name for path in staging_directory.iterdir()}
    for name in sorted(names - previous_names):
        if os.path.lexists(directory / name):
            raise RunError(
                f"{directory / name} is not from an earlier report; choose another directory with -o"
            )
    manifest.write_text(
        "\n".join(sorted(names | previous_names))
    )  # so that an interruption leaves no file unlisted
    for name in names:
        (staging_directory / name).replace(directory / name)
    for path in directory.iterdir():
        if path.name in previous_names - names:
            path.unlink()
    manifest.write_text("\n".join(sorted(names)))


def write_report(runs: Sequence[Run], directory: Path, options: Options) -> Path:
    """Replaces the directory's earlier report, once the new one is whole, and returns the page."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        temporary_directory = tempfile.TemporaryDirectory(prefix=".draft-", dir=directory)
    except OSError as error:
        raise RunError(
            f"cannot write to {directory}: {error.strerror}; choose another directory with -o"
        ) from error
    with temporary_directory as name, use_style():
        staging_directory = Path(name)
        (staging_directory / PAGE).write_text(
            _Writer(staging_directory, options).render_page(Study(runs)), "utf-8"
        )
        _replace_report_files(staging_directory, directory)
    return directory / PAGE

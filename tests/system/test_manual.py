"""The manual's commands run, and what it names exists.

Each page gets a scratch directory with input/, build/mfp_hpc and a simulated sales.csv. Top to bottom,
    ```sh and ```python     are run, with each run made small by support/shrink.py; a line
                            <!-- shrink: key=value ... --> before the block adds overrides
    ```ini NAME, ```csv NAME   are saved under that name
    ```bash                 is not run: it needs a cluster, root, the network or public data
"""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD, LAUNCHER_ENVIRONMENT, PYTHON_PATH, ROOT
from support.sales import write_sales

PAGES = [ROOT / "README.md", *sorted((ROOT / "doc").glob("*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- shrink: ([^\n]*?) -->\s*)?```(\w*) *([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL
)
FILE_EXTENSIONS = ("csv", "h5", "in", "log", "md", "py", "c", "h", "sh", "slurm", "png")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prepare_directory(directory):
    """Returns the environment in which a page's commands run."""
    shutil.copytree(ROOT / "input", directory / "input")
    write_sales(directory / "sales.csv")
    shrink = [sys.executable, "-S", ROOT / "tests/support/shrink.py"]
    commands = {
        "mfp_hpc": [*shrink, "mfp_hpc"],
        "mpirun": [*shrink, "mpirun"],
        "mfp-post": [sys.executable, "-m", "mfp_post"],
        "python": [sys.executable],
        "python3": [sys.executable],
    }
    (directory / "build").mkdir()
    for name, arguments in commands.items():
        (directory / "build" / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, arguments))} "$@"\n')
        (directory / "build" / name).chmod(0o755)
    return (LAUNCHER_ENVIRONMENT | os.environ) | {
        "PATH": f"{directory / 'build'}:{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(PYTHON_PATH),
        "MPLBACKEND": "agg",
        "MFP_DATA": "",
        "MFP_PROGRAM": str(BUILD / "mfp_hpc"),
        "MFP_MPIEXEC": shutil.which(os.environ.get("MPIEXEC", "mpirun")),
    }


def run_blocks(text, directory):
    environment = prepare_directory(directory)
    for shrink, language, name, code in BLOCK.findall(text):
        if name:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(code)
        elif language in ("sh", "python"):
            completed = subprocess.run(
                [*(["bash", "-euxo", "pipefail"] if language == "sh" else [sys.executable]), "-c", code],
                cwd=directory,
                env=environment | {"MFP_SHRINK": shrink},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
            assert completed.returncode == 0, f"{code}\n{completed.stderr[-3000:]}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(r"^```(sh|python)$", page.read_text(), re.MULTILINE)],
    ids=lambda page: page.name,
)
def test_commands_run(page, tmp_path):
    run_blocks(page.read_text(), tmp_path)


def test_a_wrong_command_fails_although_shrinking_would_hide_it(tmp_path):
    with pytest.raises(AssertionError, match="model.particles"):
        run_blocks(
            "```sh\nmpirun -n 64 mfp_hpc input/kuramoto.in model.particles=many\ntrue\n```\n", tmp_path
        )


@pytest.fixture(scope="module")
def keys():
    """By section, leaving out those that take any name."""
    reference = subprocess.run(
        [BUILD / "mfp_hpc", "--help", "markdown"], capture_output=True, text=True, check=True
    )
    _, *parts = re.split(r"^## \[(\w+)\]$", reference.stdout, flags=re.MULTILINE)
    found = {
        section: re.findall(r"^\| `(\w+)`", table, re.MULTILINE)
        for section, table in zip(parts[::2], parts[1::2], strict=True)
    }
    assert "iterations" in found["train"]
    return {section: names for section, names in found.items() if names}


@each_page
def test_named_keys_and_files_exist(page, keys):
    text = re.sub(r"^```(python|text|c)\b.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    text = re.sub(r"error: .*", "", text)
    named = re.findall(rf"(?<![\w./-])({'|'.join(keys)})\.([a-z_0-9]+)\b", text)
    assert not [f"{section}.{key}" for section, key in named if key not in (*keys[section], *FILE_EXTENSIONS)]
    paths = re.findall(
        r"(?<![\w./-])(?:input|jobs|examples|benchmarks|tests|src|include)/[\w./-]+\.\w+", text
    )
    assert not [path for path in paths if "NAME" not in path and not (ROOT / path).exists()]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(doc/{page.name})" not in PAGES[0].read_text()]

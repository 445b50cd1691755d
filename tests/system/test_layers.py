"""The sources keep to the layers of doc/architecture.md, with no call cycle and no repeated type name."""

import re
import subprocess
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePath

import pytest
from conftest import BUILD, ROOT

SOURCES = ROOT / "src"
# The table's rows run from the top down, and the directories of one row may not include each other.
ROWS = re.findall(r"^\| (`[\w/]+/`.*?) \|", (ROOT / "doc/architecture.md").read_text(), re.MULTILINE)
DEPTH = {layer: depth for depth, row in enumerate(ROWS) for layer in re.findall(r"`([\w/]+)/`", row)}
TASKS = [f"tasks/{path.name}" for path in (SOURCES / "tasks").iterdir() if path.is_dir()]


def find_layer(path):
    """The directory of the table that holds `path`, which is relative to src/; None if there is none."""
    return next((str(parent) for parent in PurePath(path).parents if str(parent) in DEPTH), None)


def list_sources(directory=SOURCES):
    return sorted(directory.rglob("*.[ch]"))


def list_includes(directory):
    for path in list_sources(directory):
        for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
            yield path.relative_to(directory), header


def points_down(source, target):
    source_layer, target_layer = find_layer(source), find_layer(target)
    return (
        source_layer is None
        or target_layer in (None, source_layer)
        or DEPTH[target_layer] > DEPTH[source_layer]
    )


def find_cycle(edges):
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def calls():
    """For each source file, the files whose functions or data its object file refers to."""
    objects = {
        str(path): source
        for target in ("mfp_ground", "mfp_numeric")
        for path in (BUILD / f"CMakeFiles/{target}.dir").rglob("*.c.o")
        if (SOURCES / (source := str(path).split(".dir/")[-1].split("/", 1)[1].removesuffix(".o"))).exists()
    }
    symbols = subprocess.run(["nm", "-AgP", *objects], capture_output=True, text=True, check=True).stdout
    definitions, references = {}, defaultdict(set)
    for path, symbol, kind in re.findall(r"^(.+): (\S+) (\w)", symbols, re.MULTILINE):
        if kind == "U":
            references[objects[path]].add(symbol)
        else:
            definitions[symbol] = objects[path]
    edges = {
        source: {definitions[symbol] for symbol in used if symbol in definitions} - {source}
        for source, used in references.items()
    }
    assert "api/tasks.c" in edges["api/run.c"]
    return edges


def test_every_source_has_its_layer():
    paths = [path.relative_to(SOURCES) for path in list_sources()]
    assert [str(path) for path in paths if not find_layer(path)] == ["main.c"]
    assert set(map(find_layer, paths)) - {None} == set(DEPTH)


def test_includes_point_down_only():
    assert not [pair for pair in list_includes(SOURCES) if ".." in pair[1] or not points_down(*pair)]


def test_calls_point_down_only(calls):
    assert not [
        (source, target) for source in calls for target in calls[source] if not points_down(source, target)
    ]


def test_no_files_call_each_other_in_a_cycle(calls):
    assert find_cycle({"a": {"b"}, "b": {"a"}})
    assert find_cycle(calls) is None


def test_no_directories_call_each_other_in_a_cycle(calls):
    edges = defaultdict(set)
    for source, targets in calls.items():
        edges[PurePath(source).parent] |= {PurePath(target).parent for target in targets}
    assert find_cycle({directory: targets - {directory} for directory, targets in edges.items()}) is None


def test_no_type_name_is_defined_twice():
    # A typedef's name ends a declaration at column 0; a tag precedes the brace of a definition.
    forms = (
        r"\} ?\*?(\w+);",
        r"typedef [^(;{\n]*?\b(\w+)(?:\[[^;]*\])?;",
        r"typedef [^(;{\n]*\(\*(\w+)\)",
        r"(?:typedef )?(?:struct|union|enum) (\w+)(?: : \w+)? \{",
    )
    pattern = re.compile(f"^(?:{'|'.join(forms)})", re.MULTILINE)
    files = defaultdict(set)
    for path in list_sources():
        text = re.sub(
            r"^static (?:const )?struct \{.*?^\}|^typedef struct (\w+) \1;",
            "",
            path.read_text(),
            flags=re.MULTILINE | re.DOTALL,
        )
        for groups in pattern.findall(text):
            files["".join(groups)].add(str(path.relative_to(SOURCES)))
    assert files["MfpPool"] == {"base/pool.h"}
    assert not {name: paths for name, paths in files.items() if len(paths) > 1}


def test_tasks_share_a_row_and_so_do_not_include_each_other():
    assert len({DEPTH[task] for task in TASKS}) == 1


def test_kernels_know_nothing_of_mpi_or_petsc():
    assert not [pair for pair in list_includes(SOURCES / "kernels") if re.match("mpi|petsc|base/", pair[1])]


def test_public_headers_need_only_mpi_and_standard_c():
    assert not [pair for pair in list_includes(ROOT / "include") if not re.match(r"mfp/|mpi\.h|std", pair[1])]

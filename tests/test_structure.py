"""The shape of the package: who imports whom, in functions too, and what a newcomer finds there."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ORDER = [
    {"records"},
    {"text", "figures", "stats", "engine.cpu"},
    {"io", "engine.model"},
    {"tasks", "engine.hooks"},
    {"engine.runtime"},
    {"engine.generation"},
    {"engine.remote"},
    {"engine"},
    {"modes"},
    {"methods"},
    {"analysis"},
    {"runs"},
    {"report", "training"},
    {"jobs"},
    {"experiments"},
]
"""A folder may import only those before it."""
LEVELS = {folder: level for level, folders in enumerate(ORDER) for folder in folders}


def name_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "probes" else ("probes", *parts)).removesuffix(".__init__")


PATHS = {name_of(path): path for folder in ("probes", "experiments") for path in (ROOT / folder).rglob("*.py")}
TREES = {name: ast.parse(path.read_bytes()) for name, path in PATHS.items()}


def run_time_nodes(node):
    """All but those that only a type checker reads."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from run_time_nodes(child)


def imports_of(name, nodes):
    package = name.split(".") if PATHS[name].stem == "__init__" else name.split(".")[:-1]
    found = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join([*base, *filter(None, [node.module])])
            found |= {f"{module}.{alias.name}" if f"{module}.{alias.name}" in PATHS else module for alias in node.names}
    return found


IMPORTS = {name: imports_of(name, run_time_nodes(tree)) for name, tree in TREES.items()}


def folder_of(name):
    parts = name.split(".")
    return ".".join(parts[1:3]) if ".".join(parts[1:3]) in LEVELS else parts[1]


def test_folders_import_one_way():
    for name, tree in TREES.items():
        for imported in imports_of(name, ast.walk(tree)) & (PATHS.keys() - {"probes"}):
            ours, theirs = folder_of(name), folder_of(imported)
            assert ours == theirs or LEVELS[theirs] < LEVELS[ours], (name, imported)


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: imported & PATHS.keys() for name, imported in IMPORTS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(PATHS)


def test_only_the_command_line_imports_hydra():
    users = {name for name, imported in IMPORTS.items() if any(re.match("hydra|omegaconf", one) for one in imported)}
    assert {folder_of(name) for name in users} == {"experiments"}


def reached_from(name):
    reached = {name}
    while new := set().union(*(IMPORTS.get(one, ()) for one in reached)) - reached:
        reached |= new
    return reached


@pytest.mark.parametrize(
    ("stage", "barred"),
    [
        ("measure", r"^matplotlib|^probes\.figures|^probes\.analysis\..*\.(?:conclude|report)(?:_|$)"),
        ("conclude", r"^matplotlib|^probes\.figures|^probes\.analysis\..*\.(?:measure|report)(?:_|$)"),
        ("report", r"^probes\.analysis\..*\.measure(?:_|$)"),
    ],
)
def test_each_stage_of_an_analysis_keeps_to_its_job(stage, barred):
    stages = [name for name in PATHS if re.fullmatch(rf"probes\.analysis\.\w+\.{stage}(?:_\w+)?", name)]
    assert len(stages) >= 12
    for name in stages:
        assert [one for one in reached_from(name) if re.search(barred, one)] == [], name


def test_an_analysis_measures_through_public_names():
    for name, imported in IMPORTS.items():
        if re.fullmatch(r"probes\.analysis\.\w+\.\w+", name):
            assert [one for one in imported if one.startswith("probes.engine")] == [], name


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_function_is_private_or_says_what_it_does():
    silent = []
    for name, tree in TREES.items():
        methods = [node for holder in tree.body if isinstance(holder, ast.ClassDef) for node in holder.body]
        for node in (*tree.body, *methods):
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and not ast.get_docstring(node):
                silent.append(f"{name}.{node.name}")
    assert silent == []

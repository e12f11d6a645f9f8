"""Imports point only downwards."""

import ast
import subprocess
import sys
from pathlib import Path

import suboz

LAYERS = [
    {"cli", "launcher"},
    {"report"},
    {"train"},
    {"tune"},
    {"shipped"},
    {"workers"},
    {"advisors"},
    {"estimator"},
    {"compiler", "model"},
    {"logs"},
    {"tensors", "files", "text", "graphs"},
    {"errors"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
PACKAGE = Path(suboz.__file__).parent


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{name}" for name in names]
        yield from (name.split(".")[1] for name in names if name.startswith("suboz."))


def test_imports_point_downwards():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        upward += [
            (path, other) for other in imported_parts(path) if other != part and DEPTH[other] <= DEPTH[part]
        ]
    assert not upward


def test_the_package_and_the_launcher_load_nothing_heavy():
    code = "import sys, suboz, suboz.launcher, suboz.tune.replay; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "tensorflow", "rich", "subprocess", "json"}.isdisjoint(loaded)

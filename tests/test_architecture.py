import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "medshift"
# A part may import only those before it.
ORDER = [
    *(
        "startup",
        "errors",
        "files",
        "console",
        "options",
        "parallel",
        "tables",
        "yamlfiles",
        "layout",
        "locks",
    ),
    "tracking",
    *("phantoms", "cohorts", "imaging", "topology", "metrics", "datamodules", "networks", "methods"),
    *("models", "training", "report", "study", "commands", "arguments", "cli", "__main__", "__init__"),
]


def imports_by_module():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        found[name] = {node.module for node in nodes if node.module.startswith("medshift.")}
    return found


def test_imports_point_one_way_without_cycles():
    imports = imports_by_module()
    for module, imported in imports.items():
        for target in imported:
            assert ORDER.index(target.split(".")[1]) <= ORDER.index(module.split(".")[1]), (module, target)
    assert set(TopologicalSorter(imports).static_order()) >= set(imports)


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("medshift.study.runner, medshift.metrics, medshift.imaging.volumes", "torch"),
        ("medshift.commands", "numba"),
        ("medshift.cli", "pandas"),
    ],
)
def test_light_commands_leave_heavy_libraries_unloaded(modules, absent):
    code = f"import sys, {modules}; sys.exit({absent!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

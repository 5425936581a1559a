"""Imports follow the order of `LAYERS`, and importing xned loads no slow dependency."""

import ast
import subprocess
import sys
from pathlib import Path

import xned

LAYERS = [
    "accessor",
    "sparse",
    "curves",
    "regression",
    "kriging",
    "fits",
    "bounds",
    "diagnostics",
    "labelled",
    "covariance",
    "chunked",
    "engine",
    "options",
    "errors",
]
PACKAGE = Path(xned.__file__).parent


def iterate_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_modules_import_only_lower_layers():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        allowed = LAYERS[LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py")) :]
        for module in iterate_imported_modules(path):
            package, _, submodule = module.partition(".")
            assert package != "xned" or not submodule or submodule.partition(".")[0] in allowed, (
                f"{path} imports {module}"
            )


def test_engine_and_chunked_import_no_labelled_library():
    for path in [*PACKAGE.glob("engine/**/*.py"), *PACKAGE.glob("chunked/*.py")]:
        assert not {module.partition(".")[0] for module in iterate_imported_modules(path)} & {
            "xarray",
            "pint",
            "pandas",
        }


def test_import_defers_slow_dependencies():
    code = "import sys, xarray; before = set(sys.modules); import xned; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "pint", "dask", "scipy", "matplotlib"} & set(loaded)

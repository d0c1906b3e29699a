"""The source tree has no import cycle and no crowded folder."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
MOST_MODULES = 24
FILES = [path for path in SOURCE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd", ".pyi")]
CYTHON_IMPORT = re.compile(r"^ *(?:from \S+ )?c?import (?:\([^)]*\)|.+)", re.MULTILINE)


def module_of(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


MODULES = set(map(module_of, FILES))


def imported_by(path):
    """Yield the modules that a file names in an import, wherever in the file that stands."""
    text = path.read_text()
    if path.suffix in (".pyx", ".pxd"):
        text = "\n".join(map(str.strip, CYTHON_IMPORT.findall(text))).replace("cimport", "import")
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


def test_no_module_imports_one_that_imports_it():
    graph = TopologicalSorter()
    for path in FILES:
        graph.add(module_of(path), *MODULES.intersection(imported_by(path)))
    assert set(graph.static_order()) == MODULES  # A cycle raises an error that lists it.


def test_no_folder_has_too_many_modules():
    sizes = Counter(folder for folder, _ in {(path.parent, path.stem) for path in FILES})
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}

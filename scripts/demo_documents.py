"""Write real text that every Python has: demo_documents.py FOLDER.

docstrings.jsonl has the standard library's documentation strings, and code.jsonl its functions.
"""

import ast
import json
import random
import sys
import sysconfig
from pathlib import Path

from tokenshard.files import atomic

PACKAGES = ("", "asyncio", "email", "http", "importlib", "json", "logging", "unittest", "xml/dom")
SHORTEST = 80


def main(folder: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    texts: dict[str, set[str]] = {"docstrings": set(), "code": set()}
    for path in (path for package in PACKAGES for path in (library / package).glob("*.py")):
        source = path.read_text(encoding="utf-8", errors="replace")
        lines = source.split("\n")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                docstring = ast.get_docstring(node)
                texts["docstrings"].add(docstring or "")
                if isinstance(node, ast.FunctionDef) and not docstring:
                    texts["code"].add("\n".join(lines[node.lineno - 1 : node.end_lineno]))
    for name, found in texts.items():
        documents = sorted(text for text in found if len(text) >= SHORTEST)
        random.Random(0).shuffle(documents)
        content = "".join(json.dumps({"text": text}) + "\n" for text in documents)
        path = folder / f"{name}.jsonl"
        if not path.exists() or path.read_text(encoding="utf-8") != content:
            with atomic(path) as temporary:
                temporary.write_text(content, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

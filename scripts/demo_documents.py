"""Write real text that every Python has: demo_documents.py FOLDER.

docstrings.jsonl has the standard library's documentation strings, and code.jsonl its functions.
chats.jsonl asks for the Unicode names of characters.
"""

import ast
import json
import random
import sys
import sysconfig
import unicodedata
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
        write(folder / f"{name}.jsonl", [{"text": text} for text in documents])
    write(folder / "chats.jsonl", [*map(chat, filter(str.isalpha, map(chr, range(0x530))))])


def chat(letter: str) -> object:
    turns = {
        "user": f"What is the letter {letter} called?",
        "assistant": f"It is {unicodedata.name(letter).lower()}, U+{ord(letter):04X}.",
    }
    return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}


def write(path: Path, rows: list[object]) -> None:
    """Leave an unchanged file alone, so that nothing is checked again."""
    content = "".join(json.dumps(row) + "\n" for row in rows)
    if not path.exists() or path.read_text(encoding="utf-8") != content:
        with atomic(path) as temporary:
            temporary.write_text(content, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

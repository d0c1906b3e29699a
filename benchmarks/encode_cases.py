"""Special cases for the encoding benchmark, each derived from the JSONL file that it is given."""

import json
import random
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_HAN, _KANA = "\u4e00-\u9fff", "\u3040-\u30ff"
_SAMPLE = 600
"""Leading characters that decide a document's script."""
_RARE_SHARE = 0.3
"""Of the words of four letters or more."""


def read_texts(path: str | Path, text_bytes: float) -> Iterator[str]:
    """Leading documents, until they hold `text_bytes`."""
    with Path(path).open("rb") as lines:
        for line in filter(bytes.strip, lines):
            text = json.loads(line)["text"]
            yield text
            text_bytes -= len(text.encode(errors="replace"))
            if text_bytes <= 0:
                return


def _mostly(letters: str, without: str = "") -> Callable[[Iterable[str]], Iterator[str]]:
    def choose(texts: Iterable[str]) -> Iterator[str]:
        for text in texts:
            sample = text[:_SAMPLE]
            if sample.isascii() or (without and re.search(f"[{without}]", sample)):
                continue
            if len(re.findall(f"[{letters}]", sample)) > len(sample) / 4:
                yield text

    return choose


def _with_rare_words(texts: Iterable[str]) -> Iterator[str]:
    """Splice words together, so that they look like the language but seldom recur."""
    rng = random.Random(0)
    recent = ["word"] * 4096

    def splice(match: re.Match[str]) -> str:
        word = recent[rng.randrange(len(recent))] = match[0]
        if rng.random() >= _RARE_SHARE:
            return word
        return word[:3] + rng.choice(recent)[1:4] + rng.choice(recent)[-3:]

    return (re.sub(r"[^\W\d_]{4,}", splice, text) for text in texts)


CASES: dict[str, Callable[[Iterable[str]], Iterator[str]]] = {
    "chinese": _mostly(_HAN, without=_KANA),
    "japanese": _mostly(_KANA),
    "russian": _mostly("\u0400-\u045f"),
    "escaped": _mostly("^\x00-\x7f"),  # Written with every non-ASCII character as \uXXXX.
    "rare": _with_rare_words,
}


def derive(case: str, source: Path, out: Path, size: int) -> None:
    """Write up to about `size` bytes of JSONL. No document is repeated, lest caches gain by it."""
    with out.open("wb") as file:
        for text in CASES[case](read_texts(source, float("inf"))):
            line = json.dumps({"text": text}, ensure_ascii=case == "escaped") + "\n"
            file.write(line.encode(errors="replace"))
            if file.tell() >= size:
                return

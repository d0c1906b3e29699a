"""A BoundlessBPE model as plain data, and its authors' file format, `BoundlessBPE v2`."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tokenshard import files
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS

T = TypeVar("T")

_KINDS = ("word", "boundless", "superbpe")
_NO_DELETIONS = 1.1
_LETTER = r"\p{L}"


class CountedToken(NamedTuple):
    token: bytes
    frequency: int = 0
    is_super: bool = False


class Merge(NamedTuple):
    left: bytes
    right: bytes
    frequency: int = 0
    unlocked: bool = False


class Deletion(NamedTuple):
    token: bytes


@dataclass(frozen=True)
class BoundlessModel:
    """A BoundlessBPE model as plain data.

    Frequencies, `is_super`, `unlocked`, `tau` and `merge_pattern` only record how it was trained.
    """

    entries: Sequence[CountedToken]
    """The vocabulary, indexed by id."""
    operations: Sequence[Merge | Deletion]
    """The merges and deletions that are applied in turn within each pretoken."""
    supermerges: Sequence[Merge] = ()
    """The merges that are applied among pretokens that have become one token each."""
    special_tokens: Mapping[str, int] = field(default_factory=dict)
    pattern: str = patterns.O200K
    tau: float = _NO_DELETIONS
    blowup: bool = False
    """Whether a deleted token falls into its bytes, not into the pair that first made it."""
    kind: str = "boundless"
    merge_pattern: str = _LETTER

    def deleted_parts(self) -> dict[bytes, list[bytes]]:
        merges = [each for each in self.operations if isinstance(each, Merge)]
        first_pair = {left + right: [left, right] for left, right, *_ in reversed(merges)}
        deleted = [each.token for each in self.operations if isinstance(each, Deletion)]
        if self.blowup:
            return {token: [bytes([byte]) for byte in token] for token in deleted}
        return {token: first_pair[token] for token in deleted}


def write(model: BoundlessModel, path: Path) -> None:
    entries = [
        f"{index} {alphabet.spell(token)} {frequency} {is_super:d}"
        for index, (token, frequency, is_super) in enumerate(model.entries)
    ]
    check_special_tokens(model.special_tokens, path)
    special = [f"{index} {text}" for text, index in model.special_tokens.items()]
    lines = [f"BoundlessBPE v2 {model.kind}", *_table("vocabulary", entries)]
    lines += [*_table("special_tokens", special), "words", *_section(model, is_super=False)]
    if model.kind != "word":
        lines += ["superwords", *_section(model, is_super=True)]
    files.write_bytes(path, "".join(f"{line}\n" for line in lines).encode())


def check_special_tokens(texts: Iterable[str], origin: object) -> None:
    for text in texts:
        if text.strip().splitlines() != [text]:
            raise InputError(
                f"{origin}: a BoundlessBPE file cannot hold the special token {text!r}.\n"
                "Choose one with no line break, and no space at either end."
            )


def _section(model: BoundlessModel, is_super: bool) -> list[str]:
    settings = {
        "tau": _NO_DELETIONS if is_super else model.tau,
        "is_super": is_super,
        "superbpe_mode": is_super and model.kind == "superbpe",
        "blowup": model.blowup and not is_super,
        "main_regex": model.pattern,
        "script_specific_regex": None,
        "script_specific_scripts": None,
        "merge_pattern": model.merge_pattern,
    }
    merges, deletions = [], []
    for turn, each in enumerate(model.supermerges if is_super else model.operations):
        if isinstance(each, Merge):
            pair = f"{alphabet.spell(each.left)} {alphabet.spell(each.right)}"
            merges.append(f"{turn} {pair} {each.frequency} {each.unlocked:d}")
        else:
            deletions.append(f"{turn} {alphabet.spell(each.token)}")
    return [json.dumps(settings), *_table("merges", merges), *_table("deletions", deletions)]


def _table(name: str, rows: list[str]) -> list[str]:
    return [name, str(len(rows)), *rows]


def read(path: Path) -> BoundlessModel:
    reader = _Reader(path)
    try:
        model = reader.model()
    except (ValueError, RecursionError) as error:
        raise _damaged(f"{path}:{reader.number}", error) from error
    if fault := next(_faults(model), None):
        raise _damaged(path, fault)
    return model


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines = files.read_text(path).removesuffix("\n").split("\n")
        self.number = 0

    def model(self) -> BoundlessModel:
        header = self._line()
        if header not in [f"BoundlessBPE v2 {kind}" for kind in _KINDS]:
            raise self._unsupported(f"the format {header[:40]!r}", "Save it as BoundlessBPE v2.")
        kind = header.split()[2]
        entries = self._table(
            "vocabulary", 3, lambda t, n, s: CountedToken(_token(t), int(n), s == "1")
        )
        if list(entries) != list(range(len(entries))):
            raise ValueError("the vocabulary is not numbered in order")
        special = self._table("special_tokens", 1, str)
        settings, operations = self._section("words")
        supermerges = [] if kind == "word" else self._section("superwords")[1]
        if any(isinstance(each, Deletion) for each in supermerges):
            raise self._unsupported("a deletion among superwords", "Train them with tau above 1.")
        return BoundlessModel(
            entries=list(entries.values()),
            operations=operations,
            supermerges=[each for each in supermerges if isinstance(each, Merge)],
            special_tokens={text: index for index, text in special.items()},
            pattern=str(settings.get("main_regex") or patterns.O200K),
            tau=settings["tau"],
            blowup=bool(settings["blowup"]),
            kind=kind,
            merge_pattern=settings.get("merge_pattern") or _LETTER,
        )

    def _section(self, name: str) -> tuple[dict[str, Any], list[Merge | Deletion]]:
        self._expect(name)
        settings = json.loads(self._line())
        if not isinstance(settings, dict) or not {"tau", "blowup"} <= settings.keys():
            raise ValueError("expected the settings")
        known = {"tau", "is_super", "superbpe_mode", "blowup", "main_regex", "merge_pattern"}
        for option, value in settings.items():
            if option not in known and value is not None:
                raise self._unsupported(f"the option {option}", "Train the model without it.")
        merges = self._table(
            "merges", 4, lambda a, b, n, u: Merge(_token(a), _token(b), int(n), u == "1")
        )
        deletions = self._table("deletions", 1, lambda token: Deletion(_token(token)))
        turns = sorted([*merges, *deletions])
        if turns and turns != list(range(turns[0], turns[0] + len(turns))):
            raise ValueError(f"the merges and deletions of {name} are not numbered in turn")
        return settings, [merges.get(turn) or deletions[turn] for turn in turns]

    def _table(self, name: str, fields: int, parse: Callable[..., T]) -> dict[int, T]:
        self._expect(name)
        rows = {}
        for _ in range(int(self._line())):
            index, *values = self._line().split(" ", fields)
            if len(values) != fields or int(index) in rows:
                raise ValueError(f"expected a new number and {fields} more fields")
            rows[int(index)] = parse(*values)
        return rows

    def _expect(self, name: str) -> None:
        if self._line() != name:
            raise ValueError(f"expected {name!r}")

    def _line(self) -> str:
        if self.number == len(self._lines):
            raise ValueError("it ends too soon")
        self.number += 1
        return self._lines[self.number - 1].strip()

    def _unsupported(self, what: str, remedy: str) -> InputError:
        return InputError(f"{self._path}:{self.number}: {what} is not supported.\n{remedy}")


def _token(written: str) -> bytes:
    if token := alphabet.unspell(written):
        return token
    raise ValueError(f"{written!r} is not a byte-level token")


def _faults(model: BoundlessModel) -> Iterator[str]:
    """Yield a description of each fault that would leave some text without ids."""
    tokens = {entry.token for entry in model.entries}
    if len(tokens) < len(model.entries):
        yield "a token is listed twice"
    if not alphabet.covers_utf8(tokens):
        yield "its vocabulary lacks a byte"
    if not all(len(tokens) <= index < MAX_IDS for index in model.special_tokens.values()):
        yield "a special token's id is out of range"
    made = {each.left + each.right for each in model.operations if isinstance(each, Merge)}
    deleted = {each.token for each in model.operations if isinstance(each, Deletion)}
    for token in sorted(deleted - made):
        yield f"{alphabet.spell(token)} is deleted, but never made"
    superwords = {left + right for left, right, *_ in model.supermerges}
    for token in sorted(((made - deleted) | superwords) - tokens):
        yield f"{alphabet.spell(token)} is made, but is not in the vocabulary"
    known = tokens | made
    for each in (*model.operations, *model.supermerges):
        if isinstance(each, Merge) and not (each.left in known and each.right in known):
            yield f"a part of {alphabet.spell(each.left + each.right)} is never made"


def _damaged(origin: object, cause: object) -> InputError:
    return InputError(f"{origin}: this model is damaged ({cause}).\nFetch or train it again.")

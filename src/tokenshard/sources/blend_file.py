"""Blend files, as NVIDIA's Nemotron recipes write them."""

import difflib
import glob
import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from tokenshard import console
from tokenshard.config.curation import CurationSettings
from tokenshard.config.reading import checked_patterns, checked_separator
from tokenshard.documents import is_remote
from tokenshard.errors import InputError, suggest
from tokenshard.files import fingerprint, read_json

WEIGHT_BITS = 80
"""Weights are mixed as whole numbers, whose sum must stay below 2 to this power."""

_LISTS = ("datasets", "train", "valid", "test")
_TEXT_KEYS = ("name", "path", "subset", "split", "text_field")
_READING_KEYS = {"text_separator": checked_separator, "include": checked_patterns}
_ENTRY_KEYS = (*_TEXT_KEYS, *_READING_KEYS, "weight", "category", "where", "dedup", "max_epochs")
_FIXED_FIELDS = 4
_NEAR_MISS = 0.8
"""The similarity at which an unknown key counts as a typo. `subject` for `subset` falls short."""


class Source(NamedTuple):
    """What an entry reads, whatever its name. A revision is part of the path."""

    path: str
    subset: str | None = None
    split: str | None = None
    text_field: str = "text"
    # Any further field is optional: an entry that does not set it inherits the config's key.
    text_separator: str | None = None
    include: tuple[str, ...] | None = None
    """Unlike the other optional fields, this is not inherited: the top-level key is for `docs`."""
    where: str | None = None
    dedup: str = "none"

    @property
    def uncurated(self) -> "Source":
        return self._replace(where=None, dedup="none")

    def options(self) -> dict[str, Any]:
        """Return the optional fields that are set. The others stay out of keys and manifests."""
        values = {key: getattr(self, key) for key in self._fields[_FIXED_FIELDS:]}
        return {key: value for key, value in values.items() if value != self._field_defaults[key]}

    def identity(self) -> list[object]:
        """Return the value that represents this source in a key."""
        return [*self[:_FIXED_FIELDS], *filter(None, [self.options()])]

    def described(self) -> dict[str, Any]:
        """Return the source's description for the manifest."""
        return dict(zip(self._fields, self[:_FIXED_FIELDS], strict=False)) | self.options()


@dataclass(frozen=True, eq=False)
class Entry:
    """A source under the name that a blend file gives it. The corpus is also given an entry."""

    name: str
    source: Source
    weight: Fraction
    notes: dict[str, Any]
    """Its `category`, and keys that start with an underscore."""
    where: str
    """The file and the entry, for messages."""
    revision: str = "main"
    token_shards: bool = False
    """Whether its files are token shards, which are decoded."""
    keys: frozenset[str] = frozenset()
    """The keys that the blend file sets for this entry, including those set to null."""
    max_epochs: float | None = None
    """The entry's own limit. It is infinite if written as null, and None to use the blend's."""

    def inheriting(self, settings: object) -> "Entry":
        """Return a copy whose source takes its unset optional fields from `settings`."""
        names = (
            key for key in Source._fields[_FIXED_FIELDS:] if key not in {*self.keys, "include"}
        )
        inherited = {key: getattr(settings, key) for key in names if hasattr(settings, key)}
        return replace(self, source=self.source._replace(**inherited))

    @classmethod
    def of_corpus(cls, source: Source, revision: str, token_shards: bool) -> "Entry":
        return cls("docs", source, Fraction(1), {}, "", revision, token_shards)


@dataclass(frozen=True)
class BlendFile:
    path: Path
    train: list[Entry]
    valid: list[Entry]
    test: list[Entry]
    notes: dict[str, Any]
    """Keys that start with an underscore."""
    warnings: list[str]
    digest: str
    """A hash of the file's parsed JSON, which ignores its formatting and encoding."""

    def inheriting(self, settings: object) -> "BlendFile":
        """Return a copy whose entries inherit from a blend's settings or the top-level settings."""
        lists = self.train, self.valid, self.test
        train, valid, test = ([entry.inheriting(settings) for entry in each] for each in lists)
        return replace(self, train=train, valid=valid, test=test)

    def warn(self) -> None:
        for warning in self.warnings:
            console.warn(warning)

    def training_shares(self) -> dict[Source, Fraction]:
        if not self.train:
            raise InputError(f"{self.path}: nothing to train on.\nAdd a `train` list.")
        return shares(self.train)

    def missing_categories(self) -> list[tuple[str, Fraction | None, str]]:
        """Return the name, share of the full recipe and description of each missing category."""
        missing = self.notes.get("_missing_categories")
        details = {
            name: value if isinstance(value, dict) else {"description": value}
            for name, value in (missing.items() if isinstance(missing, dict) else ())
        }
        weights = {name: _number(value.get("weight")) for name, value in details.items()}
        total = sum(entry.weight for entry in self.train) + sum(filter(None, weights.values()))
        return [
            (name, weight and weight / total, str(details[name].get("description", "")))
            for name, weight in weights.items()
        ]


def shares(entries: list[Entry]) -> dict[Source, Fraction]:
    """Return each source's share, in order of first mention. Zero-weight entries are left out."""
    total = sum(entry.weight for entry in entries)
    result: dict[Source, Fraction] = {}
    for entry in entries:
        if entry.weight:
            result[entry.source] = result.get(entry.source, 0) + entry.weight / total
    return result


def whole_weights(fractions: list[Fraction]) -> list[int]:
    scale = math.lcm(*(share.denominator for share in fractions))
    return [int(share * scale) for share in fractions]


def load_blend_file(path: Path) -> BlendFile:
    if not path.is_file():
        raise InputError(f"{path}: no such blend file.\nCheck the path.")
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f'{path}: not a blend file.\nWrite it as {{"datasets": [...]}}.')
    warnings = _unknown_keys(content, _LISTS, str(path))
    lists = {key: _entries(path, key, content.get(key), warnings) for key in _LISTS}
    if content.get("datasets") is not None and any(lists[key] for key in _LISTS[1:]):
        raise InputError(
            f"{path}: it has both `datasets` and lists by split.\n"
            "Keep either `datasets`, or `train`, `valid` and `test`."
        )
    if not any(lists.values()):
        raise InputError(
            f"{path}: it names no source.\n"
            "List them under `datasets`, or under `train`, `valid` and `test`."
        )
    notes = {key: value for key, value in content.items() if key.startswith("_")}
    train = lists["datasets"] or lists["train"]
    return BlendFile(
        path, train, lists["valid"], lists["test"], notes, warnings, fingerprint(content)
    )


def _unknown_keys(mapping: dict[str, Any], known: tuple[str, ...], where: str) -> list[str]:
    """Return a warning for each unknown key. Raise if one looks like a typo of a missing key."""
    unknown = [key for key in mapping if key not in known and not key.startswith("_")]
    lacking = [key for key in known if key not in mapping]
    for key in unknown:
        if meant := _near_miss(key, lacking):
            raise InputError(
                f"{where}: the key {key!r} is unknown. Did you mean {meant!r}?\n"
                f"Correct it or, to keep it as a note, write {'_' + key!r}."
            )
    return [
        f"{where}: the key {key!r} is unknown, and has no effect. {suggest(key, known)} "
        f"To keep it as a note, write {'_' + key!r}."
        for key in unknown
    ]


def _near_miss(key: str, known: list[str]) -> str | None:
    word = key.strip().lower()
    reordered = [each for each in known if sorted(each) == sorted(word)]
    return next(iter(reordered or difflib.get_close_matches(word, known, 1, _NEAR_MISS)), None)


def _entries(path: Path, key: str, values: Any, warnings: list[str]) -> list[Entry]:
    if not isinstance(values, list | None):
        raise InputError(f"{path}: `{key}` is not a list.\nPut its entries in square brackets.")
    entries: dict[str, Entry] = {}
    for index, value in enumerate(values or []):
        entry = _entry(path, f"{path}: {key}[{index}]", value, warnings)
        if entry.name in entries:
            raise InputError(f"{entry.where}: the name is repeated.\nGive each entry its own.")
        entries[entry.name] = entry
    result = list(entries.values())
    if result and not shares(result):
        raise InputError(f"{path}: every weight in `{key}` is zero.\nMake one of them positive.")
    if sum(whole_weights(list(shares(result).values()))).bit_length() > WEIGHT_BITS:
        finest = max(result, key=lambda entry: entry.weight.denominator)
        raise InputError(
            f"{finest.where}: the weights of `{key}` span over 24 decimal digits.\nRound them."
        )
    return result


def _entry(path: Path, where: str, value: Any, warnings: list[str]) -> Entry:
    if not isinstance(value, dict):
        raise InputError(f'{where}: not an entry.\nWrite it as {{"name": ..., "path": ...}}.')
    if isinstance(value.get("name"), str):
        where += f" ({value['name']})"
    warnings += _unknown_keys(value, _ENTRY_KEYS, where)
    text: dict[str, Any] = {}
    for key in _TEXT_KEYS:
        item = value.get(key)
        if item is None and key not in ("name", "path"):
            continue
        if type(item) not in (str, int) or not str(item).isprintable() or item == "":
            problem = "is missing" if item is None else f"cannot be {item!r}"
            raise InputError(f"{where}: `{key}` {problem}.\nGive it as a string.")
        text[key] = str(item)
    for key, check in _READING_KEYS.items():
        try:
            text[key] = None if value.get(key) is None else check(value[key]) or None
        except ValueError as error:
            raise InputError(f"{where}: `{key}` cannot be used: {error}.") from None
    weight = _number(value.get("weight", 1))
    if weight is None:
        raise InputError(
            f"{where}: the weight cannot be {value['weight']!r}.\n"
            "Give a finite number, zero or more."
        )
    name = text.pop("name")
    source = Source(_location(text.pop("path"), path), **text)._replace(**_curation(where, value))
    notes = {key: item for key, item in value.items() if key == "category" or key.startswith("_")}
    limit = _max_epochs(where, value["max_epochs"]) if "max_epochs" in value else None
    return Entry(name, source, weight, notes, where, keys=frozenset(value), max_epochs=limit)


def _max_epochs(where: str, value: Any) -> float:
    if value is None:
        return math.inf
    if not (epochs := _number(value)):
        raise InputError(
            f"{where}: `max_epochs` cannot be {value!r}.\n"
            "Give a number above zero, or null for no limit."
        )
    return float(epochs)


def _curation(where: str, entry: dict[str, Any]) -> dict[str, Any]:
    if "decontaminate" in entry:
        raise InputError(
            f"{where}: `decontaminate` is for a whole blend.\nMove it to the blend in the config."
        )
    try:
        given = {key: entry[key] for key in ("where", "dedup") if key in entry}
        return CurationSettings.model_validate(given).curation()
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        remedy = "Give a SQL condition" if key == "where" else 'Give "exact" or "near"'
        raise InputError(
            f"{where}: `{key}` cannot be {entry[key]!r}.\n{remedy}, or null."
        ) from error


def _number(value: Any) -> Fraction | None:
    """Return the decimal that was written, so that 0.1 is exactly a tenth."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return Fraction(repr(number)) if 0 <= number < math.inf else None


def _location(location: str, blend_file: Path) -> str:
    """Return the location in a standard spelling, so that equal places compare equal.

    A relative path is resolved from the working folder, like any other path. If nothing is there,
    it is resolved from the blend file's folder.
    """
    if location.startswith("hf://"):
        location = re.sub(r"@main(?=/|$)", "", location.replace("hf://datasets/", "hf://"), count=1)
    if is_remote(location):
        return location.rstrip("/")
    path = Path(location).expanduser()
    if not _is_there(path) and _is_there(blend_file.parent / path):
        path = blend_file.parent / path
    # A symbolic link keeps its own name, since a file's name decides its format and its shuffle.
    path = path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _is_there(path: Path) -> bool:
    return path.exists() or any(glob.iglob(str(path), recursive=True))  # noqa: PTH207

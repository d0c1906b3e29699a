"""Blend files, as NVIDIA's Nemotron recipes write them."""

import glob
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tokenshard.config.fields import checked_location
from tokenshard.config.source import INHERITED_KEYS, SourceSettings
from tokenshard.documents.locations import is_remote
from tokenshard.errors import InputError, suggest
from tokenshard.files import has_control, read_json
from tokenshard.recipes.recipe import Benchmarks, HeldOut, Phase, shares, whole_weights
from tokenshard.recipes.source import Entry

WEIGHT_BITS = 80
"""Weights are mixed as whole numbers, whose sum must stay below 2 to this power."""

_LISTS = {"datasets": "train", "train": "train", "valid": "validation", "test": "test"}
"""Each list, with the split that it takes from a location whose files are named by split."""
_ENTRY_KEYS = ("name", "path", "weight", "category", "max_epochs", *SourceSettings.model_fields)


@dataclass(frozen=True)
class BlendFile:
    path: Path
    train: list[Entry]
    valid: list[Entry]
    test: list[Entry]
    notes: dict[str, Any]
    """Keys that start with an underscore."""

    def phase(
        self, name: str, tokens: int | None, held_out: tuple[HeldOut, ...], benchmarks: Benchmarks
    ) -> Phase:
        if not self.train:
            raise InputError(f"{self.path}: nothing to train on.\nAdd a `train` list.")
        entries = tuple(self.train)
        return Phase(name, entries, tokens, held_out, benchmarks, str(self.path), self.notes)


def missing_categories(phase: Phase) -> list[tuple[str, Fraction | None, str]]:
    """Return the name, share of the full recipe and description of what a blend file lacks."""
    missing = phase.notes.get("_missing_categories")
    details = {
        name: value if isinstance(value, dict) else {"description": value}
        for name, value in (missing.items() if isinstance(missing, dict) else ())
    }
    weights = {name: _number(value.get("weight")) for name, value in details.items()}
    total = sum(entry.weight for entry in phase.entries) + sum(filter(None, weights.values()))
    return [
        (name, weight and weight / total, str(details[name].get("description", "")))
        for name, weight in weights.items()
    ]


def load_blend_file(
    path: Path,
    parent: BaseModel | None = None,
    skip_bad: bool = False,
    earlier: Sequence[Entry] = (),
) -> BlendFile:
    """Read a blend file. Its entries inherit from `parent`, a blend's settings or the top level.

    `dedup_against` may name its entries, and the `earlier` ones.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such blend file.\nCheck the path.")
    content = read_json(path, unique_keys=True)
    if not isinstance(content, dict):
        raise InputError(f'{path}: not a blend file.\nWrite it as {{"datasets": [...]}}.')
    _refuse_unknown_keys(content, tuple(_LISTS), str(path))
    inherited = parent.model_dump(include=INHERITED_KEYS) if parent else {}
    datasets, train, valid, test = (
        _entries(path, key, content.get(key), inherited, skip_bad) for key in _LISTS
    )
    if content.get("datasets") is not None and (train or valid or test):
        raise InputError(
            f"{path}: it has both `datasets` and lists by split.\n"
            "Keep either `datasets`, or `train`, `valid` and `test`."
        )
    if not (datasets or train or valid or test):
        raise InputError(
            f"{path}: it names no source.\n"
            "List them under `datasets`, or under `train`, `valid` and `test`."
        )
    notes = {key: value for key, value in content.items() if key.startswith("_")}
    named = {entry.name: entry for entry in (*earlier, *test, *valid, *train, *datasets)}
    train = [_with_against(entry, named, path) for entry in datasets or train]
    return BlendFile(path, train, valid, test, notes)


def _with_against(entry: Entry, named: Mapping[str, Entry], path: Path) -> Entry:
    """Resolve each name in `dedup_against` to an entry's source, or else to a location."""
    against = []
    for other in entry.source.against:
        if other.name == entry.name:
            raise InputError(
                f"{other.place}: it names this entry itself.\n"
                "Set `dedup` to drop the copies within a source."
            )
        if other.name in named:
            other = named[other.name]
        else:
            other = other.changed(
                location=replace(other.source.location, path=_location(other.name, path))
            )
        source = replace(other.source, against=())
        against.append(Entry("", source, place=other.place))
    return entry.changed(against=tuple(against))


def _refuse_unknown_keys(mapping: dict[str, Any], known: tuple[str, ...], place: str) -> None:
    if "decontaminate" in mapping:
        raise InputError(
            f"{place}: `decontaminate` is for a whole blend or phase.\nMove it to the config."
        )
    for key in mapping:
        if key not in known and not key.startswith("_"):
            raise InputError(
                f"{place}: the key {key!r} is unknown. {suggest(key.strip().lower(), known)}\n"
                f"Correct it or, to keep it as a note, write {'_' + key!r}."
            )


def _entries(
    path: Path, key: str, values: Any, inherited: dict[str, Any], skip_bad: bool
) -> list[Entry]:
    if not isinstance(values, list | None):
        raise InputError(f"{path}: `{key}` is not a list.\nPut its entries in square brackets.")
    entries: dict[str, Entry] = {}
    for index, value in enumerate(values or []):
        entry = _entry(path, f"{path}: {key}[{index}]", value, inherited, skip_bad)
        if entry.name in entries:
            raise InputError(f"{entry.place}: the name is repeated.\nGive each entry its own.")
        entries[entry.name] = entry.changed(splits=(_LISTS[key],))
    result = list(entries.values())
    if result and not shares(result):
        raise InputError(f"{path}: every weight in `{key}` is zero.\nMake one of them positive.")
    if sum(whole_weights(shares(result).values())).bit_length() > WEIGHT_BITS:
        finest = max(result, key=lambda entry: entry.weight.denominator)
        raise InputError(
            f"{finest.place}: the weights of `{key}` span over 24 decimal digits.\nRound them."
        )
    return result


def _entry(path: Path, place: str, value: Any, inherited: dict[str, Any], skip_bad: bool) -> Entry:
    if not isinstance(value, dict):
        raise InputError(f'{place}: not an entry.\nWrite it as {{"name": ..., "path": ...}}.')
    if isinstance(value.get("name"), str):
        place += f" ({value['name']})"
    _refuse_unknown_keys(value, _ENTRY_KEYS, place)
    name, location = (_text(place, key, value.get(key)) for key in ("name", "path"))
    try:
        checked_location(location)
    except ValueError as error:
        raise InputError(f"{place}: `path`: {error}.") from error
    if (weight := _number(value.get("weight", 1))) is None:
        raise InputError(
            f"{place}: the weight cannot be {value['weight']!r}.\n"
            "Give a finite number, zero or more."
        )
    return Entry.of(
        name,
        _location(location, path),
        _settings(place, inherited | value),
        skip_bad,
        weight=weight,
        max_epochs=_max_epochs(place, value["max_epochs"]) if "max_epochs" in value else None,
        notes={key: item for key, item in value.items() if key == "category" or key[:1] == "_"},
        inherited=frozenset(inherited.keys() - value.keys()),
        place=place,
    )


def _text(place: str, key: str, item: Any) -> str:
    if type(item) not in (str, int) or has_control(str(item)) or item == "":
        problem = "is missing" if item is None else f"cannot be {item!r}"
        raise InputError(
            f"{place}: `{key}` {problem}.\nGive it as a string, with no control character."
        )
    return str(item)


def _settings(place: str, entry: dict[str, Any]) -> SourceSettings:
    given = {key: entry[key] for key in SourceSettings.model_fields if entry.get(key) is not None}
    try:
        return SourceSettings.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        key, cause = str(fault["loc"][0]), str(fault.get("ctx", {}).get("error", fault["msg"]))
        raise InputError(
            f"{place}: `{key}` cannot be {entry[key]!r}.\n{cause[0].upper()}{cause[1:]}."
        ) from error


def _max_epochs(place: str, value: Any) -> float:
    if value is None:
        return math.inf
    if not (epochs := _number(value)):
        raise InputError(
            f"{place}: `max_epochs` cannot be {value!r}.\n"
            "Give a number above zero, or null for no limit."
        )
    return float(epochs)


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

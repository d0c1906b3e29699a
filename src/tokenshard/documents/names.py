"""Choosing among file names: documents, globs, subsets and splits. Names use forward slashes."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePosixPath

from tokenshard import console
from tokenshard.documents.formats import READABLE, is_recognised, is_second_choice
from tokenshard.errors import InputError

Recognise = Callable[[str], bool]

_SIDECAR = re.compile(
    r"(readme|license|licence)(\.(md|txt|rst))?|(.*\.source_)?manifest\.json|_success"
    r"|dataset_(infos?|dict)\.json|_(common_)?metadata|sha256sums(\.txt)?|.*\.(sha256|md5|crc)"
    r"|thumbs\.db|desktop\.ini|(.*_)?bytes_[0-9]{6}\.bin",  # The last is what `val_bytes` writes.
    re.IGNORECASE,
)
_SPLIT_WORDS = {  # The words by which the Hub infers splits.
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_PART_NUMBER = re.compile(r"(-(train|validation|test))?([-_]\d{3,}(-of-\d+)?(-[0-9a-f]{16})?)?$")


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def is_sidecar(name: str) -> bool:
    return bool(_SIDECAR.fullmatch(PurePosixPath(name).name))


def literal_folder(pattern: str) -> str:
    """The folder under which all matches of a glob lie; a plain path is returned whole."""
    return re.split(r"/?[^/]*[*?[]", pattern, maxsplit=1)[0]


def matching(names: Iterable[str], pattern: str) -> list[str]:
    """The names that match a glob, or lie in a folder that does."""
    from fsspec.utils import glob_translate

    pattern = re.sub(r"\*\*(?=[^/])", "**/*", pattern)  # Cards write `**.parquet`.
    pattern = re.sub(r"(?<=[^/])\*\*", "*", pattern)
    match = re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}").match
    return [name for name in names if match(name)]


def listed(names: Collection[str], most: int = 40) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(sorted(names)[:most]) + more


def choose(names: Iterable[str], location: str, recognise: Recognise = is_recognised) -> list[str]:
    """The names that hold documents, sorted. Warns of all others but sidecars."""
    names = sorted({name for name in names if not is_sidecar(name)})
    chosen = [name for name in names if recognise(name)]
    chosen = [name for name in chosen if not is_second_choice(name)] or chosen
    others = sorted(set(names) - set(chosen))
    if not chosen:
        found = f", only {listed(others, 5)}" if others else ""
        raise InputError(
            f"{location}: no files of documents{found}.\n"
            f"Check the path. The formats read are {READABLE}."
        )
    if others:
        console.warn(f"{location}: not read, being of no known format: {listed(others, 5)}.")
    return chosen


def no_such(what: str, name: str, known: Collection[str], location: str) -> InputError:
    remedy = f"Choose from: {listed(known)}." if known else f"It has none: leave `{what}` out."
    return InputError(f"{location}: no {what} {name!r}.\n{remedy}")


def _stem(name: str) -> str:
    """`data/en-train-00000-of-00002.jsonl.gz` is a file of `en`."""
    stem = re.sub(r"\.\w+(\.(gz|gzip|zst|zstd))?$", "", PurePosixPath(name).name)
    return _PART_NUMBER.sub("", stem, count=1)


def in_subset(names: list[str], subset: str, location: str) -> list[str]:
    """The files in a folder called exactly `subset`, at any depth; else those named for it."""
    found = [name for name in names if f"/{subset}/" in f"/{name}"]
    if found := found or [name for name in names if _stem(name) == subset]:
        return found
    folders = {folder for name in names for folder in name.split("/")[:-1]}
    stems = {_stem(name) for name in names if is_recognised(name) and not is_sidecar(name)}
    raise no_such("subset", subset, folders if folders - {"data"} else stems, location)


def split_name(split: str) -> str:
    return next((name for name, words in _SPLIT_WORDS.items() if split in words), split)


def _named_for(names: list[str], split: str) -> list[str]:
    """As on the Hub, a folder's name outranks a file's."""
    words = "|".join(map(re.escape, _SPLIT_WORDS.get(split_name(split), [split])))
    word = re.compile(rf"(^|[-._ /0-9])({words})[-._ /0-9]").search
    by_folder = [name for name in names if word(name.rpartition("/")[0] + "/")]
    return by_folder or [name for name in names if word(name)]


def in_split(names: list[str], split: str, location: str) -> list[str]:
    """The files named for `split`. Those named for no split at all are training files."""
    if found := _named_for(names, split):
        return found
    known = {name: files for name in _SPLIT_WORDS if (files := _named_for(names, name))}
    unnamed = set(names).difference(*known.values())
    if "train" not in known and not all(map(is_sidecar, unnamed)):
        known["train"] = sorted(unnamed)
    if split_name(split) in known:
        return known[split_name(split)]
    raise no_such("split", split, known, location)


def narrow(names: list[str], subset: str | None, split: str | None, location: str) -> list[str]:
    if subset is not None:
        names = in_subset(names, subset, location)
    return names if split is None else in_split(names, split, location)

"""Matching file names: sidecars, globs, subsets and splits. Names use forward slashes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import PurePosixPath

from tokenshard.documents.formats import is_recognised, uncompressed_name
from tokenshard.errors import InputError

_SIDECAR = re.compile(
    r"(readme|license|licence)(\.(md|txt|rst))?|(.*\.source_)?manifest\.json|_success"
    r"|dataset_(infos?|dict)\.json|_(common_)?metadata|sha256sums(\.txt)?|.*\.(sha256|md5|crc)"
    r"|thumbs\.db|desktop\.ini"
    r"|(.*_)?bytes_[0-9]{6}\.bin|.*_[0-9]{6}\.origins\.parquet",  # These lie beside our shards.
    re.IGNORECASE,
)
_SPLIT_WORDS = {  # The words by which the Hub infers splits.
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SHARDED = re.compile(r"data/([^/]*?)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")
_PART_NUMBER = re.compile(r"(-(train|validation|test))?([-_]\d{3,}(-of-\d+)?(-[0-9a-f]{16})?)?$")


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def is_sidecar(name: str) -> bool:
    return bool(_SIDECAR.fullmatch(_file_name(name)))


def literal_folder(pattern: str) -> str:
    """Return the folder that contains all matches of a glob. A plain path is returned unchanged."""
    return re.split(r"/?[^/]*[*?[]", pattern, maxsplit=1)[0]


def matching(names: Iterable[str], pattern: str, in_folders: bool = True) -> list[str]:
    """Return the names that match a glob and, by default, those in a folder that does."""
    from fsspec.utils import glob_translate

    pattern = re.sub(r"\*\*(?=[^/])", "**/*", pattern)  # Cards write `**.parquet`.
    pattern = re.sub(r"(?<=[^/])\*\*", "*", pattern)
    patterns = [pattern, f"{pattern}/**"] if in_folders else [pattern]
    match = re.compile("|".join(map(glob_translate, patterns))).match
    return [name for name in names if match(name)]


def included(names: list[str], include: Sequence[str]) -> list[str]:
    """Return the names that any pattern matches. A pattern without a slash matches at any depth."""
    found: set[str] = set()
    for pattern in include:
        whole = pattern.removeprefix("./").strip("/")
        anchored = "/" in pattern.rstrip("/")
        found.update(
            matching(names, whole if anchored else f"**/{whole}", anchored or pattern.endswith("/"))
        )
    return [name for name in names if name in found]


def listed(names: Collection[str], most: int = 40) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(sorted(names)[:most]) + more


def no_such(what: str, name: str, known: Collection[str], location: str) -> InputError:
    remedy = f"Choose from: {listed(known)}." if known else f"It has none: leave `{what}` out."
    return InputError(f"{location}: no {what} {name!r}.\n{remedy}")


def _stem(name: str) -> str:
    """Return the subset a file is named for: `en` for `data/en-train-00000-of-00002.jsonl.gz`."""
    stem = re.sub(r"\.\w+$", "", uncompressed_name(PurePosixPath(name).name))
    return _PART_NUMBER.sub("", stem, count=1)


def in_subset(names: list[str], subset: str, location: str) -> list[str]:
    """Return the files in a folder named `subset`, at any depth, or else the files named for it."""
    found = [name for name in names if f"/{subset}/" in f"/{name}"]
    if found := found or [name for name in names if _stem(name) == subset]:
        return found
    folders = {folder for name in names for folder in name.split("/")[:-1]}
    stems = {_stem(name) for name in names if is_recognised(name) and not is_sidecar(name)}
    raise no_such("subset", subset, folders if folders - {"data"} else stems, location)


def split_name(split: str) -> str:
    return next((name for name, words in _SPLIT_WORDS.items() if split in words), split)


def _folders(name: str) -> str:
    return name.rpartition("/")[0] + "/"


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]


def _with_word(names: list[str], split: str, part: Callable[[str], str]) -> list[str]:
    words = "|".join(map(re.escape, _SPLIT_WORDS.get(split_name(split), [split])))
    word = re.compile(rf"(^|[-._ /0-9])({words})[-._ /0-9]").search
    return [name for name in names if word(part(name))]


def _named_for(names: list[str], split: str) -> list[str]:
    """Return the files with the split's word in a folder's name or, if none, in their own name."""
    return _with_word(names, split, _folders) or _with_word(names, split, _file_name)


def in_split(names: list[str], split: str, location: str) -> list[str]:
    """Return the files named for `split`.

    If no file is named for `train`, the files that are named for no split are the training files.
    """
    if found := _named_for(names, split):
        return found
    known = {name: files for name in _SPLIT_WORDS if (files := _named_for(names, name))}
    unnamed = set(names).difference(*known.values())
    if "train" not in known and not all(map(is_sidecar, unnamed)):
        known["train"] = sorted(unnamed)
    if split_name(split) in known:
        return known[split_name(split)]
    raise no_such("split", split, known, location)


def inferred_splits(names: list[str]) -> dict[str, list[str]]:
    """Return each split's files as the `datasets` library infers them, where no card lists them.

    Three rules are tried in order, and the first that matches any file decides all the splits:
    `data/SPLIT-00000-of-00001.*`, a split's word in a folder's name, and a split's word in a file's
    name. If none matches, every file is a training file.
    """
    sharded = defaultdict(list)
    for name in names:
        if match := _SHARDED.fullmatch(name):
            sharded[match[1]].append(name)
    if sharded and all(re.fullmatch(r"\w+(\.\w+)*", split) for split in sharded):
        return dict(sharded)
    for part in _folders, _file_name:
        found = {split: _with_word(names, split, part) for split in _SPLIT_WORDS}
        if any(found.values()):
            return {split: files for split, files in found.items() if files}
    return {"train": names}

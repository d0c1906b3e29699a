"""What file names say: formats, sidecars, globs, subsets and splits. They use forward slashes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from posixpath import commonpath, dirname, splitext
from typing import Literal

from tokenshard.errors import InputError

Split = Literal["train", "validation", "test"]

READABLE = (
    "JSON (.jsonl, .ndjson, .json), text (.txt), CSV and TSV, "
    "each also as .gz, .zst, .xz or .bz2; Parquet; and Arrow"
)
_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".txt": "text",
    ".text": "text",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".csv": "csv",
    ".tsv": "tsv",
}
_ARCHIVES = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2")
_SIDECAR = re.compile(
    r"(readme|license|licence)(\.(md|txt|rst))?|(.*\.source_)?manifest\.json|_success"
    r"|dataset_(infos?|dict)\.json|_(common_)?metadata|sha256sums(\.txt)?|.*\.(sha256|md5|crc)"
    r"|thumbs\.db|desktop\.ini|~\$.*|.*\.lock|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow"
    r"|(.*_)?bytes_[0-9]{6}\.bin|.*_[0-9]{6}\.origins\.parquet",  # These lie beside our shards.
    re.IGNORECASE,
)
_SPLIT_WORDS: dict[Split, tuple[str, ...]] = {  # The words by which the Hub infers splits.
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SHARDED = re.compile(r"data/([^/]*?)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")
_PART_NUMBER = re.compile(r"(-(train|validation|test))?([-_]\d{3,}(-of-\d+)?(-[0-9a-f]{16})?)?$")


def uncompressed_name(name: str) -> str:
    """Return `name` without its suffix for compression, if it has one."""
    return splitext(name)[0] if name.lower().endswith(_ARCHIVES) else name


def suffix(name: str) -> str:
    """Return the suffix before any for compression. A number, as in `part.001`, is not one."""
    found = splitext(uncompressed_name(name))[1].lower()
    return found if found[1:2].isalpha() else ""


@lru_cache(maxsize=2**16)  # Listing a folder asks several times for each file.
def format_name(name: str) -> str | None:
    """Return the format that a file's name states, in the words of `read_as`, or None."""
    return _FORMATS.get(suffix(name))


def family(name: str) -> str | None:
    """Return the format, counting the two of JSON as one, and CSV with TSV."""
    named = format_name(name) or (None if suffix(name) else "jsonl")
    return {"json": "jsonl", "tsv": "csv"}.get(named or "", named)


def stem(name: str) -> str:
    """Return `name` without its suffixes for a known format and for compression."""
    name = uncompressed_name(name)
    return splitext(name)[0] if format_name(name) else name


def is_recognised(name: str) -> bool:
    """Whether a file of this name, found in a folder, holds documents."""
    return bool(format_name(name)) or (uncompressed_name(name) != name and not suffix(name))


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def is_hidden(name: str) -> bool:
    return bool(re.search(r"(^|/)(\.|__MACOSX(/|$))|\.incomplete(/|$)", name))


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


def _subset_name(name: str) -> str:
    """Return the subset a file is named for: `en` for `data/en-train-00000-of-00002.jsonl.gz`."""
    return _PART_NUMBER.sub("", splitext(uncompressed_name(_file_name(name)))[0], count=1)


def in_subset(names: list[str], subset: str, location: str) -> list[str]:
    """Return the files in a folder named `subset`, at any depth, or else the files named for it."""
    found = [name for name in names if f"/{subset}/" in f"/{name}"]
    if found := found or [name for name in names if _subset_name(name) == subset]:
        return found
    folders = {folder for name in names for folder in name.split("/")[:-1]}
    stems = {_subset_name(name) for name in names if is_recognised(name) and not is_sidecar(name)}
    raise no_such("subset", subset, folders if folders - {"data"} else stems, location)


def split_name(split: str) -> str:
    return next((name for name, words in _SPLIT_WORDS.items() if split in words), split)


def named_split(path: str) -> Split | None:
    """Return the split in the first component of `path` that names exactly one split."""
    for part in path.lower().split("/"):
        words = set(re.split(r"[-._ 0-9]", part))
        named = [split for split, its in _SPLIT_WORDS.items() if not words.isdisjoint(its)]
        if len(named) == 1:
            return named[0]
    return None


def tagged(names: list[str]) -> dict[str, Split]:
    """Return each file's split.

    Source trees have `test/` and `eval.txt`. So unless some file is named as training data, only
    files of records whose whole name is a split's are held out, and only beside other files.
    """
    shared = len(commonpath([dirname(name) for name in names])) if names else 0
    named = {name: named_split(name[shared:]) for name in names}
    if "train" not in named.values():
        named = {name: named[name] if _is_a_split(name) else None for name in names}
        if all(named.values()):
            return dict.fromkeys(names, "train")
    return {name: split or "train" for name, split in named.items()}


def _is_a_split(name: str) -> bool:
    is_records = format_name(name) not in (None, "text")
    return is_records and split_name(_subset_name(name).lower()) in _SPLIT_WORDS


def _folders(name: str) -> str:
    return name.rpartition("/")[0] + "/"


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]


def _with_word(
    names: list[str], split: str, part: Callable[[str], str], flags: int = 0
) -> list[str]:
    words = "|".join(
        map(re.escape, next((w for w in _SPLIT_WORDS.values() if split in w), [split]))
    )
    word = re.compile(rf"(^|[-._ /0-9])({words})([-._ /0-9]|$)", flags).search
    return [name for name in names if word(part(name))]


def _named_for(names: list[str], split: str) -> list[str]:
    """Return the files with the split's word in a folder's name or, if none, in their own name."""
    in_folders = _with_word(names, split, _folders, re.IGNORECASE)
    return in_folders or _with_word(names, split, _file_name, re.IGNORECASE)


def in_split(names: list[str], split: str, location: str) -> list[str]:
    """Return the files named for `split`.

    If no file is named for `train`, the files that are named for no split are the training files.
    """
    if found := _named_for(names, split):
        return found
    known: dict[str, list[str]] = {
        name: files for name in _SPLIT_WORDS if (files := _named_for(names, name))
    }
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
    name. If none matches, the result is empty.
    """
    sharded = defaultdict(list)
    for name in names:
        if match := _SHARDED.fullmatch(name):
            sharded[match[1]].append(name)
    if sharded and all(re.fullmatch(r"\w+(\.\w+)*", split) for split in sharded):
        return dict(sharded)
    for part in _folders, _file_name:
        found = {str(split): _with_word(names, split, part) for split in _SPLIT_WORDS}
        if any(found.values()):
            return {split: files for split, files in found.items() if files}
    return {}

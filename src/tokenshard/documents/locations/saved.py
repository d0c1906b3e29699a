"""Folders written by the `datasets` library: by `save_to_disk`, or as its cache."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from posixpath import basename, dirname, join

from tokenshard.documents import names
from tokenshard.errors import InputError

_CACHED = re.compile(r".+?-(\w+(?:\.\w+)*)(?:-\d{5}-of-\d{5})?\.arrow")
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.arrow")

Splits = dict[str, list[str]]


def datasets_in(found: list[str], read: Callable[[str], bytes], location: str) -> dict[str, Splits]:
    """Return, for each folder that `datasets` wrote, the files that it would load for each split.

    A dataset that was saved alone has one split, whose name is empty.
    """
    present, arrows = set(found), defaultdict(list)
    for name in found:
        if name.endswith(".arrow") and not names.is_sidecar(name):
            arrows[dirname(name)].append(name)

    def stated(index: str, key: str, inner: str | None = None) -> list[str]:
        try:
            items = json.loads(read(index))[key]
            return [join(dirname(index), item[inner] if inner else item) for item in items]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{location}: {index} is not as `save_to_disk` writes it.\n"
                "Copy it again, or name the files to read with `include`."
            ) from error

    def saved(folder: str) -> list[str]:
        index = join(folder, "state.json")
        files = stated(index, "_data_files", "filename") if index in present else [index]
        if missing := set(files) - present:
            raise _incomplete(location, f"it lacks {names.listed(missing, 3)}")
        return files

    datasets: dict[str, Splits] = {}
    for folder, files in sorted(arrows.items()):
        index = join(dirname(folder), "dataset_dict.json")
        if any(f"{folder}/".startswith(join(outer, "")) for outer in datasets):
            continue
        if folder and index in present:
            datasets[dirname(folder)] = {basename(f): saved(f) for f in stated(index, "splits")}
        elif join(folder, "state.json") in present:
            datasets[folder] = {"": saved(folder)}
        elif join(folder, "dataset_info.json") in present:
            for name in files:
                cached = _CACHED.fullmatch(basename(name))
                if cached and not basename(name).startswith("data-0"):
                    datasets.setdefault(folder, {}).setdefault(cached[1], []).append(name)
    return datasets


def require_all_parts(chosen: list[str], location: str) -> None:
    """Raise if Arrow files are numbered as parts of a whole, and some are missing."""
    parts = defaultdict(list)
    for name in chosen:
        if part := _PART.fullmatch(name):
            parts[part[1], int(part[2])].append(name)
    for (stem, total), files in parts.items():
        if len(files) < total:
            raise _incomplete(location, f"it has {len(files):,} of the {total:,} files {stem}-*")


def _incomplete(location: str, cause: str) -> InputError:
    return InputError(
        f"{location}: the dataset is incomplete: {cause}.\n"
        "Copy the rest or, to read only what is there, name those files with `include`."
    )

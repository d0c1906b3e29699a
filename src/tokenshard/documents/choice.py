"""Choosing which of a folder's files are read, and saying what looks wrong about them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname, join

from tokenshard import console
from tokenshard.documents import names
from tokenshard.documents.formats import (
    READABLE,
    format_name,
    is_recognised,
    is_second_choice,
    uncompressed_name,
)
from tokenshard.errors import InputError

_LEAST_SHARE = 0.01
"""It is an error to read less than this share of both a folder's files and its bytes."""
_SAVED_PART = re.compile(r"data-\d+-of-(\d+)\.arrow|dataset\.arrow")
_SAVED_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
_USE_INCLUDE = 'Name the files to read with `include`, such as ["*.py"]'


@dataclass(frozen=True)
class Choice:
    """What the user asked for at one location."""

    location: str
    subset: str | None = None
    split: str | None = None
    include: Sequence[str] = ()
    recognise: Callable[[str], bool] = is_recognised

    def of_file(self, name: str) -> list[str]:
        """Accept a file that the user named directly, whatever its format."""
        if self.include and not names.included([name], self.include):
            raise self._nothing_included([name])
        return [name]

    def of_folder(self, found: list[str], size: Callable[[str], int]) -> list[str]:
        """Return, sorted, those of a folder's or a glob's files that hold the documents."""
        found = self.without_saved_extras(found)
        if self.subset is not None:
            found = names.in_subset(found, self.subset, self.location)
        if self.split is not None:
            found = names.in_split(found, self.split, self.location)
        return self.among(found, size, _first_choices)

    def among(
        self,
        found: list[str],
        size: Callable[[str], int],
        prefer: Callable[[list[str]], list[str]],
    ) -> list[str]:
        """Choose by `include`, or else let `prefer` choose among the files of known formats."""
        if self.include:
            chosen = self._included(found)
        else:
            found = sorted({name for name in found if not names.is_sidecar(name)})
            known = [name for name in found if self.recognise(name)]
            chosen = known and prefer(known)
            self._require_enough(chosen, found, size)
            if unknown := set(found) - set(known):
                self._warn(f"not read, being of no known format: {names.listed(unknown, 5)}.")
            if passed := set(known) - set(chosen):
                self._warn(
                    f"not read, being of another format than the rest: {names.listed(passed, 5)}. "
                    "To read them, name all the files that you want with `include`."
                )
        self._warn_of_twins(chosen)
        self._warn_of_mixed_formats(chosen)
        return chosen

    def without_saved_extras(self, found: list[str]) -> list[str]:
        """Drop the metadata and cache files that `save_to_disk` writes beside its data.

        Splits other than `train` are dropped too, unless `split` or `include` is set.
        """
        present, parts = set(found), defaultdict(list)
        for name in found:
            if part := _SAVED_PART.fullmatch(basename(name)):
                parts[dirname(name)].append(int(part[1] or 1))
        saved = {folder for folder in parts if join(folder, "state.json") in present}
        other_splits = {
            folder
            for folder in saved
            if self.split is None
            and not self.include
            and join(dirname(folder), "dataset_dict.json") in present
            and folder != join(dirname(folder), "train") in saved
        }
        for folder in sorted(saved) if not self.include else ():
            self._check_saved(folder, parts[folder])
        self.say_left_out(other_splits)
        return [
            name
            for name in found
            if dirname(name) not in other_splits
            and not (dirname(name) in saved and re.match(r"state\.json|cache-", basename(name)))
            # A glob such as *.arrow finds what `map` cached, and not the state.json beside it.
            and not (dirname(name) in parts and _SAVED_CACHE.fullmatch(basename(name)))
        ]

    def _check_saved(self, folder: str, totals: list[int]) -> None:
        """Check that a folder holds the files of exactly one complete `save_to_disk`.

        `totals` has, for each data file in the folder, the number of files that its name states.
        """
        where = join(self.location, folder).rstrip("/")
        if len(set(totals)) > 1:
            raise InputError(
                f"{where}: it holds the files of more than one `save_to_disk`.\n"
                "Name those that state.json lists with `include`."
            )
        if len(totals) < totals[0]:
            console.warn(
                f"{where}: it has only {len(totals):,} of the {totals[0]:,} files that "
                "`save_to_disk` wrote. Copy the others or, if these are all that you want, name "
                "them with `include`."
            )

    def say_left_out(self, left: Collection[str]) -> None:
        if left:
            console.say(
                f"{self.location}: reading the train split, without {names.listed(left, 3)}."
            )

    def _included(self, found: list[str]) -> list[str]:
        """Return the files that `include` matches, sorted.

        A sidecar in a known format, such as a manifest or a licence, is included only if a pattern
        is its exact name.
        """
        chosen = sorted(
            name
            for name in set(names.included(found, self.include))
            if not (names.is_sidecar(name) and is_recognised(name))
            or {name, basename(name)} & set(self.include)
        )
        if not chosen:
            raise self._nothing_included(found)
        for pattern in self.include:
            if not names.included(chosen, [pattern]):
                self._warn(f"`include` has {pattern!r}, which matches no file.")
        return chosen

    def _nothing_included(self, found: list[str]) -> InputError:
        there = f" It has {names.listed(found, 5)}." if found else ""
        return InputError(
            f"{self.location}: no file matches `include` ({names.listed(self.include, 5)}).\n"
            f"Check the path and the patterns.{there}"
        )

    def _require_enough(
        self, chosen: list[str], found: list[str], size: Callable[[str], int]
    ) -> None:
        if not chosen:
            only = f", only {names.listed(found, 5)}" if found else ""
            as_text = f" {_USE_INCLUDE}, to read others as plain text." if found else ""
            raise InputError(
                f"{self.location}: no files of documents{only}.\n"
                f"Check the path. The formats read are {READABLE}.{as_text}"
            )
        if len(chosen) >= _LEAST_SHARE * len(found):
            return
        if sum(map(size, chosen)) < _LEAST_SHARE * sum(map(size, found)):
            raise InputError(
                f"{self.location}: only {len(chosen):,} of its {len(found):,} files would be read "
                f"({names.listed(chosen, 3)}), with under {_LEAST_SHARE:.0%} of its bytes. The "
                f"others are such as {names.listed(sorted(set(found) - set(chosen))[:3])}.\n"
                f"{_USE_INCLUDE}; those of no known format are then read as plain text."
            )

    def _warn_of_twins(self, chosen: list[str]) -> None:
        twins = [each for each in _grouped(chosen, uncompressed_name) if len(each) > 1]
        if twins:
            pairs = names.listed([" and ".join(each) for each in twins], 3)
            self._warn(
                f"a file is read beside its own compressed copy, so its documents come twice: "
                f"{pairs}. Remove one, or choose with `include`."
            )

    def _warn_of_mixed_formats(self, chosen: list[str]) -> None:
        groups = _grouped(chosen, lambda name: format_name(name) or "text")
        if len(groups) > 1:
            formats = (
                f"{format_name(each[0]) or 'text'} ({names.listed(each, 3)})" for each in groups
            )
            self._warn(
                f"files of several formats are read: {'; '.join(formats)}. "
                "If some hold no documents, choose with `include`."
            )

    def _warn(self, message: str) -> None:
        console.warn(f"{self.location}: {message}")


def _first_choices(known: list[str]) -> list[str]:
    """Drop files in second-choice formats, unless there are no others.

    This keeps a CSV of metadata, for example, out of the corpus that it lies beside.
    """
    return [name for name in known if not is_second_choice(name)] or known


def _grouped(found: list[str], key: Callable[[str], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in found:
        groups[key(name)].append(name)
    return list(groups.values())

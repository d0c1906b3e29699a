"""Choosing which of a folder's files are read, and the split that each belongs to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname, join
from typing import NamedTuple

from tokenshard import console
from tokenshard.config.reading import ReadAs
from tokenshard.documents import names
from tokenshard.documents.locations import saved
from tokenshard.documents.names import Split
from tokenshard.errors import InputError
from tokenshard.units import format_size

Tagged = dict[str, Split]


class Folder(NamedTuple):
    """The files under a folder or matching a glob, wherever they are stored."""

    names: list[str]
    size: Callable[[str], int]
    read: Callable[[str], bytes]


@dataclass(frozen=True)
class Choice:
    """What the user asked for at one location."""

    location: str
    subset: str | None = None
    split: str | None = None
    include: Sequence[str] = ()
    read_as: ReadAs | None = None
    recognise: Callable[[str], bool] = names.is_recognised
    is_held_out: bool = False
    """If true, `include` may be meant for the training files, so a pattern may match nothing."""

    def of_file(self, name: str) -> Tagged:
        """Accept a file that the user named directly, whatever its format."""
        if self.subset is not None:
            names.in_subset([name], self.subset, self.location)
        if self.split is not None and names.split_name(self.split) != "train":
            names.in_split([name], self.split, self.location)
        if self.include and not (self.is_held_out or names.included([name], self.include)):
            raise self._nothing_included([name])
        return {name: "train"}

    def of_folder(self, folder: Folder, is_glob: bool) -> Tagged:
        """Return those of a folder's or a glob's files that hold the documents."""
        found = folder.names
        if self.subset is not None:
            found = names.in_subset(found, self.subset, self.location)
        found, stated = self.without_saved_extras(folder._replace(names=found))
        if self.split is not None:
            found = list(stated) or names.in_split(found, self.split, self.location)
        chosen = self.among(found, folder.size)
        if not (self.include or is_glob):
            saved.require_all_parts(chosen, self.location)
        if self.include or self.split is not None:
            return dict.fromkeys(chosen, "train")
        held_out = {name: split for name, split in stated.items() if split != "train"}
        return names.tagged(chosen) | held_out

    def without_saved_extras(self, folder: Folder) -> tuple[list[str], Tagged]:
        """Keep, of the folders that `datasets` wrote, only what it would load.

        Also return the split of each file for which such a folder states one.
        """
        if self.include:
            arrows = {dirname(name) for name in folder.names if name.endswith(".arrow")}
            indexes = {join(each, "state.json") for each in arrows}
            return [name for name in folder.names if name not in indexes], {}
        datasets = saved.datasets_in(folder.names, folder.read, self.location)
        inside = tuple(join(each, "") for each in datasets)
        found = [name for name in folder.names if not name.startswith(inside)]
        stated: Tagged = {}
        for splits in datasets.values():
            found += splits.pop("", [])
            for name, split in self.of_splits(splits).items():
                stated |= dict.fromkeys(splits[name], split)
        found += stated
        left = {name for name in folder.names if not name.endswith("state.json")} - set(found)
        if self.split is None:
            self.say_left_out([n for n in left if not names.is_sidecar(n)], "not of the dataset")
        return found, stated

    def of_splits(self, splits: Collection[str]) -> Tagged:
        """Return what each of a dataset's own splits is used for. Training data comes last."""
        wanted = self.split or "train"
        alike = [name for name in splits if names.split_name(name) == names.split_name(wanted)]
        named: Tagged = {name: names.named_split(name) or "train" for name in splits}
        held_out: Tagged = {name: split for name, split in named.items() if split != "train"}
        others = [] if self.split else [name for name in splits if name not in held_out]
        training = [wanted] if wanted in splits else alike[:1] or others
        if len(training) > 1 or (self.split and splits and not training):
            raise names.no_such("split", wanted, splits, self.location)
        if not training:
            return dict.fromkeys(splits, "train")
        return ({} if self.split or self.include else held_out) | {training[0]: "train"}

    def among(
        self,
        found: list[str],
        size: Callable[[str], int],
        prefer: Callable[[list[str]], list[str]] | None = None,
    ) -> list[str]:
        """Choose by `include`, or else by format. Only `prefer` may choose among formats."""
        if self.include:
            return self._included(found)
        found = sorted({name for name in found if not names.is_sidecar(name)})
        chosen = [name for name in found if self.recognise(name)]
        if self.recognise is names.is_recognised and not any(map(names.format_name, chosen)):
            chosen = [name for name in found if self.read_as or not names.suffix(name)]
        if not chosen:
            only = f", only {names.listed(found, 5)}" if found else ""
            others = f" {self._choose(found)}" if found else ""
            raise InputError(
                f"{self.location}: no files of documents{only}.\n"
                f"Check the path. The formats read are {names.READABLE}.{others}"
            )
        formats = _grouped(chosen, names.family)
        if prefer:
            chosen = prefer(chosen)
        elif len(formats) > 1 and any(map(names.format_name, chosen)):
            each = "; ".join(names.listed(files, 3) for files in formats)
            most = max(formats, key=lambda files: sum(map(size, files)))
            raise self._ambiguous(f"its files are of several formats: {each}", most)
        if twins := [files for files in _grouped(chosen, names.stem) if len(files) > 1]:
            cause = f"{' and '.join(twins[0])} may hold the same documents"
            form = max(_grouped(chosen, _ending), key=len)
            if len(form) < len(set(map(names.stem, chosen))):  # No one ending names them all.
                raise InputError(f"{self.location}: {cause}.\nMove one of them away, or rename it.")
            raise self._ambiguous(cause, chosen, form[0])
        left = sorted(set(found) - set(chosen), key=size, reverse=True)
        if left and (lost := sum(map(size, left))) > (kept := sum(map(size, chosen))):
            raise self._ambiguous(
                f"{format_size(lost)} would be left out ({names.listed(left[:3])}), and only "
                f"{format_size(kept)} read ({names.listed(chosen, 3)})",
                found,
                left[0],
            )
        self.say_left_out(left, "of another format")
        return chosen

    def say_left_out(self, left: Collection[str], why: str) -> None:
        if left:
            console.say(f"{self.location}: left out, being {why}: {names.listed(left, 5)}.")

    def _ambiguous(self, cause: str, files: list[str], example: str | None = None) -> InputError:
        return InputError(f"{self.location}: {cause}.\n{self._choose(files, example)}")

    def _choose(self, files: list[str], example: str | None = None) -> str:
        """Say how to choose files. Held-out ones need a glob, as `include` would train on them."""
        name = basename(example or files[0])
        pattern = f"*{ending}" if (ending := _ending(name)) else f"{name[:2]}*"
        unknown = not names.format_name(name)
        if set(names.tagged(files).values()) != {"train"}:
            read_as = ", and give their format as `read_as`, such as text" if unknown else ""
            return (
                f"Choose the files by ending the path with a glob, such as /**/{pattern}{read_as}."
            )
        as_text = " Those of no known format are then read as text." if unknown else ""
        return f'Name the files to read with `include`, such as ["{pattern}"].{as_text}'

    def _included(self, found: list[str]) -> list[str]:
        """Return the files that `include` matches, sorted.

        A sidecar in a known format, such as a manifest or a licence, is included only if a pattern
        is its exact name.
        """
        chosen = sorted(
            name
            for name in set(names.included(found, self.include))
            if not (names.is_sidecar(name) and names.is_recognised(name))
            or {name, basename(name)} & set(self.include)
        )
        if not chosen:
            raise self._nothing_included(found)
        for pattern in () if self.is_held_out else self.include:
            if not names.included(chosen, [pattern]):
                raise InputError(
                    f"{self.location}: `include` has {pattern!r}, which matches no file of "
                    "documents.\nCorrect that pattern, or remove it."
                )
        return chosen

    def _nothing_included(self, found: list[str]) -> InputError:
        there = f" It has {names.listed(found, 5)}." if found else ""
        return InputError(
            f"{self.location}: no file matches `include` ({names.listed(self.include, 5)}).\n"
            f"Check the path and the patterns.{there}"
        )


def _ending(name: str) -> str:
    """Return a name's suffix, with that of its compression."""
    return name[len(names.uncompressed_name(name)) - len(names.suffix(name)) :]


def _grouped(found: Iterable[str], key: Callable[[str], object]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in found:
        groups[key(name)].append(name)
    return list(groups.values())

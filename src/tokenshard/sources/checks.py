"""What a recipe's listed files show to be wrong with it, before any of them is read."""

from collections import Counter
from itertools import islice
from pathlib import Path

from tokenshard import console
from tokenshard.documents import Part
from tokenshard.errors import InputError
from tokenshard.ops.parse_special import CHECKED_DOCS, require_choice
from tokenshard.recipes.recipe import Recipe
from tokenshard.recipes.source import Entry
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.files import SourceFile
from tokenshard.tokenizers import Tokenizer
from tokenshard.units import plural

_APPLIES_TO = {"text_separator": "plain text", "read_as": "files other than Parquet and Arrow"}


def check_sources(cache: SourceCache, recipe: Recipe) -> None:
    """Check each source that can be listed with no network."""
    listed = {e.source: cache.files(e) for e in recipe.all_entries if cache.is_listed(e)}
    for entry in recipe.all_entries:
        if entry.source in listed:
            _refuse_idle_keys(entry, listed[entry.source])
    _require_one_separator([file for e in recipe.entries for file in listed.get(e.source, ())])
    _require_distinct([(e, listed[s]) for s, e in recipe.trained_on.items() if s in listed])


def check_special_strings(
    recipe: Recipe, entry: Entry, files: list[SourceFile], tokenizer: Tokenizer
) -> None:
    """Raise if `parse_special` is unset, and the files that are here show that it must be set.

    parameter-golf's exports, which alone keep copies, read such strings as text as its scripts do.
    """
    if recipe.drops_copies and "parse_special" not in entry.settings:
        here = list(islice((file for file in files if file.at_hand), CHECKED_DOCS))
        parts = [Part(file.path, None, file.reader.reading) for file in here]
        require_choice(entry.place or entry.source.location.path, parts, tokenizer)


def _refuse_idle_keys(entry: Entry, files: list[SourceFile]) -> None:
    for name in entry.settings.keys() & _APPLIES_TO.keys() - entry.inherited:
        if not any(getattr(file.reader.options, name) for file in files):
            raise InputError(
                f"{entry.place or entry.source.location.path}: `{name}` has no effect, since it "
                f"applies only to {_APPLIES_TO[name]}.\nRemove it."
            )


def _require_one_separator(files: list[SourceFile]) -> None:
    """Raise if two entries part a file differently, since one could train on what one holds out."""
    first: dict[Path, SourceFile] = {}
    for file in files:
        other = first.setdefault(file.path.absolute(), file)
        if other.reader.options.text_separator != file.reader.options.text_separator:
            raise InputError(
                f"{file.listed.location}: {other.place or 'docs'} and {file.place or 'docs'} part "
                "this file differently.\nGive both the same `text_separator`."
            )


def _require_distinct(sources: list[tuple[Entry, list[SourceFile]]]) -> None:
    """Refuse two training sources with the same files, and warn of those that share some."""
    readers: dict[object, list[int]] = {}
    for number, (entry, files) in enumerate(sources if len(sources) > 1 else ()):
        source, shared = entry.source, Counter[int]()
        choice = source.criteria, source.encoding, source.against
        for file in files:
            same = file.path.resolve(), source.reading.text_field, choice
            shared.update(readers.setdefault(same, []))
            readers[same].append(number)
        for (other, others), count in ((sources[n], count) for n, count in shared.items()):
            if count == len(files) == len(others):
                raise InputError(
                    f"{entry.place}: these are the very files of {other.place}, which would be "
                    "read twice over.\nGive both the same path, subset and split: they are then "
                    "one source."
                )
            console.warn(
                f"{entry.place}: it shares {plural(count, 'file')} with {other.place}. Both take "
                "that text, and count their epochs apart."
            )

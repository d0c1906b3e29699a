"""The recipe of a dataset: the corpus as one source, in one phase."""

from collections.abc import Sequence
from dataclasses import replace

from tokenshard.config.settings import Settings
from tokenshard.formats import FORMATS
from tokenshard.recipes.recipe import Benchmarks, Cutter, HeldOut, Naming, Order, Phase, Recipe
from tokenshard.recipes.source import Entry

PUBLISHED_DOCS = "docs_selected.jsonl"
DEFAULT_PUBLISHED_SHARDS = 80
MOST_DEFAULT_VAL_DOCS = 50_000


def corpus_entry(settings: Settings, path: str | None = None) -> Entry:
    """Return `docs`, or another location that is read in the same way, as an entry."""
    location = path or settings.docs or str(settings.data_dir / PUBLISHED_DOCS)
    inherited = frozenset(["text_separator"] if _has_other_sources(settings) else [])
    entry = Entry.of(settings.corpus, location, settings, settings.skip_bad, inherited=inherited)
    where = replace(entry.source.location, token_shards=settings.docs_tokenizer is not None)
    if path:
        return entry.changed(location=replace(where, split=None), splits=("validation",))
    # Token shards are one stream, from whose start `num_val_docs` counts.
    as_stream = where.token_shards and settings.num_val_docs is not None
    splits = ("validation", "train") if as_stream else ("train",)
    return entry.changed(location=replace(where, revision=settings.revision), splits=splits)


def _has_other_sources(settings: Settings) -> bool:
    return bool(settings.blends) or any(each.train_on for each in settings.tokenizers.values())


def cap(settings: Settings) -> tuple[int | None, int]:
    """Return the most training tokens to write, and the fewest that the documents must give."""
    shards, size = settings.train_shards, settings.shard_size
    if settings.max_train_tokens is not None:
        return settings.max_train_tokens, settings.max_train_tokens
    if isinstance(shards, int):
        return shards * size, (shards - 1) * size + 1
    if settings.max_train_shards is not None:
        return settings.max_train_shards * size, 0
    is_published = shards is None and settings.docs is None
    return DEFAULT_PUBLISHED_SHARDS * size if is_published else None, 0


def corpus_recipe(
    settings: Settings, entry: Entry, is_export: bool = False, stated: Sequence[int | None] = ()
) -> Recipe:
    """Return the recipe. `stated` has the validation documents that each file's sidecar states.

    An export of parameter-golf's is cut as its scripts cut it, and keeps its order and its copies.
    """
    most, least = cap(settings)
    benchmarks = Benchmarks.of(settings.decontaminate, settings.skip_bad)
    held = tuple(filter(None, [_held_out(settings, entry, is_export, stated)]))
    return Recipe(
        (Phase("", (entry,), most, held, benchmarks),),
        Order(
            settings.shuffle or ("none" if most is None or is_export else "window"), settings.seed
        ),
        Cutter(
            settings.shard_size,
            FORMATS[settings.format].whole_documents,
            aligned=True,
            joins_tail=not (is_export or isinstance(settings.train_shards, int)),
        ),
        Naming(settings.prefix),
        least_tokens=least,
        drops_copies=not is_export,
    )


def _held_out(
    settings: Settings, entry: Entry, is_export: bool, stated: Sequence[int | None]
) -> HeldOut | None:
    held, docs = HeldOut("val", entry, "leading", setting="num_val_docs"), settings.num_val_docs
    if settings.val_from:
        return HeldOut("val", corpus_entry(settings, settings.val_from))
    if docs is None and any(count is not None for count in stated):
        return replace(held, by_file=tuple(count or 0 for count in stated))
    if docs is None and not is_export:
        return replace(held, rule="default", docs=MOST_DEFAULT_VAL_DOCS)
    return None if docs == 0 else replace(held, docs=docs)

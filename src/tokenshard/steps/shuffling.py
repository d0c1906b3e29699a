"""The training shards of a dataset or blend under `shuffle: file` or `full`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tokenshard import console
from tokenshard.engine import storage
from tokenshard.files import fingerprint
from tokenshard.layout.dealing import DECK_BYTES, Dealer, joined
from tokenshard.layout.folders import ShardName, ShardPlan
from tokenshard.layout.mixing import Mixture
from tokenshard.layout.pools import PooledSources, spill_in
from tokenshard.layout.shuffled import ShuffledShard
from tokenshard.sources.files import SourceFile
from tokenshard.sources.order import Window
from tokenshard.steps.origins import PlannedOrigins
from tokenshard.steps.shard_set import Arrangement, ShardSet
from tokenshard.units import format_size, plural


def cost_of_full(files: Sequence[SourceFile]) -> str:
    """Return the sentence that warns of the cost of `shuffle: full`, given all the files."""
    size, absent = _size(files), [file for file in files if not file.at_hand]
    fetched = f"{_size(absent)} is still to download" if absent else "nothing is left to download"
    return (
        f"`shuffle: full` encodes all of {plural(len(files), 'file')} ({size}), however few tokens "
        f"are wanted; {fetched}. `shuffle: file` takes only what is needed."
    )


def announce_full(name: str, files: Sequence[SourceFile]) -> None:
    """Tell the user what `shuffle: full` costs, if any file still has to be downloaded."""
    if not all(file.at_hand for file in files):
        console.say(f"{name}: {cost_of_full(files)}")


def _size(files: Iterable[SourceFile]) -> str:
    return format_size(sum(file.listed.size for file in files))


@contextmanager
def pooled_sources(shards: ShardSet, threads: int) -> Iterator[PooledSources]:
    cache = shards.cache
    with spill_in(cache.scratch) as file:
        yield PooledSources(cache.scanned, shards.spool, threads, scratch=cache.scratch, spill=file)


def add_shuffled(
    arranged: Arrangement,
    shards: ShardSet,
    sources: PooledSources,
    mixtures: Mapping[ShardName, Mixture],
    label: Callable[[ShardName, Window], str],
) -> None:
    """Plan these shards, and make or request the decks of those that have yet to be written.

    `label` gives the source of a window, as the manifest names it.
    """
    decks, pools = shards.decks, sources.pools
    mixtures = {name: joined(mixture) for name, mixture in mixtures.items()}
    deck_bytes = min(shards.build.settings.range_size or DECK_BYTES, DECK_BYTES)
    dealer = Dealer(decks, pools, mixtures.values(), deck_bytes)
    made_with = shards.tokenizer.content, shards.format.name
    wanted, needed = set[str](), set[str]()

    def by_content(window: Window) -> Window:
        return window._replace(file=pools[window.file].content)

    for name, mixture in mixtures.items():
        windows = mixture.windows
        inputs = list(map(dealer.inputs, windows))
        names = [(label(name, window), pools[window.file].content) for window in windows]
        own = [number for number, window in enumerate(windows) if dealer.reads[window.file] == 1]
        stated = replace(
            mixture,
            runs=[list(map(by_content, run)) for run in mixture.runs],
            carried=mixture.carried and by_content(mixture.carried),
        )
        key = fingerprint(made_with, storage.plain(stated))
        fields = shards.plan_fields(name, key, mixture.tokens, names)
        plan = ShuffledShard(**fields, mixture=stated, decks=decks, inputs=inputs, own=own)
        arranged.shards[name] = plan
        if read := {deck for each in inputs for deck in each.decks}:
            needed |= read
            wanted |= set() if _is_written(shards, plan) else read
    dealer.prepare(wanted, shards.cache)
    arranged.needed.extend(path for deck in needed for path in decks.paths(deck))


def _is_written(shards: ShardSet, plan: ShardPlan) -> bool:
    """Say whether the shard and its origins are there, and current."""
    ledger = shards.build.ledger
    origins = PlannedOrigins.of(ledger, plan)
    files = [(path, plan.build_key) for path in plan.paths]
    return all(
        ledger.confirm(*f) for f in [*files, (ledger.root / origins.name, origins.build_key)]
    )

"""What tells a trainer about finished shards: their fingerprints, and Megatron's blend files.

Trainers cache their indexes by a shard's path, which a rebuild does not change. So a blend file
reaches its shards through a hidden folder that is named by their content, as in
`.content-<fingerprint>/../train_000000`. Unlike a link, such a folder survives any way of copying.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from tokenshard import console
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, read_json
from tokenshard.manifest.exports import series
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import BlendEntry, ShardSetEntry, Stream, Weights

_CONTENT, _KEEP = ".content-", ".keep"
_LONG_SEQUENCE = 8192


def add_fingerprints(entry: ShardSetEntry) -> None:
    """Give a dataset or a blend, and each of its phases, a hash of its files' hashes."""
    entry.fingerprint = _fingerprint(entry, files := entry.files or {})
    for phase in entry.phases if isinstance(entry, BlendEntry) else ():
        own = (name for name in files if name.startswith(f"{entry.path}/{phase.name}/"))
        phase.fingerprint = _fingerprint(entry, own)


def _fingerprint(entry: ShardSetEntry, names: Iterable[str]) -> str:
    return fingerprint(list(map(entry.hashes.get, sorted(names))))


def _companions(root: Path, entry: ShardSetEntry) -> Iterator[tuple[Path, dict[Path, Json]]]:
    """Yield, for each phase, its hidden folder and the content of each of its companion files."""
    format_ = entry.format
    for phase, splits in entry.weights.items():
        folder = root / entry.path / phase
        stems = [stem for weighted in splits.values() for _, stem in weighted]
        names = (stem + suffix for stem in stems for suffix in format_.suffixes)
        hidden = folder.resolve() / f"{_CONTENT}{_fingerprint(entry, names)}"
        paths = {stem: hidden / os.path.relpath((root / stem).resolve(), hidden) for stem in stems}
        weights = {
            str(split): [(w, paths[stem]) for w, stem in each] for split, each in splits.items()
        }
        files = format_.companion_files(weights)
        yield hidden, {folder / name: content for name, content in files.items()}


def companions_are_current(root: Path, entry: ShardSetEntry) -> bool:
    with suppress(OSError, InputError):
        return all(
            hidden.is_dir() and all(read_json(path) == content for path, content in files.items())
            for hidden, files in _companions(root, entry)
        )
    return False


def write_companions(ledger: Ledger, entry: ShardSetEntry, build_keys: Mapping[str, str]) -> None:
    """Write the files that describe an entry's shards, given their build keys by name."""
    folder, current = (ledger.root / entry.path).resolve(), set()
    for hidden, files in _companions(ledger.root, entry):
        hidden.mkdir(parents=True, exist_ok=True)
        (hidden / _KEEP).touch()  # Object stores and Git keep no empty folder.
        current.add(hidden)
        for path, content in files.items():
            ledger.install_json(content, path, build_keys.get(ledger.name(path), ""))
    for stale in {*folder.glob(f"{_CONTENT}*"), *folder.glob(f"*/{_CONTENT}*")} - current:
        shutil.rmtree(stale)
        with suppress(OSError):  # The folder of a phase that is gone.
            stale.parent.rmdir()
    _warn_of_short_validation(ledger.root, entry)


def weights_by_tokens(listing: Listing, entry: ShardSetEntry) -> Weights:
    """Work out the weights, which release 0.1.0 did not record, from the shards' sizes."""

    def weighted(stream: Stream, phase: Stream) -> Iterator[tuple[float, str]]:
        shares = {each.name: each.planned_share for each in phase.sources} or {"": 1}
        names = [each.name for each in stream.sources if each.tokens] or [""]
        by_source = groupby(listing.shards(entry, stream), lambda path: series(str(path)))
        for name, (_, paths) in zip(names, by_source, strict=False):
            sizes = {path: entry.format.open(path).tokens for path in paths}
            for path, size in sizes.items() if name in shares else ():
                stem = path.relative_to(listing.root).with_suffix("").as_posix()
                yield shares[name] * size / sum(sizes.values()), stem

    return {
        phase.name if isinstance(entry, BlendEntry) else "": {
            "train": list(weighted(phase, phase)),
            "valid": list(weighted(entry.held_out[0], phase)),
            "test": [each for test in entry.held_out[1:] for each in weighted(test, phase)],
        }
        for phase in entry.training
    }


def _warn_of_short_validation(root: Path, entry: ShardSetEntry) -> None:
    """Megatron refuses a list without weights if one of its files holds no whole sequence."""
    format_, phases = entry.format, entry.weights.values()
    stems = dict.fromkeys(stem for splits in phases for _, stem in splits.get("valid", ()))
    sizes = {stem: format_.open(format_.files(root / stem)[0]).tokens for stem in stems}
    if short := sorted((size, stem) for stem, size in sizes.items() if size <= _LONG_SEQUENCE):
        names = ", ".join(f"{Path(stem).name} ({size:,} tokens)" for size, stem in short)
        console.warn(
            f"{root / entry.path}: blend.json suits sequences of at most {short[0][0] - 1:,} "
            f"tokens, since this validation is short: {names}. For longer ones, hold out more "
            "documents, or use blend.weighted.json."
        )

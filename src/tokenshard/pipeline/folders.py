"""Folders of shards, of a dataset or a blend: writing one shard, and clearing out stale ones."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from tokenshard.audit import source_bytes
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, partial
from tokenshard.formats import FORMATS, Piece, Vocabulary
from tokenshard.pipeline import manifest
from tokenshard.pipeline.steps import Build

MAX_SHARDS = 20_000
BLEND_FILE = "blend.json"
_SHARD = re.compile(r"(.*_)?(val|train|test|bytes)_.*\.(bin|idx)")


def require_few_enough(shards: int) -> None:
    if shards > MAX_SHARDS:
        raise InputError(
            f"This build would write {shards:,} shards, and the limit is {MAX_SHARDS:,}.\n"
            "Set a larger shard_size."
        )


def shard_files(build: Build, stem: Path) -> list[Path]:
    return [
        stem.with_name(stem.name + suffix) for suffix in FORMATS[build.settings.format].suffixes
    ]


def is_validation(shard: str) -> bool:
    """For a name such as `val_000000`, or a blend's `phase1/train_000000`."""
    return shard.startswith("val_") and "/" not in shard


def bytes_recipes(
    build: Build, shards: Mapping[str, str], place: Callable[[str], Path]
) -> dict[Path, str]:
    """Of the files of `val_bytes`: one for each validation shard, or none if it is off."""
    return {
        place(f"bytes{shard.removeprefix('val')}.bin"): fingerprint(recipe, source_bytes.VERSION)
        for shard, recipe in shards.items()
        if build.settings.val_bytes and is_validation(shard)
    }


def write_shard(
    build: Build, stem: Path, recipe: str, pieces: Iterable[Piece], vocabulary: Vocabulary
) -> dict[str, str]:
    """Make sure of one shard, and return its files' hashes. `pieces` is read only if need be."""
    ledger, paths = build.ledger, shard_files(build, stem)
    entries = [entry for path in paths if (entry := ledger.confirm(path, recipe))]
    if len(entries) < len(paths):
        with ExitStack() as stack:
            temporaries = [stack.enter_context(partial(path)) for path in paths]
            FORMATS[build.settings.format].write(temporaries, pieces, vocabulary)
            entries = [
                ledger.install(t, p, recipe) for t, p in zip(temporaries, paths, strict=True)
            ]
    return {ledger.name(path): entry.sha256 for path, entry in zip(paths, entries, strict=True)}


def is_trainer_file(name: str) -> bool:
    return bool(_SHARD.fullmatch(name)) or name == BLEND_FILE


def trainer_files(folder: Path) -> list[Path]:
    """Whatever under `folder` a trainer could take for part of its data."""
    found = folder.rglob("[!.]*")
    return sorted(path for path in found if is_trainer_file(path.name))


def guard(build: Build, folder: Path, advice: str = "") -> None:
    """Raise, before any job, if building `folder` would mean replacing someone else's file."""
    paths = [*trainer_files(folder), build.root / manifest.NAME]
    if foreign := manifest.in_the_way(build, paths):
        raise build.ledger.refusal(foreign, advice)


def stale_files(build: Build, folder: Path, recipes: Mapping[Path, str]) -> list[Path]:
    """The files under `folder` that are not among `recipes`, or were made to another."""

    def is_stale(path: Path) -> bool:
        entry = build.ledger.written(path)
        return path not in recipes or (entry is not None and entry.recipe != recipes[path])

    return [path for path in trainer_files(folder) if is_stale(path)]


def clear_stale(build: Build, folder: Path, recipes: Mapping[Path, str]) -> None:
    """Run before any new shard is written, so that a folder never holds a mixture."""
    if stale := stale_files(build, folder, recipes):
        if foreign := [path for path in stale if not build.ledger.replaceable(path)]:
            raise build.ledger.refusal(foreign)
        for path in stale:
            build.ledger.remove(path)
        manifest.refresh(build)

"""Writing manifest.json, and what it shows about the files of the data folder.

Each dataset's or blend's entry is saved under `.build/manifests/`. manifest.json merges the entries
that are current, so building one never loses another.
"""

import os
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from tokenshard import console
from tokenshard.advice import remedies
from tokenshard.config.transforms import TRANSFORMS, manifest_name
from tokenshard.config.variants import Variant
from tokenshard.engine import locks, storage
from tokenshard.engine.ledger import Origin
from tokenshard.engine.steps import Build
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.files import inside, read_json, sha256_file
from tokenshard.manifest import NAME, trainers
from tokenshard.manifest.corpus import DocumentsMeta
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import ListedShardSet, Manifest, TokenizerEntry
from tokenshard.parallel import ordered_map
from tokenshard.tokenizers import Tokenizer, transforms

_LIBRARIES = ("tokenshard", "sentencepiece", "tiktoken")


def tokenizer_entry(variant: Variant, tokenizer: Tokenizer, files: dict[str, str]) -> Json:
    """Return the manifest's entry for a tokenizer.

    `files` maps each file's name in the data folder to its hash, with the model first.
    """
    model, *others = files
    entry = TokenizerEntry(
        name=variant.tokenizer_name,
        kind=tokenizer.kind,
        vocab_size=tokenizer.vocab_size,
        bos_id=tokenizer.bos_id,
        eos_id=tokenizer.eos_id,
        recommended_bigram_vocab_size=-(-tokenizer.vocab_size // 128) * 128 * 5,
        source_spec=variant.source_spec,
        sha256=files[model],
        files=files,
        encoder=f"library: {tokenizer.library_reason}" if tokenizer.library_reason else "kernel",
    )
    if tokenizer.kind.startswith("sentencepiece"):
        entry.model_path, entry.vocab_path = model, others[0]
    else:
        entry.path = model
    if tokenizer.kind == "byte":
        entry = entry.replace(pad_id=0, unk_id=3)
    if tokenizer.transform:
        name, stated = tokenizer.transform.name, variant.source_spec.get("text_transform")
        entry.text_transform = stated if stated in TRANSFORMS[name] else manifest_name(name)
        if entry.model_path:
            asked = variant.settings.source_spec and variant.settings.reserves_markers
            reserves = transforms.missing(tokenizer.plain) == name if asked is None else bool(asked)
            entry = entry.replace(reserve_text_transform_controls=reserves)
    return entry.as_json()


def model_name(tokenizer: Json) -> str:
    return TokenizerEntry(**tokenizer).model


def add(build: Build, own: ListedShardSet) -> None:
    """Add a dataset or blend and its tokenizer to manifest.json."""
    with locks.exclusive(build.ledger, NAME):
        _take_over_manifest(build)
        _save(build, own)
        for other in _saved(build):
            if cause := _conflict(own, other):
                _saved_path(build, other).unlink()
                _warn_of_unlisted(build, other, cause)
        _write(build)


def add_without_rewriting(build: Build, own: ListedShardSet) -> None:
    """Save `own`, but leave manifest.json as it is: the published one, which lists it already."""
    with locks.exclusive(build.ledger, NAME):
        _save(build, own)
        build.ledger.note(build.root / NAME, NAME, "built", sha256_file(build.root / NAME))


def refresh(build: Build) -> None:
    """Rewrite manifest.json without the entries that have gone stale."""
    with locks.exclusive(build.ledger, NAME):
        _take_over_manifest(build)
        if build.ledger.current(build.root / NAME) and _current(build) != _saved(build):
            _write(build)


def lists(build: Build, own: ListedShardSet) -> bool:
    """Return whether manifest.json is as we wrote it, and has exactly the entry of `own`."""
    return (
        build.ledger.untouched(build.root / NAME)
        and storage.load(_saved_path(build, own), Json) == own.as_json()
        and any(each.entry == own.entry for each in _in_manifest(build))
    )


def last_listed(build: Build, folder: Path) -> ListedShardSet | None:
    """Return a dataset or blend as it was last finished here, even if it is stale."""
    return next((own for own in _saved(build) if build.root / own.entry.path == folder), None)


def made_with(build: Build, name: str, hashes: dict[str, str]) -> list[str]:
    """Return the current folders that would go stale if tokenizer `name` had these files."""

    def changes(tokenizer: TokenizerEntry) -> bool:
        if tokenizer.name == name and tokenizer.sha256 not in hashes.values():
            return True
        companion = str(transforms.companion(Path(tokenizer.model)))
        if tokenizer.model in hashes and (companion in hashes) != (companion in tokenizer.files):
            return True
        return any(hashes.get(file, old) != old for file, old in tokenizer.files.items())

    return [own.entry.path for own in _current(build) if changes(own.tokenizer)]


def of_own_documents(build: Build) -> list[Path]:
    """Return the folders of the current datasets that were built from the user's own documents."""
    return [
        build.root / own.entry.path
        for own in _current(build)
        if own.corpus.docs_meta and not (own.corpus.meta.remote_repo_id or own.entry.published)
    ]


def spare_other_corpora(build: Build, meta: DocumentsMeta) -> None:
    """Raise if a dataset of these documents would unlist one that has another `corpus`."""
    for other in _current(build):
        is_ours = other.entry.path.startswith(f"datasets/{build.settings.corpus}_")
        if not is_ours and _outdates(meta, other):
            raise InputError(
                f"{build.root / other.entry.path}: this was made from other documents, and a data "
                "folder holds one corpus.\n"
                + remedies("set another <data_dir>", "delete that folder")
            )


def take_over(build: Build, paths: Iterable[Path], threads: int = 1) -> None:
    """Record those of these files that the ledger lacks, if the manifest lists their bytes.

    The manifest says whether this version of the cache made them. If not, they are never replaced.
    """
    ledger = build.ledger
    unknown = {ledger.name(p): p for p in paths if p.is_file() and not ledger.written(p)}
    listed: dict[str, tuple[Origin, str | None]] = {}
    for own in [*_saved(build), *_in_manifest(build)] if unknown else ():
        origin: Origin = "built" if own.entry.build_version == storage.VERSION else "inherited"
        listed |= {name: (origin if sha else "built", sha) for name, sha in _vouched(own).items()}

    def note(name: str) -> None:
        (origin, sha256), found = listed[name], sha256_file(unknown[name])
        if sha256 in (None, found):
            ledger.note(unknown[name], "", origin, found)

    list(ordered_map(note, sorted(unknown.keys() & listed.keys()), threads))


def _vouched(own: ListedShardSet) -> dict[str, str | None]:
    """Return the files that an entry shows to be built here, each with its hash if it has one."""
    if (entry := own.entry).published:
        return {}
    folders = (Path(stream.glob).parent for stream in entry.training)
    companions = {f"{each}/{name}": None for each in folders for name in entry.format.companions}
    dropped = {entry.curation.path: entry.curation.sha256} if entry.curation else {}
    return {**companions, **dropped, **own.files}


def restore_companions(build: Build, folder: Path) -> None:
    """Write a listed folder's files for its trainer, if they are missing or name another place.

    A finished build does this itself. A folder that an earlier release made may never finish one.
    """
    for own in _in_manifest(build):
        entry = own.entry
        is_described = build.root / entry.path == folder and entry.format.companions
        if is_described and _is_current(build, own):
            if not entry.weights:
                entry.weights = trainers.weights_by_tokens(Listing.read(build.root), entry)
            if not trainers.companions_are_current(build.root, entry):
                take_over(build, folder.rglob("*.json"))
                trainers.write_companions(build.ledger, entry, {})


def listed_files(build: Build, hashes: Iterable[str]) -> dict[str, Path]:
    """Return a listed shard's file for each of these hashes that one has."""
    wanted = set(hashes)
    listed = (file for own in _saved(build) for file in (own.entry.files or {}).items())
    return {sha256: _path(build, name) for name, sha256 in listed if sha256 in wanted}


def warn_of_outdated(build: Build) -> None:
    """Warn of shards whose tokenizer has since been replaced by a different one."""
    for own in _saved(build):
        model = build.ledger.written(_path(build, own.tokenizer.model))
        shards = (own.entry.files or {}).items()
        replaced = model and model.sha256 != own.tokenizer.sha256
        if replaced and any(_is_there(build, *file) for file in shards):
            _warn_of_unlisted(build, own, f"with an earlier {own.tokenizer.name}")


def _warn_of_unlisted(build: Build, own: ListedShardSet, cause: str) -> None:
    console.warn(
        f"{build.root / own.entry.path} was made {cause}, and "
        f"{NAME} lists it no longer. Build it again, or delete it."
    )


def in_the_way(build: Build, paths: Iterable[Path], *, hashing: bool = True) -> list[Path]:
    """Return the files that a build could neither replace, nor hope to find identical and adopt.

    Without `hashing`, a file of the recorded size is presumed to be the recorded one.
    """
    ledger, unknown, foreign = build.ledger, [], []
    for path in filter(os.path.lexists, paths):
        record = ledger.written(path)
        if record is None:
            unknown.append(path)
        elif (
            record.origin == "downloaded"
            or not path.is_file()
            or not (ledger.current(path) if hashing else path.stat().st_size == record.size)
        ):
            foreign.append(path)
    inherited = [*_saved(build), *_in_manifest(build)] if unknown else []
    vouched = {NAME, *(name for own in inherited for name in _vouched(own))} if inherited else set()
    return sorted([*foreign, *(path for path in unknown if ledger.name(path) not in vouched)])


def _conflict(own: ListedShardSet, other: ListedShardSet) -> str | None:
    """Return the reason why `own` puts `other` out of date, or None if it does not."""
    ours, theirs = own.tokenizer, other.tokenizer
    if ours.name == theirs.name and ours.sha256 != theirs.sha256:
        return f"with another {ours.name}"
    outdated = _outdates(own.corpus.meta, other) and _outdates(other.corpus.meta, own)
    return "from other documents" if outdated else None


def _outdates(meta: DocumentsMeta, other: ListedShardSet) -> bool:
    """Say whether `other` was built here from documents that are unrelated to these."""
    read = {file.sha256 for file in meta.files}
    decoded_from_it = meta.docs_tokenizer_sha256 and read <= set(other.files.values())
    return meta.differs_from(other.corpus.meta) and not (decoded_from_it or other.entry.published)


def _path(build: Build, name: str) -> Path:
    return inside(build.root, name, build.root / NAME)


def _saved_path(build: Build, own: ListedShardSet) -> Path:
    return inside(build.private / "manifests", f"{own.entry.path}.json", build.root / NAME)


def _save(build: Build, own: ListedShardSet) -> None:
    storage.save(_saved_path(build, own), own.as_json(), durable=True)


def _saved(build: Build) -> list[ListedShardSet]:
    """Return each dataset's and blend's saved entry. A damaged one is taken from manifest.json."""
    found = []
    for path in sorted((build.private / "manifests").glob("*/*.json")):
        if own := storage.load(path, Json):
            found.append(ListedShardSet(**own))
        else:
            found += [own for own in _in_manifest(build) if _saved_path(build, own) == path]
    return found


def _is_there(build: Build, name: str, sha256: str) -> bool:
    record = build.ledger.written(path := _path(build, name))
    return path.exists() and (record is None or record.sha256 == sha256)


def _current(build: Build) -> list[ListedShardSet]:
    """Return each dataset and blend whose files are all there."""
    known = _saved(build) if build.ledger.written(build.root / NAME) else _in_manifest(build)
    return [own for own in known if _is_current(build, own)]


def _is_current(build: Build, own: ListedShardSet) -> bool:
    return all(_is_there(build, name, sha256) for name, sha256 in own.files.items())


def _write(build: Build) -> None:
    current = [own for own in _saved(build) if _is_current(build, own)]
    current.sort(key=lambda own: own.entry.published is not None)  # The top is then ours.
    merged = Manifest.of(current, {name: version(name) for name in _LIBRARIES})
    build.ledger.install_json(merged.as_json(), build.root / NAME, NAME)


def _in_manifest(build: Build) -> list[ListedShardSet]:
    """Return what manifest.json lists, if tokenshard wrote it. This needs no `.build/`."""
    try:
        merged = Manifest.parse(read_json(build.root / NAME), NAME)
        return merged.parts() if "tokenshard" in merged.libraries else []
    except (OSError, InputError):
        return []


def _take_over_manifest(build: Build) -> None:
    """Adopt a manifest.json that came without `.build/`, so that rewriting keeps its entries."""
    path = build.root / NAME
    if build.ledger.written(path) is None and (inherited := _in_manifest(build)):
        for own in inherited:
            _save(build, own)
        build.ledger.note(path, NAME, "built", sha256_file(path))

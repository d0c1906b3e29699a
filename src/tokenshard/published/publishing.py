"""Uploading a data folder as an export."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path, PurePosixPath

from tokenshard import console, hub, manifest
from tokenshard.engine import locks
from tokenshard.errors import InputError
from tokenshard.files import inside, sha256_file
from tokenshard.formats import DEFAULT_FORMAT, is_trainer_file
from tokenshard.formats.origins import is_origins_file
from tokenshard.layout import folders
from tokenshard.manifest.exports import Export, ExportedShardSet
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import DatasetEntry, ListedShardSet, Manifest
from tokenshard.parallel import available_cores, ordered_map
from tokenshard.published.card import MARK, write_card
from tokenshard.published.privacy import without_private
from tokenshard.recipes.corpus import PUBLISHED_DOCS
from tokenshard.sources import sidecar

_CARD = "README.md"
_FILES_IN_COMMIT = 50  # The Hub's advice: a larger commit may time out.
_FILES_IN_FOLDER = 10_000  # The Hub refuses more.


def publish(data_dir: Path, repo_id: str, root: str, *, public: bool, with_docs: bool) -> hub.Repo:
    """Check the folder against its manifest, and upload it under `root`.

    At every commit, whichever manifest is there has all of its own files. New files go first.
    Files that replace others go in the last commit, with the manifest. If they are too many for
    that, the earlier manifest first stops listing whatever they belong to.
    """
    if root:
        inside(Path("the repository"), root, "--remote-root")
    with locks.keeping_still(data_dir):
        return _upload(data_dir, repo_id, root, public=public, with_docs=with_docs)


def _upload(data_dir: Path, repo_id: str, root: str, *, public: bool, with_docs: bool) -> hub.Repo:
    export = _with_trainers_tokenizers(data_dir, _read_export(data_dir))
    datasets = _held(data_dir, export)
    _require_small_folders(datasets)
    hashes = _checked_hashes(data_dir, datasets)
    ours = [_as_uploaded(export, each, hashes) for each in datasets]
    names = [*hashes, *(_documents(data_dir, export.manifest) if with_docs else ())]

    def remote(name: str) -> str:
        return str(PurePosixPath(root, name))

    repo = hub.create(repo_id, private=not public)
    if (private := hub.is_private(repo)) == public:
        now, flag = ("private", "drop") if private else ("public", "add")
        raise InputError(
            f"{repo.repo_id} is a {now} repository, so nothing was uploaded.\n"
            f"To upload to it as it is, {flag} --public. Or change its visibility on the Hub."
        )
    there = {file.path: file for file in repo.files(root)}
    earlier = _earlier_export(there.get(remote(manifest.NAME)))
    theirs = _kept(earlier, ours) if earlier else []
    merged = _shown([*ours, *theirs], export.manifest)
    files = {remote(name): data_dir / name for name in names}
    others = there.keys() - files.keys()
    surplus = [path for each in datasets for path in _surplus(each, remote(each.folder), others)]
    if (docs := there.get(remote(PUBLISHED_DOCS))) and _are_others(docs, ours):
        if not with_docs or any(
            each.corpus.docs_meta and not _are_others(docs, [each]) for each in theirs
        ):
            raise InputError(
                f"{docs}: these are not the documents of this data folder's shards.\n"
                "Choose another --remote-root or repository. If no other dataset there was made "
                "from them, --with-docs replaces them."
            )
        surplus += others & {remote(sidecar.sidecar_name(PUBLISHED_DOCS))}
    repo = _in_batches(repo, "new", {p: files[p] for p in files if p not in there})

    changed = [n for n in names if _differs(there.get(remote(n)), data_dir / n, hashes.get(n))]
    last: dict[str, Path | bytes] = {remote(name): data_dir / name for name in changed}
    if surplus:
        console.say(f"Removing {len(surplus):,} files that are no longer part of the export.")
    if len(last) + len(surplus) > _FILES_IN_COMMIT:
        if earlier:
            touched = [*changed, *(str(PurePosixPath(path).relative_to(root)) for path in surplus)]
            interim = {remote(manifest.NAME): _encoded(_without(earlier, touched))}
            repo = hub.commit(repo, "Unlist what is being replaced", interim)
        repo = _in_batches(repo, "changed", last)
        for at in range(0, len(surplus), _FILES_IN_COMMIT):
            repo = hub.commit(repo, "Remove files", {}, surplus[at : at + _FILES_IN_COMMIT])
        last, surplus = {}, []
    card = repo.file(_CARD)
    if card is None or MARK.encode() in hub.read(card):
        last[_CARD] = write_card(repo.repo_id, root, Export(merged.as_json(), repo)).encode()
    else:
        console.say(f"{_CARD} was not written by tokenshard, and stays as it is.")
    last[remote(manifest.NAME)] = _encoded(merged)
    return hub.commit(repo, "Publish the manifest", last, surplus)


def _shown(parts: Iterable[ListedShardSet], like: Manifest) -> Manifest:
    """Return the manifest of these datasets and blends as others may see it."""
    return Manifest(**without_private(Manifest.of(parts, like.libraries).as_json()))


def _encoded(listed: Manifest) -> bytes:
    return (json.dumps(listed.as_json(), indent=2) + "\n").encode()


def _differs(file: hub.RemoteFile | None, path: Path, sha256: str | None) -> bool:
    """Say whether the repository has this file with other bytes."""
    if file and file.sha256 and sha256:
        return file.sha256 != sha256
    return file is not None and not hub.sha256_if_same(file, path)


def _in_batches(repo: hub.Repo, kind: str, files: Mapping[str, Path | bytes]) -> hub.Repo:
    items = list(files.items())
    for at in range(0, len(items), _FILES_IN_COMMIT):
        batch = dict(items[at : at + _FILES_IN_COMMIT])
        repo = hub.commit(repo, f"Upload {len(batch)} {kind} files", batch)
        console.say(f"Uploaded {at + len(batch):,} of {len(items):,} {kind} files.")
    return repo


def _without(export: Export, touched: Sequence[str]) -> Manifest:
    """Return an export's manifest, less every entry to which one of these files belongs."""
    whole = (
        export.manifest.part(each.entry)
        for each in export.shard_sets()
        if not any(n.startswith(f"{each.folder}/") or n in each.tokenizer_files for n in touched)
    )
    return _shown(whole, export.manifest)


def _require_small_folders(datasets: list[ExportedShardSet]) -> None:
    sizes = Counter(name.rpartition("/")[0] for each in datasets for name in each.files)
    for folder, size in sizes.items():
        if size > _FILES_IN_FOLDER:
            raise InputError(
                f"{folder}: it has {size:,} files, and the Hub takes at most "
                f"{_FILES_IN_FOLDER:,} in a folder.\nBuild it with a larger shard_size."
            )


def _surplus(dataset: ExportedShardSet, folder: str, others: Iterable[str]) -> list[str]:
    """Return the files among `others` that a trainer would mistake for part of this dataset."""
    surplus = [
        str(path)
        for path in sorted(map(PurePosixPath, others))
        if path.is_relative_to(folder) and (is_trainer_file(path) or is_origins_file(path))
    ]
    held = len(dataset.shards["train"])
    published = dataset.entry.published
    whole = published.stats.get("files_train", held) if published else held
    if surplus and held < whole:
        raise InputError(
            f"{dataset.folder}: only {held:,} of its {whole:,} training shards were downloaded, "
            "so publishing would remove others from the repository.\n"
            f"Download them all first, with --train-shards {whole}."
        )
    return surplus


def _read_export(data_dir: Path) -> Export:
    path = data_dir / manifest.NAME
    export = Export(Listing.read(data_dir).manifest, path)
    portable = [each.entry for each in export.shard_sets()]
    for entry in export.manifest.entries:
        if entry not in portable:
            raise InputError(
                f"{data_dir / entry.path}: release 0.1.0 recorded too little to publish this.\n"
                "Build it again, or delete it."
            )
    if not portable:
        raise InputError(f"{path}: it lists no dataset or blend to publish.\nBuild one first.")
    return export


def _with_trainers_tokenizers(data_dir: Path, export: Export) -> Export:
    """List the tokenizer files for transformers too, if a shard tells its trainer to load them."""
    for each in export.shard_sets():
        for shard in filter(Path.is_file, [data_dir / name for name in each.parts][:1]):
            opened = each.format.open(shard, each.entry.vocab_size)
            if (name := each.format.tokenizer_name(opened) or "").startswith("tokenizers/"):
                for path in sorted(
                    filter(Path.is_file, inside(data_dir, name, shard).glob("[!.]*"))
                ):
                    relative = path.relative_to(data_dir).as_posix()
                    if relative not in each.tokenizer.files:
                        each.tokenizer.files = each.tokenizer.files | {relative: sha256_file(path)}
    return export


def _held(data_dir: Path, export: Export) -> list[ExportedShardSet]:
    """Return the datasets and blends that are in the data folder, and name the others.

    parameter-golf's downloader keeps a manifest of every dataset, whichever it has fetched.
    """
    datasets = export.shard_sets()
    held = [
        d for d in datasets if d.hashes or folders.trainer_files(data_dir / d.folder)
    ] or datasets
    for dataset in datasets:
        if dataset not in held:
            console.say(f"{dataset.folder} is left out: it has not been downloaded.")
    return held


def _checked_hashes(data_dir: Path, datasets: list[ExportedShardSet]) -> dict[str, str]:
    """Check every file to upload, and return its SHA-256 by its name in the data folder."""
    promised: dict[str, str | None] = {}
    for dataset in datasets:
        for name in [*dataset.tokenizer_files, *dataset.files]:
            if (data_dir / name).is_file():
                promised[name] = dataset.hashes.get(name)
            elif name in dataset.hashes or name != dataset.tokenizer.vocab_path:
                raise InputError(
                    f"{data_dir / name}: the manifest lists it, but it is missing.\n"
                    "Build or download it again."
                )
        for name in dataset.parts:
            dataset.format.open(data_dir / name, dataset.entry.vocab_size)
        for name in dataset.sidecars:
            DEFAULT_FORMAT.open(data_dir / name)
    paths = [data_dir / name for name in promised]
    progress = console.Progress("Checking", sum(path.stat().st_size for path in paths))
    hashes = {}
    for name, found in zip(
        promised, ordered_map(sha256_file, paths, available_cores()), strict=True
    ):
        if promised[name] not in (None, found):
            raise InputError(
                f"{data_dir / name}: its SHA-256 is not the one in the manifest.\n"
                "Delete it, and build or download it again."
            )
        hashes[name] = found
        progress.advance((data_dir / name).stat().st_size)
    return hashes


def _as_uploaded(
    export: Export, dataset: ExportedShardSet, hashes: dict[str, str]
) -> ListedShardSet:
    """Describe what is uploaded of a dataset or blend, with a hash for every file."""
    files = {name: hashes[name] for name in dataset.tokenizer_files if name in hashes}
    tokenizer = dataset.tokenizer.replace(files=files)
    if tokenizer.vocab_path not in (None, *files):
        tokenizer.vocab_path = None
    return export.manifest.part(dataset.holding(hashes)).replace(tokenizer=tokenizer)


def _documents(data_dir: Path, listed: Manifest) -> list[str]:
    path, wanted = data_dir / PUBLISHED_DOCS, listed.meta.docs_sha256
    if not path.is_file() or wanted not in (None, sha256_file(path)):
        raise InputError(
            f"{path}: the documents from which the shards were made are not here.\n"
            "Copy or link them to this name, as one JSONL file, or drop --with-docs."
        )
    return [each.name for each in (sidecar.sidecar_path(path), path) if each.is_file()]


def _are_others(docs: hub.RemoteFile, parts: list[ListedShardSet]) -> bool:
    """Say whether these datasets give their documents' hashes, and `docs` matches none of them."""
    hashes = {each.corpus.meta.docs_sha256 for each in parts}
    hashes |= {each.entry.docs_sha256 for each in parts if isinstance(each.entry, DatasetEntry)}
    hashes -= {None}
    return (
        bool(hashes) and (docs.sha256 or hashlib.sha256(hub.read(docs)).hexdigest()) not in hashes
    )


def _earlier_export(earlier: hub.RemoteFile | None) -> Export | None:
    if earlier is None:
        return None
    content = hub.read(earlier)
    try:
        export = Export(json.loads(content), earlier)
        export.shard_sets()
    except (ValueError, InputError) as error:
        raise InputError(
            f"{earlier}: this is not an export's manifest, so it will not be replaced.\n"
            "Choose another --remote-root or repository."
        ) from error
    return export


def _kept(earlier: Export, ours: list[ListedShardSet]) -> list[ListedShardSet]:
    """Return the repository's other datasets and blends. Raise if ours would spoil one."""
    replaced = {(each.entry.section, each.entry.name) for each in ours}
    kept = [e for e in earlier.manifest.parts() if (e.entry.section, e.entry.name) not in replaced]
    for other, own in product(kept, ours):
        theirs, new = other.tokenizer, own.tokenizer
        shared = new.files.keys() & {theirs.model, *theirs.files}
        same = (theirs.model, theirs.transform) == (new.model, new.transform)
        same = same and all(theirs.files.get(name) == new.files[name] for name in shared)
        if (shared or theirs.name == new.name) and not same:
            raise InputError(
                f"{other.entry.path} in the repository was made with another {new.name}.\n"
                "Build that here too, or choose another --remote-root or repository."
            )
    return kept

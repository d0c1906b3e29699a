"""Uploading a data folder as an export."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from tokenshard import console, hub, manifest
from tokenshard.engine import locks
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.files import inside, read_json, sha256_file
from tokenshard.formats import is_trainer_file
from tokenshard.formats.llmc import read_header
from tokenshard.layout import folders
from tokenshard.manifest.exports import Export, ExportedDataset
from tokenshard.parallel import available_cores, ordered_map
from tokenshard.published.card import MARK, write_card
from tokenshard.sources import sidecar
from tokenshard.steps.fetching import PUBLISHED_DOCS

_CARD = "README.md"
_FILES_IN_COMMIT = 50  # The Hub's advice: a larger commit may time out.


def publish(data_dir: Path, repo_id: str, root: str, *, public: bool, with_docs: bool) -> hub.Repo:
    """Check the folder against its manifest, and upload it under `root`.

    New files go first. Files that replace others go in the last commit, with the manifest: so at
    every commit, whichever manifest is there has all of its own files.
    """
    if root:
        inside(Path("the repository"), root, "--remote-root")
    with locks.keeping_still(data_dir):
        return _upload(data_dir, repo_id, root, public=public, with_docs=with_docs)


def _upload(data_dir: Path, repo_id: str, root: str, *, public: bool, with_docs: bool) -> hub.Repo:
    export = _read_export(data_dir)
    datasets = _held(data_dir, export)
    hashes = _checked_hashes(data_dir, datasets)
    listed = _manifest_of(export, datasets, hashes)
    names = [*hashes, *(_documents(data_dir, listed) if with_docs else ())]

    def remote(name: str) -> str:
        return str(PurePosixPath(root, name))

    repo = hub.create(repo_id, private=not public)
    there = {file.path: file for file in repo.files(root)}
    if earlier := there.get(remote(manifest.NAME)):
        _warn_of_unlisted(earlier, [dataset.entry["name"] for dataset in datasets])
    files = {remote(name): data_dir / name for name in names}
    others = there.keys() - files.keys()
    surplus = [path for each in datasets for path in _surplus(each, remote(each.folder), others)]
    if docs := there.get(remote(PUBLISHED_DOCS)):
        described = remote(sidecar.sidecar_name(PUBLISHED_DOCS))
        if _are_others(docs, listed):
            if not with_docs:
                raise InputError(
                    f"{docs}: these are not the documents of this data folder's shards.\n"
                    "Replace them with --with-docs, or choose another --remote-root or repository."
                )
            surplus += others & {described}
    new = [path for path in files if path not in there]
    for at in range(0, len(new), _FILES_IN_COMMIT):
        batch = {path: files[path] for path in new[at : at + _FILES_IN_COMMIT]}
        repo = hub.commit(repo, f"Add {len(batch)} files", batch)
        console.say(f"Uploaded {at + len(batch):,} of {len(new):,} new files.")

    last: dict[str, Path | bytes] = {path: files[path] for path in files if path in there}
    card = repo.file(_CARD)
    if card is None or MARK.encode() in hub.read(card):
        last[_CARD] = write_card(repo.repo_id, root, listed, datasets).encode()
    else:
        console.say(f"{_CARD} was not written by tokenshard, and stays as it is.")
    last[remote(manifest.NAME)] = (json.dumps(listed, indent=2) + "\n").encode()
    if surplus:
        console.say(f"Removing {len(surplus):,} files that are no longer part of the export.")
    return hub.commit(repo, "Publish the manifest", last, surplus)


def _surplus(dataset: ExportedDataset, folder: str, others: Iterable[str]) -> list[str]:
    """Those of the repository's `others` that a trainer would take for part of this dataset."""
    surplus = [
        str(path)
        for path in sorted(map(PurePosixPath, others))
        if str(path.parent) == folder and is_trainer_file(path)
    ]
    held = len(dataset.shards["train"])
    whole = dataset.entry.get("published", {}).get("stats", {}).get("files_train", held)
    if surplus and held < whole:
        raise InputError(
            f"{dataset.folder}: only {held:,} of its {whole:,} training shards were downloaded, "
            "so publishing would remove others from the repository.\n"
            f"Download them all first, with --train-shards {whole}."
        )
    return surplus


def _read_export(data_dir: Path) -> Export:
    path = data_dir / manifest.NAME
    if not path.is_file():
        raise InputError(f"{path}: no such file.\nBuild a dataset first, or name the data folder.")
    export = Export(read_json(path), path)
    if not export.names:
        raise InputError(f"{path}: it lists no dataset of llm.c shards.\nBuild one first.")
    for entry in [*export.manifest["datasets"], *export.manifest.get("blends", ())]:
        if entry not in export.manifest["datasets"] or entry["name"] not in export.names:
            console.warn(f"{entry['path']} is left out: an export holds datasets of llm.c shards.")
    return export


def _held(data_dir: Path, export: Export) -> list[ExportedDataset]:
    """parameter-golf's downloader keeps a manifest of every dataset, whichever it has fetched."""
    datasets = [export.dataset(name) for name in export.names]
    held = [
        d for d in datasets if d.hashes or folders.trainer_files(data_dir / d.folder)
    ] or datasets
    for dataset in datasets:
        if dataset not in held:
            console.warn(f"{dataset.folder} is left out: it has not been downloaded.")
    return held


def _checked_hashes(data_dir: Path, datasets: list[ExportedDataset]) -> dict[str, str]:
    """Of every file to upload, by its name in the data folder."""
    promised: dict[str, str | None] = {}
    for dataset in datasets:
        shards = [*dataset.shards["val"], *dataset.sidecars, *dataset.shards["train"]]
        for name in [*dataset.tokenizer_files, *shards, *dataset.hashes]:
            if (data_dir / name).is_file():
                promised[name] = dataset.hashes.get(name)
            elif name in dataset.hashes or name != dataset.tokenizer.get("vocab_path"):
                raise InputError(
                    f"{data_dir / name}: the manifest lists it, but it is missing.\n"
                    "Build or download it again."
                )
        for name in shards:
            read_header(data_dir / name)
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


def _manifest_of(export: Export, datasets: list[ExportedDataset], hashes: dict[str, str]) -> Json:
    """The folder's manifest, cut to what is uploaded, and with a hash for every file."""
    tokenizers, entries = {}, []
    for dataset in datasets:
        files = {name: hashes[name] for name in dataset.tokenizer_files if name in hashes}
        tokenizer = dataset.tokenizer | {"files": files}
        if tokenizer.get("vocab_path") not in files:
            tokenizer.pop("vocab_path", None)
        tokenizers[tokenizer["name"]] = tokenizer
        shards = {name: hashes[name] for name in hashes if name.startswith(f"{dataset.folder}/")}
        entries.append(dataset.entry | {"files": shards})
    kept = {"tokenizers": list(tokenizers.values()), "datasets": entries}
    return export.manifest | kept | ({"blends": []} if "blends" in export.manifest else {})


def _documents(data_dir: Path, listed: Json) -> list[str]:
    path = data_dir / PUBLISHED_DOCS
    wanted = (listed.get("docs_meta") or {}).get("docs_sha256")
    if not path.is_file() or wanted not in (None, sha256_file(path)):
        raise InputError(
            f"{path}: the documents from which the shards were made are not here.\n"
            "Copy or link them to this name, as one JSONL file, or drop --with-docs."
        )
    return [each.name for each in (sidecar.sidecar_path(path), path) if each.is_file()]


def _are_others(docs: hub.RemoteFile, listed: Json) -> bool:
    """Whether the manifest names its datasets' documents, and these are not among them."""
    entries = [listed.get("docs_meta") or {}, *listed["datasets"]]
    hashes = {entry.get("docs_sha256") for entry in entries} - {None}
    return (
        bool(hashes) and (docs.sha256 or hashlib.sha256(hub.read(docs)).hexdigest()) not in hashes
    )


def _warn_of_unlisted(earlier: hub.RemoteFile, names: list[str]) -> None:
    content = hub.read(earlier)
    try:
        before = Export(json.loads(content), earlier).names
    except (ValueError, InputError) as error:
        raise InputError(
            f"{earlier}: this is not an export's manifest, so it will not be replaced.\n"
            "Choose another --remote-root or repository."
        ) from error
    if unlisted := [name for name in before if name not in names]:
        console.warn(
            f"The new manifest will not list {', '.join(unlisted)}. To keep a dataset listed, "
            "download all of it to this data folder and publish again."
        )

"""Uploading a data folder as an export."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from tokenshard import console, hub, manifest
from tokenshard.engine import locks
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.files import inside, read_json, sha256_file
from tokenshard.formats import DEFAULT_FORMAT, is_trainer_file
from tokenshard.formats.origins import is_origins_file
from tokenshard.layout import folders
from tokenshard.manifest.exports import Export, ExportedShardSet
from tokenshard.manifest.writing import SECTIONS
from tokenshard.parallel import available_cores, ordered_map
from tokenshard.published.card import MARK, write_card
from tokenshard.published.privacy import without_private
from tokenshard.sources import sidecar
from tokenshard.steps.fetching import PUBLISHED_DOCS

_CARD = "README.md"
_CORPUS_KEYS = ("num_docs", "num_val_docs", "shuffle_seed", "shard_size", "docs_jsonl", "docs_meta")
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
    listed = _manifest_of(export, datasets, hashes)
    names = [*hashes, *(_documents(data_dir, listed) if with_docs else ())]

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
    merged = without_private(_merged(earlier, without_private(listed)) if earlier else listed)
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
            theirs = merged["datasets"][len(listed["datasets"]) :]
            if kept := [e["name"] for e in theirs if not _are_others(docs, {"datasets": [e]})]:
                raise InputError(
                    f"{docs}: these are the documents of {kept[0]}, so they will not be replaced.\n"
                    "Choose another --remote-root or repository."
                )
            surplus += others & {described}
    repo = _in_batches(repo, "new", {p: files[p] for p in files if p not in there})

    changed = [n for n in names if _differs(there.get(remote(n)), data_dir / n, hashes.get(n))]
    last: dict[str, Path | bytes] = {remote(name): data_dir / name for name in changed}
    if surplus:
        console.say(f"Removing {len(surplus):,} files that are no longer part of the export.")
    if len(last) + len(surplus) > _FILES_IN_COMMIT:
        if earlier:
            touched = [*changed, *(str(PurePosixPath(path).relative_to(root)) for path in surplus)]
            interim = {remote(manifest.NAME): _encoded(without_private(_without(earlier, touched)))}
            repo = hub.commit(repo, "Unlist what is being replaced", interim)
        repo = _in_batches(repo, "changed", last)
        for at in range(0, len(surplus), _FILES_IN_COMMIT):
            repo = hub.commit(repo, "Remove files", {}, surplus[at : at + _FILES_IN_COMMIT])
        last, surplus = {}, []
    card = repo.file(_CARD)
    if card is None or MARK.encode() in hub.read(card):
        last[_CARD] = write_card(repo.repo_id, root, Export(merged, repo)).encode()
    else:
        console.say(f"{_CARD} was not written by tokenshard, and stays as it is.")
    last[remote(manifest.NAME)] = _encoded(merged)
    return hub.commit(repo, "Publish the manifest", last, surplus)


def _encoded(listed: Json) -> bytes:
    return (json.dumps(listed, indent=2) + "\n").encode()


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


def _without(export: Export, touched: Sequence[str]) -> Json:
    """Return an export's manifest, less every entry to which one of these files belongs."""
    gone = [
        each
        for each in export.shard_sets()
        if any(n.startswith(f"{each.folder}/") or n in each.tokenizer_files for n in touched)
    ]
    entries = [each.entry for each in gone]
    entries += [each.tokenizer for each in gone if set(each.tokenizer_files) & set(touched)]
    return export.manifest | {
        key: [entry for entry in export.manifest[key] if entry not in entries]
        for key in ("tokenizers", *SECTIONS)
        if key in export.manifest
    }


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
    portable = {"datasets": export.names, "blends": export.blend_names}
    for section, names in portable.items():
        for entry in export.manifest.get(section, ()):
            if entry["name"] not in names:
                console.warn(
                    f"{section}/{entry['name']} is left out, since another release built it. Run "
                    "its build again, which leaves the shards as they are, and then publish."
                )
    if not any(portable.values()):
        raise InputError(f"{path}: it lists no dataset or blend to publish.\nBuild one first.")
    return export


def _with_trainers_tokenizers(data_dir: Path, export: Export) -> Export:
    """List the tokenizer files for transformers too, if a shard tells its trainer to load them."""
    for each in export.shard_sets():
        for shard in filter(Path.is_file, [data_dir / name for name in each.parts][:1]):
            opened = each.format.open(shard, each.entry.get("vocab_size"))
            if (name := each.format.tokenizer_name(opened) or "").startswith("tokenizers/"):
                for path in sorted(
                    filter(Path.is_file, inside(data_dir, name, shard).glob("[!.]*"))
                ):
                    listed = each.tokenizer.setdefault("files", {})
                    listed.setdefault(path.relative_to(data_dir).as_posix(), sha256_file(path))
    return Export(export.manifest, data_dir / manifest.NAME)


def _held(data_dir: Path, export: Export) -> list[ExportedShardSet]:
    """Return the datasets and blends that are in the data folder, and warn of the others.

    parameter-golf's downloader keeps a manifest of every dataset, whichever it has fetched.
    """
    datasets = export.shard_sets()
    held = [
        d for d in datasets if d.hashes or folders.trainer_files(data_dir / d.folder)
    ] or datasets
    for dataset in datasets:
        if dataset not in held:
            console.warn(f"{dataset.folder} is left out: it has not been downloaded.")
    return held


def _checked_hashes(data_dir: Path, datasets: list[ExportedShardSet]) -> dict[str, str]:
    """Check every file to upload, and return its SHA-256 by its name in the data folder."""
    promised: dict[str, str | None] = {}
    for dataset in datasets:
        for name in [*dataset.tokenizer_files, *dataset.files]:
            if (data_dir / name).is_file():
                promised[name] = dataset.hashes.get(name)
            elif name in dataset.hashes or name != dataset.tokenizer.get("vocab_path"):
                raise InputError(
                    f"{data_dir / name}: the manifest lists it, but it is missing.\n"
                    "Build or download it again."
                )
        for name in dataset.parts:
            dataset.format.open(data_dir / name, dataset.entry.get("vocab_size"))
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


def _manifest_of(export: Export, datasets: list[ExportedShardSet], hashes: dict[str, str]) -> Json:
    """Return the folder's manifest, limited to what is uploaded, with a hash for every file."""
    tokenizers, entries = {}, {section: list[Json]() for section in SECTIONS}
    for dataset in datasets:
        files = {name: hashes[name] for name in dataset.tokenizer_files if name in hashes}
        tokenizer = dataset.tokenizer | {"files": files}
        if tokenizer.get("vocab_path") not in files:
            tokenizer.pop("vocab_path", None)
        tokenizers[tokenizer["name"]] = tokenizer
        entries[dataset.section].append(dataset.entry | dataset.contents(hashes))
    kept = {key: each for key, each in entries.items() if key in export.manifest}
    return export.manifest | {"tokenizers": list(tokenizers.values())} | kept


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
    """Return whether the manifest gives its documents' hashes, and `docs` matches none of them."""
    entries = [listed.get("docs_meta") or {}, *listed["datasets"]]
    hashes = {entry.get("docs_sha256") for entry in entries} - {None}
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


def _merged(earlier: Export, listed: Json) -> Json:
    """Return our manifest with the repository's other datasets and blends added."""
    ours = {(key, entry["name"]) for key in SECTIONS for entry in listed.get(key, ())}
    kept = [e for e in earlier.shard_sets() if (e.section, e.entry["name"]) not in ours]
    merged = dict(listed if listed["datasets"] else earlier.manifest)
    merged |= {key: list(listed.get(key, ())) for key in SECTIONS}
    tokenizers = {each["name"]: each for each in listed["tokenizers"]}
    corpus = {key: earlier.manifest.get(key) for key in _CORPUS_KEYS}
    for each in kept:
        theirs = each.tokenizer
        for other in listed["tokenizers"]:
            shared = other["files"].keys() & each.tokenizer_files
            same = each.tokenizer_files[0] in shared and all(
                each.hashes.get(name) == other["files"][name] for name in shared
            )
            same = same and theirs.get("text_transform") == other.get("text_transform")
            if (shared or other["name"] == theirs["name"]) and not same:
                raise InputError(
                    f"{each.folder} in the repository was made with another {other['name']}.\n"
                    "Build that here too, or choose another --remote-root or repository."
                )
        own = tokenizers.get(theirs["name"], theirs)
        tokenizers[theirs["name"]] = own | {"files": theirs.get("files", {}) | own.get("files", {})}
        # The keys at the top describe one corpus, so a dataset of another carries its own.
        ours_too = merged.get("docs_meta") == corpus.get("docs_meta")
        described = {} if each.phases or ours_too else {"corpus": corpus}
        merged[each.section].append(described | each.entry)
    return merged | {"tokenizers": list(tokenizers.values())}

"""manifest.json: parameter-golf's keys and ours, for every dataset that is current.

Each dataset keeps a manifest of its own under `.build/manifests/`, and the real one is their
merger: so building one dataset never loses another.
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
from tokenshard.formats import DEFAULT_FORMAT, FORMATS
from tokenshard.manifest import FORMAT, FORMAT_KEY, NAME
from tokenshard.parallel import ordered_map
from tokenshard.tokenizers import Tokenizer, transforms

SECTIONS = ("datasets", "blends")
BUILD_KEY = "build_version"
_LIBRARIES = ("tokenshard", "sentencepiece", "tiktoken")


def tokenizer_entry(variant: Variant, tokenizer: Tokenizer, files: dict[str, str]) -> Json:
    """Return the manifest's entry for a tokenizer.

    `files` maps each file's name in the data folder to its hash, with the model first.
    """
    model, *others = files
    entry = {
        "name": variant.tokenizer_name,
        "kind": tokenizer.kind,
        "vocab_size": tokenizer.vocab_size,
        "bos_id": tokenizer.bos_id,
        "eos_id": tokenizer.eos_id,
        "recommended_bigram_vocab_size": -(-tokenizer.vocab_size // 128) * 128 * 5,
        "source_spec": variant.source_spec,
    }
    if tokenizer.kind.startswith("sentencepiece"):
        entry |= {"model_path": model, "vocab_path": others[0]}
    else:
        entry["path"] = model
    if tokenizer.kind == "byte":
        entry |= {"pad_id": 0, "unk_id": 3}
    if tokenizer.transform:
        name, stated = tokenizer.transform.name, variant.source_spec.get("text_transform")
        entry["text_transform"] = stated if stated in TRANSFORMS[name] else manifest_name(name)
        if "model_path" in entry:
            has_markers = transforms.missing(tokenizer.plain) == name
            asked = variant.settings.source_spec and variant.settings.reserves_markers
            entry["reserve_text_transform_controls"] = has_markers if asked is None else bool(asked)
    encoder = f"library: {tokenizer.library_reason}" if tokenizer.library_reason else "kernel"
    return entry | {"sha256": files[model], "files": files, "encoder": encoder}


def model_name(tokenizer: Json) -> str:
    return str(tokenizer.get("model_path") or tokenizer["path"])


def add(build: Build, own: Json) -> None:
    """Add `own`, a manifest of one dataset or blend and its tokenizer, to manifest.json."""
    with locks.exclusive(build.ledger, NAME):
        _take_over_manifest(build)
        storage.save(_own_path(build, own), own, durable=True)
        for other in _own_manifests(build):
            if cause := _conflict(own, other):
                _own_path(build, other).unlink()
                _warn_of_unlisted(build, other, cause)
        _write(build)


def add_without_rewriting(build: Build, own: Json) -> None:
    """Record a dataset's own manifest, but leave manifest.json as it is.

    This is for a copy of the published manifest.json, which lists the dataset already. `own` is
    saved under `.build/`, so the dataset stays listed when a later build rewrites the file.
    """
    with locks.exclusive(build.ledger, NAME):
        storage.save(_own_path(build, own), own, durable=True)
        build.ledger.note(build.root / NAME, NAME, "built", sha256_file(build.root / NAME))


def refresh(build: Build) -> None:
    """Rewrite manifest.json without the entries that have gone stale."""
    with locks.exclusive(build.ledger, NAME):
        _take_over_manifest(build)
        if build.ledger.current(build.root / NAME):
            _write(build)


def lists(build: Build, own: Json) -> bool:
    """Return whether manifest.json is as we wrote it, and has exactly the entry in `own`."""
    if not build.ledger.untouched(build.root / NAME):
        return False
    merged = read_json(build.root / NAME)
    listed = any(_subject(own) in merged.get(section, ()) for section in SECTIONS)
    return listed and storage.load(_own_path(build, own), Json) == own


def last_listed(build: Build, folder: Path) -> Json | None:
    """Return the manifest of a dataset or blend as it was last finished, even if it is stale."""
    known = (own for source in (_own_manifests, _inherited) for own in source(build))
    return next((own for own in known if _subject(own)["path"] == build.ledger.name(folder)), None)


def made_with(build: Build, hashes: dict[str, str]) -> list[str]:
    """Return the current folders that would go stale if tokenizer files had these hashes."""

    def changes(tokenizer: Json) -> bool:
        files, model = tokenizer["files"], model_name(tokenizer)
        companion = str(transforms.companion(Path(model)))
        if model in hashes and (companion in hashes) != (companion in files):
            return True
        return any(hashes.get(name, old) != old for name, old in files.items())

    return [_subject(own)["path"] for own in _current(build) if changes(own["tokenizers"][0])]


def of_own_documents(build: Build) -> list[Path]:
    """Return the folders of the current datasets that were built from the user's own documents."""
    return [
        build.root / _subject(own)["path"]
        for own in _current(build)
        if _corpus(own) and not (_corpus(own).get("remote_repo_id") or "published" in _subject(own))
    ]


def spare_other_corpora(build: Build, meta: Json) -> None:
    """Raise if a dataset of these documents would unlist one that has another `corpus`."""
    own, prefix = {"datasets": [{}], "docs_meta": meta}, f"datasets/{build.settings.corpus}_"
    for other in _current(build):
        is_unrelated = _documents_differ(own, other) and not _decoded_from(own, other)
        if is_unrelated and not (folder := _subject(other)["path"]).startswith(prefix):
            raise InputError(
                f"{build.root / folder}: this was made from other documents, and a data folder "
                "holds one corpus.\n" + remedies("set another <data_dir>", "delete that folder")
            )


def take_over(build: Build, paths: Iterable[Path], threads: int = 1) -> None:
    """Record those of these files that the ledger lacks, if the manifest lists their bytes.

    The manifest says whether this version of the cache made them. If not, they are never replaced.
    """
    ledger = build.ledger
    unknown = {ledger.name(p): p for p in paths if p.is_file() and not ledger.written(p)}
    listed: dict[str, tuple[Origin, str | None]] = {}
    for own in _inherited(build) if unknown else ():
        origin: Origin = "built" if _subject(own).get(BUILD_KEY) == storage.VERSION else "inherited"
        listed |= {name: (origin if sha else "built", sha) for name, sha in _vouched(own).items()}

    def note(name: str) -> None:
        (origin, sha256), found = listed[name], sha256_file(unknown[name])
        if sha256 in (None, found):
            ledger.note(unknown[name], "", origin, found)

    list(ordered_map(note, sorted(unknown.keys() & listed.keys()), threads))


def _vouched(own: Json) -> dict[str, str | None]:
    """Return the files that an entry shows to be built here, each with its hash if it has one."""
    entry = _subject(own)
    if "published" in entry:
        return {}
    format_ = FORMATS.get(entry.get("settings", {}).get("format"), DEFAULT_FORMAT)
    folders = [entry["path"], *(f"{entry['path']}/{p['name']}" for p in entry.get("phases", ()))]
    companions = dict.fromkeys(
        f"{folder}/{name}" for folder in folders for name in format_.companions
    )
    dropped = {each["path"]: each["sha256"] for each in filter(None, [entry.get("curation")])}
    return companions | dropped | _files(own)


def _current(build: Build) -> list[Json]:
    """Return the manifest of each dataset and blend whose files are all there."""
    known = _own_manifests(build) if build.ledger.written(build.root / NAME) else _inherited(build)
    return [own for own in known if _is_current(build, own)]


def warn_of_outdated(build: Build) -> None:
    """Warn of shards whose tokenizer has since been replaced by a different one."""
    for own in _own_manifests(build):
        tokenizer, shards = own["tokenizers"][0], _subject(own)["files"]
        model = build.ledger.written(_path(build, model_name(tokenizer)))
        if model and model.sha256 != tokenizer["sha256"] and _has_any(build, shards):
            _warn_of_unlisted(build, own, f"with an earlier {tokenizer['name']}")


def _warn_of_unlisted(build: Build, own: Json, cause: str) -> None:
    console.warn(
        f"{build.root / _subject(own)['path']} was made {cause}, and "
        f"{NAME} lists it no longer. Build it again, or delete it."
    )


def _has_any(build: Build, hashes: dict[str, str]) -> bool:
    paths = {_path(build, name): sha for name, sha in hashes.items()}
    entries = ((build.ledger.written(path), sha) for path, sha in paths.items() if path.exists())
    return any(entry is None or entry.sha256 == sha for entry, sha in entries)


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
    inherited = _inherited(build) if unknown else []
    vouched = {NAME, *(name for own in inherited for name in _vouched(own))} if inherited else set()
    return sorted([*foreign, *(path for path in unknown if ledger.name(path) not in vouched)])


def _subject(own: Json) -> Json:
    subject: Json = next(entry for section in SECTIONS for entry in own.get(section, ()))
    return subject


def _corpus(own: Json) -> Json:
    """Return what is known of a dataset's corpus.

    An entry that was recovered from manifest.json has the first dataset's `docs_meta`, which
    describes the same corpus. A blend has no corpus.
    """
    if not (own.get("datasets") and isinstance(meta := own.get("docs_meta") or {}, dict)):
        return {}
    return meta | {"docs_sha256": _subject(own).get("docs_sha256") or meta.get("docs_sha256")}


def _conflict(own: Json, other: Json) -> str | None:
    """Return the reason why one manifest cannot list both entries, or None if it can.

    A manifest has one corpus, and one tokenizer of each name.
    """
    ours, theirs = own["tokenizers"][0], other["tokenizers"][0]
    if ours["name"] == theirs["name"] and ours["sha256"] != theirs["sha256"]:
        return f"with another {ours['name']}"
    related = _decoded_from(own, other) or _decoded_from(other, own)
    return "from other documents" if _documents_differ(own, other) and not related else None


def _documents_differ(own: Json, other: Json) -> bool:
    """Return whether two entries are known to have been made from different corpora.

    A capped build from remote files reads only some of them, and so has no hash of the whole.
    """
    ours, theirs = _corpus(own), _corpus(other)
    for key in ("docs_sha256", "listing"):
        if ours.get(key) and theirs.get(key):
            return bool(ours[key] != theirs[key])
    whole, part = (ours, theirs) if ours.get("docs_sha256") else (theirs, ours)
    if not (whole.get("docs_sha256") and "listing" in part):
        return False
    hashes = [file["sha256"] for file in whole.get("files", ())]
    read = {file["sha256"] for file in part["files"]}
    return len(hashes) != part["listing"]["files"] or not read <= set(hashes)


def _decoded_from(own: Json, other: Json) -> bool:
    """Return whether the documents of `own` were decoded from the shards of `other`."""
    meta = own.get("docs_meta")
    if not isinstance(meta, dict) or "docs_tokenizer_sha256" not in meta:
        return False
    return {file["sha256"] for file in meta["files"]} <= set(_files(other).values())


def _files(own: Json) -> dict[str, str]:
    return {**_subject(own)["files"], **own["tokenizers"][0]["files"]}


def _path(build: Build, name: str) -> Path:
    return inside(build.root, name, build.root / NAME)


def _own_path(build: Build, own: Json) -> Path:
    return inside(build.private / "manifests", f"{_subject(own)['path']}.json", build.root / NAME)


def _own_manifests(build: Build) -> list[Json]:
    """Return the saved manifest of each dataset and blend.

    A damaged one is recovered from manifest.json, if that lists its dataset or blend.
    """
    folder, found = build.private / "manifests", []
    for path in (path for each in SECTIONS for path in sorted((folder / each).glob("*.json"))):
        if own := storage.load(path, Json):
            found.append(own)
        else:
            found += [own for own in _inherited(build) if _own_path(build, own) == path]
    return found


def _is_current(build: Build, own: Json) -> bool:
    for name, sha256 in _files(own).items():
        path = _path(build, name)
        entry = build.ledger.written(path)
        if not path.exists() or (entry and entry.sha256 != sha256):
            return False
    return True


def _write(build: Build) -> None:
    """Write manifest.json by merging the manifests of all current datasets and blends.

    Corpus-wide keys come from the first dataset; each dataset repeats those that can differ.
    """
    current = [own for own in _own_manifests(build) if _is_current(build, own)]
    tokenizers = {entry["name"]: entry for own in current for entry in own["tokenizers"]}
    merged = (current[0] if current else {}) | {
        FORMAT_KEY: FORMAT,
        "libraries": {name: version(name) for name in _LIBRARIES},
        "tokenizer_specs": [entry["source_spec"] for entry in tokenizers.values()],
        "tokenizers": list(tokenizers.values()),
        **{key: [entry for own in current for entry in own.get(key, ())] for key in SECTIONS},
    }
    build.ledger.install_json(merged, build.root / NAME, NAME)


def _inherited(build: Build) -> list[Json]:
    """Split manifest.json into one manifest for each entry, if tokenshard wrote it.

    This recovers the entries of a data folder that was copied without `.build/`.
    """
    path = build.root / NAME
    try:
        merged = read_json(path)
        if merged[FORMAT_KEY] != FORMAT or "tokenshard" not in merged["libraries"]:
            return []
        tokenizers = {entry["name"]: entry for entry in merged["tokenizers"]}
        head = {key: value for key, value in merged.items() if key not in SECTIONS}
        return [
            head | {section: [entry], "tokenizers": [tokenizers[entry["tokenizer_name"]]]}
            for section in SECTIONS
            for entry in merged[section]
        ]
    except (OSError, InputError, KeyError, TypeError):
        return []


def _take_over_manifest(build: Build) -> None:
    """Adopt a manifest.json that came without `.build/`, so that rewriting keeps its entries."""
    path = build.root / NAME
    if build.ledger.written(path) is None and (inherited := _inherited(build)):
        for own in inherited:
            storage.save(_own_path(build, own), own, durable=True)
        build.ledger.note(path, NAME, "built", sha256_file(path))

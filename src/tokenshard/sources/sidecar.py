"""The sidecar: a JSON file in which the documents' publisher states their hash and counts."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from tokenshard import hub
from tokenshard.advice import remedies
from tokenshard.documents import Scan
from tokenshard.errors import InputError
from tokenshard.files import combined_sha256, read_json
from tokenshard.units import parse_count

_SUFFIX = ".source_manifest.json"
_COUNTS = ("num_docs", "docs_val", "num_val_docs")


def sidecar_name(name: str) -> str:
    """Return a file's sidecar name, such as `docs.source_manifest.json` for `docs.jsonl`."""
    return str(PurePosixPath(name).with_suffix(_SUFFIX))


def sidecar_path(documents: Path) -> Path:
    return documents.with_suffix(_SUFFIX)


def read_sidecar(documents: Path) -> dict[str, Any] | None:
    path = sidecar_path(documents)
    return validated(read_json(path), path) if path.is_file() else None


def read_remote(file: hub.RemoteFile) -> dict[str, Any]:
    try:
        content = json.loads(hub.read(file))
    except (ValueError, RecursionError):
        content = None
    return validated(content, file)


def validated(sidecar: object, path: object) -> dict[str, Any]:
    if not isinstance(sidecar, dict):
        raise InputError(f"{path}: a sidecar must be a JSON object.\nCorrect it, or remove it.")
    for key in _COUNTS:
        try:
            count_in(sidecar, key)
        except ValueError as error:
            raise InputError(f"{path}: {key}: {error}.\nCorrect it, or remove the key.") from error
    return sidecar


def count_in(sidecar: dict[str, Any] | None, *keys: str) -> int | None:
    """Return the count under the first of `keys` that the sidecar has, or None."""
    values = [sidecar[key] for key in keys if sidecar and sidecar.get(key) is not None]
    return parse_count(values[0]) if values else None


def check_listed(
    files: Sequence[hub.RemoteFile | None], sidecar: dict[str, Any] | None, stated: str | None
) -> None:
    """Raise before downloading if the Hub's hashes already differ from the expected SHA-256."""
    hashes = [file.sha256 for file in files if file and file.sha256]
    wanted = stated or str((sidecar or {}).get("docs_sha256") or "").strip().lower()
    if wanted and len(hashes) == len(files) and wanted != (listed := combined_sha256(hashes)):
        others = f" (and {len(files) - 1:,} more)" if files[1:] else ""
        raise InputError(
            f"{files[0]}{others}: the SHA-256 is not the one that "
            f"{'docs_sha256' if stated else 'its sidecar'} gives.\n"
            f"  the Hub lists  {listed}\n  expected       {wanted}\n"
            + remedies(
                "tell its owner",
                "name another <revision>",
                "set <docs_sha256> to the Hub's hash if these are the right documents",
            )
        )


def check(path: Path, scan: Scan, sidecar: dict[str, Any], *, hash_too: bool) -> None:
    """Stop unless the documents at `path` are the ones that their sidecar describes."""
    wanted = sidecar.get("docs_sha256")
    if hash_too and wanted and str(wanted).strip().lower() != scan.sha256:
        raise wrong_hash(path, scan.sha256, wanted, sidecar_path(path))
    count = count_in(sidecar, "num_docs")
    if count is not None and count not in (scan.docs, scan.docs + scan.skipped_count):
        raise InputError(
            f"{path}: it holds {scan.docs:,} documents, but {sidecar_path(path)} "
            f"says {count:,}.\nFetch the documents again, or correct num_docs in the sidecar."
        )


def wrong_hash(documents: object, found: str, wanted: object, authority: object) -> InputError:
    return InputError(
        f"{documents}: the SHA-256 is not the one that {authority} gives.\n"
        f"  found     {found}\n  expected  {wanted}\n"
        + remedies(
            "fetch the documents again", "set <docs_sha256> to the hash found if they are right"
        )
    )

"""Training outside the workflow: from documents to one model file and its companions."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenshard import console, files, training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import open_documents
from tokenshard.documents.spans import file_state
from tokenshard.errors import InputError
from tokenshard.tokenizers.loading import load_tokenizer

_SAME_STEM = (".vocab", ".tiktoken")
"""The suffixes of companions that are named as the model is."""


def train_to_file(
    settings: TokenizerSettings, docs: str, out: Path, threads: int
) -> training.Trained:
    """The work is kept in a hidden folder beside `out`, from which a killed run resumes."""
    recipe = training.counting_settings(settings), training.training_settings(settings)
    names = [out, *(_companion(out, Path(name)) for name in training.companions(settings))]
    _check_destination(out)
    documents = open_documents(docs)
    if both := {name.resolve() for name in names} & {p.path.resolve() for p in documents.parts}:
        raise InputError(
            f"{min(both)}: training would both read this file and replace it.\n"
            "Write the model to another folder."
        )
    sources = [(str(part.path.resolve()), file_state(part.path)) for part in documents.parts]
    with _workspace(out, files.fingerprint(recipe, sources)) as folder:
        if not folder.exists():  # Else a killed run has checked, and may have written some.
            _check_companions(out, names[1:])
        counts, scratch = folder / "counts", folder / "scratch"
        if not counts.exists():
            training.count(
                settings, documents, folder / "counting", threads=threads, scratch=scratch
            )
            (folder / "counting").rename(counts)
        trained = training.train(
            settings, documents, counts, folder / "out", threads=threads, scratch=scratch
        )
        for path, name in reversed(list(zip(trained.files, names, strict=True))):  # The model last.
            path.replace(name)
    for left in {*map(out.with_suffix, _SAME_STEM)} - {*names}:
        if left.exists():
            console.warn(f"{left} is not of the new model. Delete it if it was the old one's.")
    return training.Trained(names, trained.facts)


def _companion(out: Path, path: Path) -> Path:
    """Named after the model, so that models can share a folder."""
    if path.stem == "tokenizer":
        return out.with_suffix(path.suffix)
    return out.with_name(path.name if out.stem == "tokenizer" else f"{out.stem}-{path.name}")


def _check_destination(out: Path) -> None:
    if out.suffix in _SAME_STEM or (out.exists() and not out.is_file()):
        raise InputError(
            f"{out}: this cannot be the model file.\nName one: tokenizer.json, or NAME.model."
        )
    if out.exists() and out.stat().st_size and not _is_tokenizer(out):
        raise InputError(
            f"{out}: this file exists, and is not a tokenizer.\nName another, or remove it."
        )


def _check_companions(out: Path, companions: list[Path]) -> None:
    """They are replaced only together with a model."""
    has_model = out.exists() and out.stat().st_size
    for path in companions:
        if path.exists() and not (has_model and path.is_file()):
            raise InputError(
                f"{path}: this exists, and training writes a file of that name beside the model.\n"
                "Move it away, or write the model to another folder."
            )


def _is_tokenizer(path: Path) -> bool:
    """Loading a large file would spend the budget, so the first bytes decide."""
    with path.open("rb") as file:
        head = file.read(4096)
    if head.lstrip().startswith(b"{"):
        return b'"added_tokens"' in head
    if head.startswith(b"BoundlessBPE "):
        return True
    try:
        load_tokenizer(path)
    except InputError:
        return False
    return True


@contextmanager
def _workspace(out: Path, key: str) -> Iterator[Path]:
    """A folder for this run alone. It outlasts only a kill or an interrupt."""
    root = out.with_name(f".{out.name}.tokenshard-training")
    root.mkdir(parents=True, exist_ok=True)
    lock = os.open(root, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some file systems have no locks.
            _lock(lock, out)
        for stale in root.iterdir():
            if stale.name != key:
                shutil.rmtree(stale)
        try:
            yield root / key
        except Exception:
            shutil.rmtree(root, ignore_errors=True)
            raise
        shutil.rmtree(root, ignore_errors=True)
    finally:
        os.close(lock)


def _lock(descriptor: int, out: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"{out}: another command is training this model.\nWait for it, or name another file."
        ) from None

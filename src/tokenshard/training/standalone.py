"""Training outside the workflow: from documents to one model file and its companions."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenshard import console, files, training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Reading, open_documents
from tokenshard.documents.spans import file_state
from tokenshard.errors import InputError
from tokenshard.tokenizers.loading import load_tokenizer


def train_to_file(
    settings: TokenizerSettings, docs: str, reading: Reading, out: Path, threads: int
) -> training.Trained:
    """The work is kept in a hidden folder beside `out`, from which a killed run resumes."""
    recipe = training.counting_settings(settings), training.training_settings(settings)
    earlier = _earlier_companions(out)
    names = [out, *_companions(out, str(settings.kind))]
    documents = open_documents(docs, reading)
    if both := {name.resolve() for name in names} & {p.path.resolve() for p in documents.parts}:
        raise InputError(
            f"{min(both)}: training would both read this file and replace it.\n"
            "Write the model to another folder."
        )
    sources = [(str(part.path.resolve()), file_state(part.path)) for part in documents.parts]
    with _workspace(out, files.fingerprint(recipe, sources, reading.text_field)) as folder:
        if not folder.exists():  # Else a killed run has checked, and may have written some.
            _check_companions(names[1:], earlier)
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
    for left in filter(Path.exists, sorted(earlier - {*names})):
        console.warn(f"{left} is not of the new model. Delete it if it was the old one's.")
    return training.Trained(names, trained.facts)


def _companions(out: Path, kind: str) -> list[Path]:
    """Named after the model, so that models can share a folder."""
    prefix = "" if out.stem == "tokenizer" else f"{out.stem}-"
    return [
        out.with_suffix(path.suffix)
        if path.stem == "tokenizer"
        else out.with_name(prefix + path.name)
        for path in map(Path, training.companions(kind))
    ]


def _earlier_companions(out: Path) -> set[Path]:
    """The files that may belong to a model now at `out`. Raises if anything else is there."""
    if out.suffix in (".vocab", ".tiktoken") or (out.exists() and not out.is_file()):
        raise InputError(
            f"{out}: this cannot be the model file.\nName one: tokenizer.json, or NAME.model."
        )
    if not out.exists() or not out.stat().st_size:
        return set()
    with out.open("rb") as file:
        head = file.read(4096)  # Loading a large file would spend the budget.
    if head.startswith(b"BoundlessBPE "):
        return set()
    is_json = head.lstrip().startswith(b"{")
    if not (b'"added_tokens"' in head if is_json else _loads(out)):
        raise InputError(
            f"{out}: this file exists, and is not a tokenizer.\nName another, or remove it."
        )
    return set(_companions(out, "bpe" if is_json else "sentencepiece"))


def _loads(path: Path) -> bool:
    try:
        load_tokenizer(path)
    except InputError:
        return False
    return True


def _check_companions(companions: list[Path], earlier: set[Path]) -> None:
    """They are replaced only together with their model."""
    for path in companions:
        if path.exists() and not (path in earlier and path.is_file()):
            raise InputError(
                f"{path}: this exists, and training writes a file of that name beside the model.\n"
                "Move it away, or write the model to another folder."
            )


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

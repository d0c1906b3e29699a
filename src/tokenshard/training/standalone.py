"""Training outside the workflow: from documents to one model file and its companions."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokenshard import console, files, tokenizers, training
from tokenshard.config.overrides import READING_KEYS, TRAINING_KEYS, Overrides
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.config.transforms import IDENTITY
from tokenshard.documents import Documents, Reading
from tokenshard.documents.locations import open_documents
from tokenshard.documents.spans import file_state
from tokenshard.errors import InputError
from tokenshard.hub.models import USUAL_NAMES
from tokenshard.parallel import available_cores
from tokenshard.tokenizers import Options, Tokenizer, engines, folders, saving
from tokenshard.tokenizers.base import in_groups
from tokenshard.tokenizers.bytelevel.model_files import for_tiktoken
from tokenshard.tokenizers.options import companion
from tokenshard.training.counting import sampling

Draw = Callable[[Path], tuple[Documents, object]]
"""Given a work folder, it returns the sample of `train_on` and all that determines its text."""
_SAMPLE = "sample"
_ONLY_OURS = "transformers, tiktoken and llama.cpp cannot load this kind of tokenizer."


def train_tokenizer(
    texts: Iterable[str] | str | os.PathLike[str],
    *,
    kind: str = "bpe",
    vocab_size: int,
    threads: int | None = None,
    **settings: Any,
) -> Tokenizer:
    """Train a tokenizer on an iterable of texts, or on the documents that a path or glob names.

    `settings` are the keys that `tokenshard train --set` takes, such as `special_tokens`. An
    iterable is read once, into a temporary file.
    """
    given = {"kind": kind, "vocab_size": vocab_size, **settings}
    given |= {key: os.fspath(path) for key, path in given.items() if isinstance(path, os.PathLike)}
    chosen = Overrides.checked(given, TRAINING_KEYS, "train_tokenizer")
    _checked(chosen.tokenizer)  # A mistake fails before the texts are used up.
    with TemporaryDirectory(prefix="tokenshard-") as folder:
        if isinstance(texts, str | os.PathLike):
            documents = open_documents(os.fspath(texts), Reading(**chosen.reading))
        elif reading_keys := sorted(READING_KEYS & settings.keys()):
            raise InputError(f"`{reading_keys[0]}` concerns files, not strings.\nRemove it.")
        else:
            documents = open_documents(str(_write_texts(texts, Path(folder, "texts.jsonl"))))
        trained = _train(chosen.tokenizer, documents, Path(folder), threads or available_cores())
        return tokenizers.load(trained.files[0])


def _checked(settings: TokenizerSettings) -> object:
    """Return the settings that determine the model, or raise if any is wrong."""
    trainer = training.trainer_for(settings)
    trainer.check_boundaries()
    return trainer.counting_settings(), trainer.training_settings()


def _write_texts(texts: Iterable[str], path: Path) -> Path:
    with path.open("w", encoding="ascii") as file:
        for group in in_groups(texts):
            file.writelines(f'{{"text":{json.dumps(text)}}}\n' for text in group)
    if not path.stat().st_size:
        raise InputError("There is no text to train on.\nCheck that the iterable is not used up.")
    return path


def _within_limits(settings: TokenizerSettings, documents: Documents, folder: Path) -> Documents:
    """Return the documents within `train_docs` and `train_bytes`, which has no default here."""
    limit = settings.train_bytes if "train_bytes" in settings.model_fields_set else None
    if settings.parity is not None and (limit or settings.train_docs):
        raise InputError(
            f"With `parity`, `{'train_bytes' if limit else 'train_docs'}` needs a share for each "
            "language.\nRemove it; or give the shares in a blend file, as `train_on`."
        )
    documents = documents.head(settings.train_docs)
    if limit:
        return sampling.sample(documents, limit, settings.memory, folder / "sample.jsonl")
    return documents


def _train(
    settings: TokenizerSettings, documents: Documents, folder: Path, threads: int
) -> training.Trained:
    counts, scratch = folder / "counts", folder / "scratch"
    if not settings.train_on:
        documents = _within_limits(settings, documents, folder)
    if not counts.exists():
        training.count(settings, documents, folder / "counting", threads=threads, scratch=scratch)
        (folder / "counting").rename(counts)
    return training.train(
        settings, documents, counts, folder / "out", threads=threads, scratch=scratch, last_use=True
    )


def train_to_file(chosen: Overrides, docs: str | Draw, out: Path, threads: int) -> training.Trained:
    """Train a tokenizer on `docs`, and write it to `out` with its companion files.

    The work is kept in a hidden folder beside `out`, from which a killed run resumes.
    """
    settings = chosen.tokenizer
    recipe = _checked(settings)
    earlier = _earlier_companions(out)
    names = [out, *_companions(out, str(settings.kind))]
    _refuse_another_model(out, settings)
    limits = settings.model_dump(include={"train_docs", "train_bytes"}, exclude_unset=True)
    documents = open_documents(docs, Reading(**chosen.reading)) if isinstance(docs, str) else docs
    with _workspace(out) as root:
        text: object = chosen.reading
        if not isinstance(documents, Documents):
            documents, text = documents(root / _SAMPLE)
        paths = dict.fromkeys(part.path.resolve() for part in documents.parts)
        if both := {name.resolve() for name in names} & paths.keys():
            raise InputError(
                f"{min(both)}: training would both read this file and replace it.\n"
                "Write the model to another folder."
            )
        sources = [(str(path), file_state(path)) for path in paths]
        folder = root / files.fingerprint(recipe, sources, text, limits)
        for stale in {*root.iterdir()} - {folder, root / _SAMPLE}:
            shutil.rmtree(stale)
        if not folder.exists():  # Else a killed run has checked, and may have written some.
            _check_companions(names[1:], earlier)
        trained = _train(settings, documents, folder, threads)
        with console.muted(True):
            tokenizer = None if settings.kind == "boundless" else tokenizers.load(trained.files[0])
        moves = _destinations(trained.files, out, tokenizer)
        saving.remove_leftovers(out, [name.name for name in moves.values()])
        for path, name in reversed(moves.items()):  # The model last.
            path.replace(name)
    names = list(moves.values())
    size = trained.facts["vocab_size"]
    console.say(f"Wrote a vocabulary of {size:,} to {', '.join(map(str, names))}.")
    console.say(engines.summary(tokenizer, names) if tokenizer else _ONLY_OURS)
    for left in filter(Path.exists, sorted(earlier - {*names})):
        console.warn(f"{left} is not of the new model. Delete it if it was the old one's.")
    return training.Trained(names, trained.facts)


def _destinations(made: list[Path], out: Path, tokenizer: Tokenizer | None) -> dict[Path, Path]:
    """Map each file that training made to its destination, adding those for libraries."""
    model = made[0]
    moves = {path: _beside(out, path) for path in made} | {model: out}
    if companion(model) in made:
        moves[companion(model)] = companion(out)
    if tokenizer is None:
        return moves
    moves |= {path: _beside(out, path) for path in for_tiktoken.write(tokenizer, model.parent, out)}
    if out.name != model.name:
        console.say(
            f"For a folder that transformers loads, write to FOLDER/{model.name}, or call "
            f"load_tokenizer({str(out)!r}).save(FOLDER)."
        )
        return moves
    added = saving.write_for_transformers(tokenizer, model, out.parent)
    return moves | {
        path: out.with_name(path.name) for path in [*added, *folders.settings_beside(model)]
    }


def _refuse_another_model(out: Path, settings: TokenizerSettings) -> None:
    """Raise if `out` is in the folder of a model whose tokenizer was not trained here."""
    base = None
    if settings.extend and settings.extend not in tokenizers.NAMES:
        base = tokenizers.locate(settings.extend)
    held = None
    if base and base.resolve() == out.resolve():
        held = "the tokenizer that `extend` names"
    elif out.name in USUAL_NAMES and saving.model_type(out.parent) and folders.model_in(out.parent):
        held = "a model and its tokenizer"
    elif out.name == "tokenizer.json" and out.is_file() and out.stat().st_size:
        is_bare = not (folders.settings_beside(out) or companion(out).exists())  # Ours never is.
        held = "a tokenizer that was made elsewhere" if is_bare else None
    if held:
        raise InputError(
            f"{out.parent}: this folder holds {held}, which training would replace.\n"
            "Write the new one to a folder of its own."
        )
    inherited = folders.settings_beside(base) if base and settings.kind == "bpe" else []
    saving.refuse_other_tokenizer(out, inherited)


def _companions(out: Path, kind: str) -> list[Path]:
    return [_beside(out, Path(name)) for name in training.trainer_class(kind).companions]


def _beside(out: Path, made: Path) -> Path:
    """Name a companion after the model, so that models can share a folder."""
    if made.stem == "tokenizer":
        return out.with_suffix(made.suffix)
    return out.with_name(("" if out.stem == "tokenizer" else f"{out.stem}-") + made.name)


def _earlier_companions(out: Path) -> set[Path]:
    """Return the companions that a model already at `out` may have.

    Raise if `out` cannot be a model file, or holds something other than a tokenizer.
    """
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
        tokenizers.load(path, Options(text_transform=IDENTITY))
    except InputError:
        return False
    return True


def _check_companions(companions: list[Path], earlier: set[Path]) -> None:
    """Raise if a companion file would replace one that does not belong to the earlier model."""
    for path in companions:
        if path.exists() and not (path in earlier and path.is_file()):
            raise InputError(
                f"{path}: this exists, and training writes a file of that name beside the model.\n"
                "Move it away, or write the model to another folder."
            )


@contextmanager
def _workspace(out: Path) -> Iterator[Path]:
    """Yield a locked work folder, which is removed unless the run is killed or interrupted."""
    root = out.with_name(f".{out.name}.tokenshard-training")
    root.mkdir(parents=True, exist_ok=True)
    lock = os.open(root, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some file systems have no locks.
            _lock(lock, out)
        try:
            yield root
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

"""The documents of a build: finding them, checking them, and parting validation from training."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tokenshard import console, documents
from tokenshard.documents import Documents, Part, Reading, Survey
from tokenshard.errors import InputError
from tokenshard.files import fingerprint
from tokenshard.parallel import ordered_map
from tokenshard.pipeline import sidecar
from tokenshard.pipeline.fetching import FetchDocuments, FetchPublishedDocuments
from tokenshard.pipeline.models import FetchTokenizer, KeepModel
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.shards import source
from tokenshard.shards.spool import Chunk

SPLITS = ("val", "train")
_SPAN_BYTES = 16 * 2**20
_MOST_DEFAULT_VAL_DOCS = 50_000


class Corpus:
    def __init__(self, build: Build) -> None:
        self.build, self._settings = build, build.settings

    @property
    def fetch(self) -> Step | None:
        """None for local files, which are read in place."""
        if self._settings.docs is None:
            return self.build.get(FetchPublishedDocuments, "documents")
        remote = documents.is_remote(self._settings.docs)
        return self.build.get(FetchDocuments, "documents") if remote else None

    @property
    def decoder(self) -> FetchTokenizer | KeepModel | None:
        """The tokenizer that made the documents, if they are token shards."""
        if (name := self._settings.docs_tokenizer) is None:
            return None
        if name in self._settings.tokenizers:
            if self.build.variant(name).settings.model in (None, "published"):
                raise InputError(
                    f"docs_tokenizer: the variant {name} names no model file.\n"
                    "Give the file's path, or a variant that has it as its `model`."
                )
            return self.build.get(FetchTokenizer, name)
        return self.build.get(KeepModel, "docs_tokenizer")

    @property
    def verify(self) -> "Verify":
        return self.build.get(Verify, "documents")

    @cached_property
    def paths(self) -> list[Path]:
        if self.fetch:
            paths = [self.build.root / name for name in self.fetch.result["documents"]]
        else:
            recognise = source.is_shard if self.decoder else documents.is_recognised
            with console.muted(self.build.in_job):  # The main process has named what is not read.
                paths = documents.find_files(str(self._settings.docs), recognise)
        return source.in_stream_order(paths) if self.decoder else paths

    def guard(self, replaced: Iterable[Path]) -> None:
        """Raise, before any job, if a build that may replace these files would spoil its input."""
        settings = self._settings
        read = [] if self.fetch else [path.resolve() for path in self.paths]
        if read:
            refuse_own_output(self.build.root, str(settings.docs), read)
        inputs = {*read}
        if (name := settings.docs_tokenizer) is not None:
            variant = settings.tokenizers.get(name)
            model = (variant and variant.model) or name  # A file, or the folder that has it.
            inputs.add(_real(model))
        if both := [p for p in replaced if inputs & {p.resolve(), p.resolve().parent}]:
            raise InputError(
                f"{both[0]}: this build would both read this file and replace it.\n"
                "Ask for another variant, or set another data_dir."
            )

    @cached_property
    def reading(self) -> Reading:
        reading = Reading(self._settings.text_field, self._settings.on_bad_doc == "skip")
        if self.decoder:
            return replace(reading, format=source.TokenShards(self.paths, self.decoder.load))
        return reading

    @cached_property
    def interpretation(self) -> object:
        """All that decides which documents given bytes hold."""
        decoder = self.decoder and [self.decoder.result[key] for key in ("sha256", "bos_id")]
        return documents.READER_VERSION, self._settings.text_field, decoder

    @cached_property
    def content(self) -> str:
        """Changes with the documents, and not with their files' names or times.

        A name can decide how the bytes are read, so what they were found to hold counts too.
        """
        verified, text_bytes = self.verify.result, sum(found.text_bytes for found in self.surveys)
        return fingerprint(verified["sha256"], verified["docs"], text_bytes, self.interpretation)

    @cached_property
    def surveys(self) -> list[Survey]:
        return [Survey.from_json(survey) for survey in self.verify.result["surveys"]]

    @cached_property
    def documents(self) -> Documents:
        pairs = zip(self.paths, self.surveys, strict=True)
        return Documents([Part(p, span, self.reading) for p, s in pairs for span in s.spans])

    @property
    def published_val_docs(self) -> int | None:
        return sidecar.count_in(self.verify.result["sidecar"], "docs_val", "num_val_docs")

    @cached_property
    def num_val_docs(self) -> int:
        total = self.verify.result["docs"]
        one_percent = min(max(total // 100, 1), total - 1, _MOST_DEFAULT_VAL_DOCS)
        choices = (self._settings.num_val_docs, self.published_val_docs, one_percent)
        count = next(choice for choice in choices if choice is not None)
        if count > total:
            raise InputError(
                f"{count:,} validation documents are asked for, but there are only {total:,} "
                "documents.\nSet a lower num_val_docs."
            )
        return int(count)

    def split(self, name: str) -> Documents:
        if name == "val":
            return self.documents.head(self.num_val_docs)
        return self.documents.after(self.num_val_docs)

    def chunks(self, split: str) -> list[Chunk]:
        hashes = {path: s.sha256 for path, s in zip(self.paths, self.surveys, strict=True)}
        return [Chunk(part, hashes[part.path]) for part in self.split(split).parts]

    @property
    def held_out(self) -> dict[str, int]:
        """How many leading documents of each file are validation, by the file's SHA-256."""
        held: dict[str, int] = {}
        left = self.num_val_docs
        for found in self.surveys:
            if docs := min(found.docs, left):
                held[found.sha256] = max(held.get(found.sha256, 0), docs)
            left -= docs
        return held

    def warn_of_leak(self) -> None:
        if self.num_val_docs < (self.published_val_docs or 0):
            console.warn(
                f"num_val_docs is {self.num_val_docs:,}, but the sidecar holds out "
                f"{self.published_val_docs:,}: validation text will be trained on."
            )


class Verify(Step):
    """Hashes and parses every file, and cuts them into spans. Nothing else runs until it passes."""

    rule = "verify"

    @property
    def _corpus(self) -> Corpus:
        return self.build.get(Corpus)

    @cached_property
    def _sidecars(self) -> list[Json | None]:
        return [sidecar.read_sidecar(path) for path in self._corpus.paths]

    def identity(self) -> object:
        settings = self.build.settings
        states = [path.stat() for path in self._corpus.paths]
        return (
            [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states],
            [path.name for path in self._corpus.paths],
            self._sidecars,
            self._corpus.interpretation,
            settings.docs_sha256,
            settings.on_bad_doc,
        )

    def needs(self) -> list[Step]:
        return [step for step in (self._corpus.fetch, self._corpus.decoder) if step]

    def seconds(self) -> float:
        return sum(path.stat().st_size for path in self._corpus.paths) / 20e6

    def memory(self) -> int:
        return 2 * 2**30

    def run(self, threads: int) -> Json:
        settings, paths = self.build.settings, self._corpus.paths
        if self._corpus.decoder:
            source.warn_of_losses(paths, self._corpus.decoder.load())
        surveys = self._survey(threads)
        for path, survey, described in zip(paths, surveys, self._sidecars, strict=True):
            for message in survey.messages(path):
                console.warn(message)
            if described:
                sidecar.check(path, survey, described, hash_too=settings.docs_sha256 is None)
        sha256 = combined_sha256([survey.sha256 for survey in surveys])
        where = settings.docs or paths[0]
        if settings.docs_sha256 not in (None, sha256):
            raise sidecar.wrong_hash(where, sha256, settings.docs_sha256, "docs_sha256")
        if not (docs := sum(survey.docs for survey in surveys)):
            raise InputError(f"{where}: there are no documents here.\nCheck docs and text_field.")
        console.say(f"Checked {docs:,} documents; SHA-256 {sha256}.")
        return {
            "sha256": sha256,
            "docs": docs,
            "sidecar": self._sidecars[0] if len(paths) == 1 else None,
            "surveys": [survey.to_json() for survey in surveys],
        }

    def _survey(self, threads: int) -> list[Survey]:
        paths, reading = self._corpus.paths, self._corpus.reading
        span_bytes = min(_SPAN_BYTES, self.build.settings.range_size or _SPAN_BYTES)
        progress = console.Progress("Checking", sum(path.stat().st_size for path in paths))
        at_once = min(threads, len(paths))
        parsers = max(threads // at_once - 1, 1)  # Each file is hashed on a thread of its own.

        def survey(path: Path) -> Survey:
            return documents.survey(path, reading, span_bytes, parsers, progress.advance)

        return list(ordered_map(survey, paths, at_once))


def refuse_own_output(
    data_dir: Path, location: str, files: Iterable[Path], narrowed: bool = False
) -> None:
    """`files` are all those at a local `location`, unless a subset or split `narrowed` them."""
    root = data_dir.resolve()
    around = not narrowed and root.is_relative_to(_real(location))
    if around or any(path.resolve().is_relative_to(root / "tokenizers") for path in files):
        raise InputError(
            f"{location}: these documents include what is built in {data_dir}.\n"
            "Name them more narrowly, as in 'FOLDER/*.jsonl', or set another data_dir."
        )


def _real(location: str) -> Path:
    return Path(location).expanduser().resolve()


def combined_sha256(hashes: list[str]) -> str:
    """One file's hash; for several, the hash of their hashes in order, each on a line."""
    if len(hashes) == 1:
        return hashes[0]
    return hashlib.sha256("".join(f"{each}\n" for each in hashes).encode()).hexdigest()

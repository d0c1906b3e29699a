"""A dataset: the corpus, encoded in order with one variant's tokenizer."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tokenshard import console
from tokenshard.advice import command, remedies
from tokenshard.config.curation import VALIDATION
from tokenshard.documents import Documents
from tokenshard.engine.steps import Build
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Work
from tokenshard.errors import InputError
from tokenshard.files import combined_sha256, fingerprint
from tokenshard.formats import DEFAULT_FORMAT
from tokenshard.layout import folders, sequential
from tokenshard.layout.folders import MAX_SHARDS, ShardName
from tokenshard.layout.spool import Spool
from tokenshard.sources import sidecar
from tokenshard.sources.chunks import Chunk, Excerpt
from tokenshard.sources.files import SourceFile, describe_files
from tokenshard.sources.items import Items, item_entries
from tokenshard.steps.corpus import Corpus
from tokenshard.steps.dropped import CuratedSource
from tokenshard.steps.models import TokenizerStep
from tokenshard.steps.shard_set import Arrangement, Described, ShardSet
from tokenshard.steps.shuffled_corpus import ShuffledCorpus
from tokenshard.steps.training import TrainTokenizer, tokenizer_step
from tokenshard.units import plural

DEFAULT_PUBLISHED_SHARDS = 80
_SAMPLED_CHUNKS = 16
_CAUTION = 0.97
"""Estimates are lowered by this factor, since an extra chunk costs less than a missing one."""


class Cap(NamedTuple):
    tokens: int | None
    """The most training tokens to write."""
    required: int = 0
    """The build fails if the documents give fewer training tokens than this."""


def variant_of(build: Build, name: str) -> str:
    """Return the variant of the dataset whose folder is called `name`."""
    corpus = build.settings.corpus
    if not name.startswith(f"{corpus}_"):
        raise InputError(
            f"{build.root / 'datasets' / name}: datasets here are named {corpus}_<variant>.\n"
            f"Ask for one such as {corpus}_sp1024, or change `corpus` in the config."
        )
    return name.removeprefix(f"{corpus}_")


class Dataset(ShardSet):
    section, keeps_spool = "datasets", False

    def __init__(self, build: Build, name: str) -> None:
        super().__init__(build, name)
        self.corpus, self._settings = build.get(Corpus), build.settings
        self._tokenizer = tokenizer_step(build, variant_of(build, name))
        self._shuffled = ShuffledCorpus(self, self.corpus) if self._settings.is_pooled else None

    @property
    def tokenizer(self) -> TokenizerStep:
        return self._tokenizer

    @cached_property
    def spool(self) -> Spool:
        return self._spool(self.name, self.corpus.interpretation)

    @property
    def _asked(self) -> tuple[bool | None, bool | None]:
        return self._settings.add_bos, self._settings.add_eos

    @property
    def cap(self) -> Cap:
        settings, shards, size = self._settings, self._settings.train_shards, self.shard_size
        if settings.max_train_tokens is not None:
            return Cap(settings.max_train_tokens, settings.max_train_tokens)
        if isinstance(shards, int):
            return Cap(shards * size, (shards - 1) * size + 1)
        if settings.max_train_shards is not None:
            return Cap(settings.max_train_shards * size)
        if shards is None and settings.docs is None:
            return Cap(DEFAULT_PUBLISHED_SHARDS * size)
        return Cap(None)

    @property
    def has_sidecars(self) -> bool:
        """Whether byte sidecars are written, which is only for CaseOps tokenizers.

        Other trainers do not know to skip these files when they look for validation shards.
        """
        by_pieces = self.tokenizer.result["kind"].startswith("sentencepiece")
        return bool(self.tokenizer.transform and by_pieces and self.format is DEFAULT_FORMAT)

    def guard(self, advice: str = "") -> None:
        if self._settings.shuffle == "window":
            raise InputError(
                f"{self.name}: `shuffle: window` is for blends alone.\n"
                "Set shuffle to file or full, or move it under a blend."
            )
        if self._settings.docs is None and command() == "run":
            advice = "To keep published shards, add --config shards_from=published."
        folders.require_few_enough(-(-self.cap.required // self.shard_size), self.shard_size)
        for entry in item_entries(self._settings.decontaminate):
            self.cache.local_state(entry)
        self.corpus.guard(folders.trainer_files(self.folder))
        super().guard(advice)

    def inputs(self) -> list[Work]:
        return [self.corpus.checksum, *self.corpus.item_listing]

    def identity(self) -> object:
        corpus, checked = self.corpus, self.corpus.checksum.result
        files = corpus.checksum.key if corpus.is_lazy else [f.content for f in checked.files]
        documents = files, corpus.interpretation, checked.val_docs
        curated = [*corpus.curation(), corpus.checksum.key] if corpus.curation() else []
        shuffled = [self._settings.shuffling(), corpus.checksum.key] if self._shuffled else []
        return *documents, self.cap, self._settings.prefix, *curated, *shuffled

    def provenance(self) -> object:
        corpus, settings = self.corpus, self._settings
        origin = settings.docs is None and (settings.repo_id, settings.remote_root)
        names = [file.path.name for file in corpus.files]
        return names, corpus.sidecar, corpus.commit, origin, self._listed_settings()

    def files(self) -> list[SourceFile]:
        return self.corpus.files

    def text_bytes(self) -> float:
        wanted = folders.TEXT_BYTES_PER_TOKEN * (self.cap.tokens or math.inf)
        return min(self._corpus_bytes, wanted + (self._shuffled.surplus if self._shuffled else 0))

    @property
    def _corpus_bytes(self) -> float:
        """The estimated size of the corpus's text, plus one byte for each document.

        Files that have not been read are assumed to resemble those that have.
        """
        checked, sizes = self.corpus.checksum.result.files, [f.listed.size for f in self.files()]
        read = sum(file.text_bytes + file.docs for file in checked)
        return read * sum(sizes) / sum(sizes[: len(checked)])

    def expected_chunks(self) -> Iterator[Chunk]:
        corpus, cap, wanted = self.corpus, self.cap.tokens, math.inf
        if (held := corpus.validation()) and not corpus.curation():
            self.spool.join_former_halves(held[-1].chunk, held[-1].stop)
        if cap is not None or self._corpus_bytes > MAX_SHARDS * self.shard_size:
            rate = self._tokens_per_byte()
            tokens = min(rate * self._corpus_bytes, math.inf if cap is None else cap)
            if _CAUTION * tokens > MAX_SHARDS * self.shard_size and not corpus.curation():
                shards = math.ceil(tokens / self.shard_size)
                folders.require_few_enough(shards, self.shard_size, about=True)
            wanted = math.inf if cap is None else cap / (_CAUTION * rate)
        yield from (excerpt.chunk for excerpt in held)
        if self._shuffled:
            yield from self._shuffled.expected_chunks(wanted)
            return
        wanted += sum(_size(chunk) * stop / chunk.span.docs for chunk, _, stop in held)
        scans = self.cache.in_order(corpus.kept, wanted, lambda f: f.scan.text_bytes + f.scan.docs)
        while wanted > 0 and (scanned := next(scans, None)):
            for chunk in scanned.chunks:
                if wanted > 0:
                    yield chunk
                wanted -= _size(chunk)

    def _tokens_per_byte(self) -> float:
        """Estimate tokens per byte from the start of a few chunks spread over the checked files."""
        scans = self.corpus.leading(len(self.corpus.checksum.result.files))
        chunks = [c for scanned in scans for c in scanned.chunks[: None if scanned.seekable else 1]]
        if self.cap.tokens is not None:  # Avoid opening files that lie beyond the cap.
            wanted = folders.TEXT_BYTES_PER_TOKEN * self.cap.tokens
            chunks = chunks[: 1 + wanted // max(map(_size, chunks))]
        tokens = size = 0
        for chunk in chunks[:: len(chunks) // _SAMPLED_CHUNKS + 1]:
            if self.spool.has(chunk):
                tokens, size = tokens + self.spool.index(chunk).tokens, size + _size(chunk)
            else:
                batch = next(Documents([chunk.part()]).batches())
                tokens += len(self.spool.tokenizer.loaded.encode_batch(batch).ids)
                size += batch.text_bytes + len(batch)
        return max(tokens, 1) / size

    def arrange(self, threads: int) -> Arrangement:
        corpus, cap, whole = self.corpus, self.cap, self.format.whole_documents
        self._warn_of_leaks()
        self._warn_of_idle_keys()
        val = sequential.Split(self.shard_size, whole)
        train = sequential.Split(self.shard_size, whole, 0 if self._shuffled else cap.tokens)
        scans = self.cache.in_order(corpus.kept)
        taken, dropped = sequential.fill(val, train, scans, corpus.val_docs, self.spool, threads)
        folders.require_few_enough(val.shards + train.shards, self.shard_size)
        if not self._shuffled:
            self._check_enough(train.tokens, len(train.bounds) - 1)
        splits, checked = {"val": val, "train": train}, corpus.checksum.result.files
        summary = {
            "docs": {name: split.docs for name, split in splits.items()},
            "files": {name: len(split.bounds) - 1 for name, split in splits.items()},
            "tokens": {name: split.tokens for name, split in splits.items()},
            "dropped_bytes": dropped,
            "files_read": max(len(taken), len(checked)),
        }
        weights: dict[str, list[tuple[float, ShardName]]] = {"train": [], "valid": []}
        arranged = Arrangement({}, {"": weights}, summary, [scanned.file for scanned in taken])
        left = val.docs + train.docs
        for scanned in taken if corpus.curation() else ():
            arranged.reach[scanned.file.key] = min(left, scanned.scan.docs)
            left -= scanned.scan.docs
        made_with = self.tokenizer.content, self.format.name, corpus.interpretation
        stream = fingerprint(
            self.tokenizer.content, corpus.content(checked), corpus.val_docs, *corpus.curation()
        )
        listed = {chunk.path: each.file.listed.name for each in taken for chunk in each.chunks[:1]}
        for split_name, split in splits.items():
            bounds = list(pairwise(split.bounds))
            runs = sequential.divide(split.slices, (stop - start for start, stop in bounds))
            for number, ((start, stop), slices) in enumerate(zip(bounds, runs, strict=True)):
                name = ShardName(split_name, number, self._settings.prefix)
                key = fingerprint(made_with, sequential.content(slices))
                names = [(self._settings.corpus, listed[each.chunk.path]) for each in slices]
                fields = self.plan_fields(name, key, stop - start, names)
                arranged.shards[name] = sequential.SequentialShard(**fields, slices=slices)
                place = self.format.name, split_name, (start, stop)
                if not self.added:
                    arranged.former_keys[name] = fingerprint(stream, *place)
                share = (stop - start) / split.tokens
                weights["train" if split is train else "valid"].append((share, name))
        if self._shuffled:
            self._shuffled.add_to(arranged, cap.tokens, self._check_enough, threads)
        return arranged

    def _check_enough(self, tokens: int, shards: int) -> None:
        if tokens < self.cap.required:
            raise InputError(
                f"{self.name}: the documents give only {tokens:,} training tokens, in "
                f"{plural(shards, 'shard')}.\n"
                + remedies("ask for no more with <max_train_tokens>", "with <train_shards>")
            )
        if not tokens and self.cap.tokens != 0:
            keys = [f"`{key}`" for key in self._settings.curation()]
            cause = f"is held out, or dropped by {' or '.join(keys)}" if keys else "is held out"
            console.warn(f"{self.name} has no training tokens: every document {cause}.")

    def _warn_of_leaks(self) -> None:
        corpus, step = self.corpus, self.tokenizer
        if corpus.val_docs < (corpus.published_val_docs or 0):
            console.warn(
                f"num_val_docs is {corpus.val_docs:,}, but the sidecar holds out "
                f"{corpus.published_val_docs:,}: validation text will be trained on."
            )
        if isinstance(step, TrainTokenizer) and step.sample.takes_unasked(corpus.held_out):
            console.warn(
                f"{step.name} was trained on validation documents of {self.name}. To leave "
                f"them out, name the same local files in docs and in {step.settings.train_on}."
            )

    def _warn_of_idle_keys(self) -> None:
        settings = self._settings
        if settings.seed and not self._shuffled and not settings.blends:
            console.warn("`seed` has no effect without `shuffle`. Set that to file or full.")
        is_parted = any(file.options.text_separator for file in self.corpus.files)
        if settings.text_separator and not is_parted and not settings.blends:
            console.warn("`text_separator` has no effect on `docs`, which has no plain text file.")
        if VALIDATION in settings.decontaminate and self.corpus.checksum.result.val_docs == 0:
            console.warn("`decontaminate` names validation, which is empty. Set num_val_docs.")

    def validation(self) -> dict[str, list[Excerpt]]:
        return {self._settings.corpus: self.corpus.validation()}

    @property
    def items(self) -> Items | None:
        return self.corpus.items

    def curated_sources(self) -> list[CuratedSource]:
        keys = self._settings.curation()
        keys.pop("decontaminate", None)
        files = [*self.corpus.kept, *(self._shuffled.files if self._shuffled else ())]
        return [CuratedSource(self._settings.corpus, keys, files)]

    def _listed_settings(self) -> Json:
        keys = {"format", "shard_size", "text_field", "train_shards", "max_train_tokens"}
        optional = ("text_separator", "include", "max_train_shards")
        keys |= {key for key in optional if getattr(self._settings, key)}
        listed = self._settings.model_dump(mode="json", include=keys)
        listed |= {"num_val_docs": self.corpus.val_docs} | self.added
        return listed | self._settings.curation() | self._settings.shuffling()

    def describe(self, summary: Json, contents: Json) -> Described:
        head, tokenizer = self._describe_corpus(summary), self.tokenizer.result
        path, prefix = self.build.ledger.name(self.folder), self._settings.prefix
        sidecars = self.format.glob(folders.SIDECARS, prefix)
        shared = ("vocab_size", "bos_id", "eos_id", "recommended_bigram_vocab_size")
        entry = {
            "name": self.name,
            "tokenizer_name": tokenizer["name"],
            "tokenizer_kind": tokenizer["kind"],
            "path": path,
            "train_glob": f"{path}/{self.format.glob('train', prefix)}",
            "val_glob": f"{path}/{self.format.glob('val', prefix)}",
            **{key: tokenizer[key] for key in shared},
            **({"val_bytes_glob": f"{path}/{sidecars}"} if self.has_sidecars else {}),
            "stats": {
                f"{unit}_{split}": count
                for unit in ("docs", "files", "tokens")
                for split, count in {"total": sum(summary[unit].values()), **summary[unit]}.items()
            },
            "settings": self._listed_settings(),
            "docs_sha256": head["docs_meta"]["docs_sha256"],
            "tokenizer_sha256": tokenizer["sha256"],
            "dropped_bytes": summary["dropped_bytes"],
            **contents,
        }
        tokens, shards = summary["tokens"], plural(summary["files"]["train"], "shard")
        return Described(
            head | {"tokenizers": [tokenizer], "datasets": [entry]},
            f"{tokens['train']:,} training tokens in {shards}, "
            f"and {tokens['val']:,} for validation",
        )

    def _describe_corpus(self, summary: Json) -> Json:
        settings, corpus = self._settings, self.corpus
        numbers = [*range(summary["files_read"]), *summary.get("also_read", ())]
        self.cache.require(read := [corpus.files[number] for number in numbers])
        scans, described = list(map(self.cache.get, read)), corpus.sidecar
        name = self.files()[0].path.name
        whole, published = len(read) == len(corpus.files), settings.docs is None
        docs = sum(scanned.scan.docs for scanned in scans) if whole else None
        meta = {
            "remote_repo_id": settings.repo_id if published else None,
            "remote_root": settings.remote_root if published else None,
            "num_docs": docs,
            "docs_sha256": combined_sha256([each.scan.sha256 for each in scans]) if whole else None,
            "source_manifest": None if described is None else sidecar.sidecar_name(name),
            **({} if described is None else {"source_sidecar": described}),
            "commit": corpus.commit,
            **describe_files([(scanned.file.path.name, scanned) for scanned in scans]),
        }
        if not whole:
            listed = [(file.listed.name, file.listed.version) for file in corpus.files]
            meta["listing"] = {"files": len(listed), "fingerprint": fingerprint(listed)}
        if corpus.decoder:
            meta["docs_tokenizer_sha256"] = corpus.decoder.reading_identity[0]
        return {
            "version": settings.corpus.removeprefix(settings.prefix) or settings.corpus,
            "num_docs": docs,
            "num_val_docs": corpus.val_docs,
            "shuffle_seed": (described or {}).get("shuffle_seed"),
            "shard_size": settings.shard_size,
            "append_eos": self.delimiters.end is not None,
            "docs_jsonl": name if len(corpus.files) == 1 else None,
            "docs_meta": meta,
        }


def _size(chunk: Chunk) -> int:
    return chunk.span.text_bytes + chunk.span.docs

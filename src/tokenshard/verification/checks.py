"""All the checks on a data folder."""

from dataclasses import asdict
from pathlib import Path

from tokenshard.audit.byte_counts import ByteCounts, PieceTable, SidecarCounts, sidecar_sum
from tokenshard.audit.round_trip import audit
from tokenshard.config.transforms import IDENTITY, TRANSFORMS
from tokenshard.documents import Documents
from tokenshard.errors import InputError
from tokenshard.layout import folders
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import DatasetEntry, ShardSetEntry
from tokenshard.tokenizers import Tokenizer, transforms
from tokenshard.verification import locating, texts
from tokenshard.verification.dropped import check_dropped
from tokenshard.verification.findings import Finding, Findings
from tokenshard.verification.scanning import Run, run_of
from tokenshard.verification.shards import ShardChecks, Tally
from tokenshard.verification.sidecars import check_sidecars
from tokenshard.verification.texts import Originals


def verify(root: Path, docs: str | None = None) -> list[Finding]:
    """Run every check on the data folder, and return the findings.

    This raises only if the manifest cannot be read, or `docs` names nothing.
    """
    listing, about_folder = Listing.read(root), Findings("manifest.json")
    about_documents = Findings("documents")
    documents = _documents(listing, docs, about_documents)
    held, results = 0, []
    for entry in listing.entries:
        findings = Findings(entry.path)
        with findings.catching("manifest"):
            if entry.files is None and not any(map(listing.found, entry.streams)):
                findings.add("files", "skipped", "This dataset has not been downloaded.")
            else:
                held += 1
                own = documents if isinstance(entry, DatasetEntry) and not entry.corpus else None
                check_dropped(listing, entry, findings)
                _check_entry(listing, entry, own, findings)
        results += findings.all
    if not held:
        about_folder.add("files", "damaged", "No dataset or blend that it lists is here.")
    listed = {Path(entry.path) for entry in listing.entries}
    for folder in sorted([*root.glob("datasets/*"), *root.glob("blends/*")]):
        if folder.relative_to(root) not in listed and folders.trainer_files(folder):
            message = f"It does not list {folder}, whose shards cannot be checked."
            about_folder.add("files", "warning", message)
    return [*about_folder.all, *about_documents.all, *results]


def _documents(listing: Listing, location: str | None, findings: Findings) -> Originals | None:
    meta = listing.manifest.docs_meta
    if not listing.manifest.datasets:
        return None
    if meta and meta.docs_tokenizer_sha256:
        findings.add("hashes", "skipped", "They were token shards, not text.")
        return None
    paths = texts.files_at(listing, location) if location else []
    with findings.catching("hashes"):
        if not (paths := paths or [*filter(None, [listing.documents()])]):
            findings.add("hashes", "skipped", "They are not in this folder. Give --docs.")
            return None
        documents = texts.checked_documents(listing, paths)
        matched = "and their SHA-256 matches" if meta and meta.docs_sha256 else "with no hash given"
        findings.add("hashes", "ok", f"{documents.training.docs:,} documents, {matched}.")
        return documents
    return None


def _check_entry(
    listing: Listing, entry: ShardSetEntry, documents: Originals | None, findings: Findings
) -> None:
    tokenizer = None
    unknown = any(
        each.name == entry.tokenizer_name and each.transform not in (None, *TRANSFORMS)
        for each in listing.manifest.tokenizers
    )
    with findings.catching("tokenizer", "warning" if unknown else "damaged"):
        tokenizer = _checked_tokenizer(listing, entry)
        _check_transform(listing, entry, tokenizer, findings)
        findings.add("tokenizer", "ok", f"{entry.tokenizer_name}, {tokenizer.vocab_size:,} ids.")
    shards = ShardChecks(listing, entry, findings)
    if tokenizer and not shards.uncountable and tokenizer.token_bytes()[entry.delimiter]:
        shards.uncountable = "The delimiter also occurs in text."
    shards.run()
    if entry.format.companions:
        # An earlier release's folder, which has no fingerprint, may have come without these files.
        with findings.catching("prefixes", "damaged" if entry.fingerprint else "warning"):
            _check_prefixes(listing, entry, findings)
    validation, sidecars = shards.tallies[0], listing.sidecars(entry)
    held_out = None
    if documents and documents.validation and validation.sound:
        with findings.catching("round trip", "skipped"):
            held_out = locating.validation(entry, validation.paths, documents.validation)
    if sidecars and not (validation.sound and all(map(Path.is_file, sidecars))):
        sidecars = []  # That has been reported.
    if sidecars:
        with findings.catching("sidecars"):
            verdict = check_sidecars(
                sidecars, validation.paths, entry.delimiter, tokenizer, held_out
            )
            findings.add("sidecars", "ok", verdict)
    if tokenizer is None:
        return
    if not isinstance(entry, DatasetEntry):
        findings.add("sample", "skipped", "A blend's sources are not read.")
    elif documents is None or shards.uncountable:
        cause = shards.uncountable if documents else "It needs the documents."
        findings.add("sample", "skipped", cause)
    else:
        with findings.catching("sample", "warning"):  # The library may not be installed.
            _check_sample(entry, shards.tallies, tokenizer, documents, findings)
    if validation.sound and validation.tokens:
        with findings.catching("bytes"):
            _audit(entry, validation, sidecars, tokenizer, held_out, findings)


def _checked_tokenizer(listing: Listing, entry: ShardSetEntry) -> Tokenizer:
    listed = listing.tokenizer(entry)
    for name in dict.fromkeys([listed.model, *listed.files]):
        listing.intact(name, listed.files.get(name))
    tokenizer = listing.load(entry)
    known = all(0 <= token < entry.vocab_size for token in entry.delimiters if token is not None)
    if tokenizer.vocab_size != entry.vocab_size or not known:
        raise InputError(
            f"{listed.model}: it has {tokenizer.vocab_size:,} ids, and the manifest says "
            f"{entry.vocab_size:,}, with the delimiter {entry.delimiter}.\n"
            "Build or download it again."
        )
    return tokenizer


def _check_transform(
    listing: Listing, entry: ShardSetEntry, tokenizer: Tokenizer, findings: Findings
) -> None:
    """Compare the manifest's transform with what the model's files and its spec say."""
    listed = listing.tokenizer(entry)
    model, spec = listing.path(listed.model), listed.source_spec
    asked = spec.get("text_transform") if isinstance(spec, dict) else None
    if not listed.transform and asked not in (None, "", IDENTITY):
        raise InputError(
            f"{entry.path}: its source_spec asks for the transform {asked!r}, but the shards were "
            "made without it.\nBuild it again."
        )
    if (saved := transforms.saved(model)) not in (None, listed.transform):
        raise InputError(
            f"{transforms.companion(model)}: it names {saved}, but the shards were made without "
            "that transform.\nDelete it, or set text_transform and build again."
        )
    if name := transforms.missing(tokenizer):
        message = (
            f"{listed.model} has the markers of {name}, but is used without that transform, so its "
            "ids are not those that it was trained for."
        )
        findings.add("tokenizer", "warning", message)


def _check_prefixes(listing: Listing, entry: ShardSetEntry, findings: Findings) -> None:
    """Warn if a format's companion files name shards other than this entry's.

    These files hold absolute paths, so the manifest has no hash for them.
    """
    own, format_ = {listing.path(name).resolve() for name in entry.files or ()}, entry.format
    for stream in entry.training:
        first, *others = map(listing.path(stream.glob).with_name, format_.companions)
        if not first.is_file():
            raise InputError(f"{first}: it is missing.\nRun the build or the download again.")
        for path in [first, *filter(Path.exists, others)]:  # Earlier releases wrote only the first.
            named = (format_.files(stem)[0] for stem in format_.companion_stems(path))
            if not all(shard.exists() and shard.resolve() in own for shard in named):
                message = f"{path} names shards elsewhere. If the folder has moved, build again."
                findings.add("prefixes", "warning", message)
                break
    findings.passed("prefixes", f"{format_.companions[0]} names these shards.")


def _check_sample(
    entry: ShardSetEntry,
    tallies: list[Tally],
    tokenizer: Tokenizer,
    documents: Originals,
    findings: Findings,
) -> None:
    validation, training = tallies
    held_out = validation.docs if validation.stream.docs is None else validation.stream.docs
    sample, references = dict[int, tuple[Run, Path]](), dict[int, list[int]]()
    encoding = texts.encoding_of(entry, tokenizer)
    for tally, first, corpus in (
        (validation, 0, documents.validation),
        (training, held_out, documents.training),
    ):
        if tally.sound and corpus:
            found = locating.documents_at(entry, tally.paths, tally.sample, corpus, first)
            sample |= {first + number: run for number, run in tally.sample.items()}
            for number, row in found.items():
                references[first + number] = (
                    encoding.encode(row, by_reference=True).ids[1:].tolist()
                )
    may_be_cut = held_out + training.docs - 1 if training.docs else None
    start, end = entry.delimiters
    ending = [] if start is None or end is None else [end]  # A run leaves out only one delimiter.

    def expected(number: int, tokens: int) -> list[int]:
        if number != may_be_cut:
            return references[number] + ending
        if entry.format.whole_documents:
            return references[number][: tokens - len(ending)] + ending if tokens else []
        return (references[number] + ending)[:tokens]

    wrong = [
        number
        for number, (run, _) in sample.items()
        if number not in references or run != run_of(expected(number, run.tokens))
    ]
    if wrong:
        findings.add(
            "sample",
            "damaged",
            f"{len(wrong):,} of {len(sample):,} documents are not as the reference library "
            f"encodes them. The first is document {wrong[0] + 1:,}, which ends in "
            f"{sample[wrong[0]][1].name}.",
            documents=[number + 1 for number in wrong],
        )
    elif sample:
        findings.passed("sample", f"{len(sample):,} documents match the reference library's ids.")


def _audit(
    entry: ShardSetEntry,
    validation: Tally,
    sidecars: list[Path],
    tokenizer: Tokenizer,
    held_out: Documents | None,
    findings: Findings,
) -> None:
    table, text = PieceTable(tokenizer, entry.operations), "validation text"
    if held_out:
        found = audit(tokenizer, held_out.batches())
        counts = found.counts
        if entry.operations and entry.validation_bytes:  # The shards hold more or less than that.
            blocks = texts.token_blocks(entry, validation.paths)
            counts = ByteCounts(entry.validation_bytes.text, table.count(blocks))
        lost = ", ".join(f"{loss.name} ({loss.count:,})" for loss in found.losses[:3])
        findings.add(
            "round trip",
            "ok",
            f"{found.intact_docs:,} of {found.docs:,} validation documents survive "
            f"({found.intact_share:.1%})." + (f" Most often lost: {lost}." if lost else ""),
            docs=found.docs,
            intact_docs=found.intact_docs,
            losses=[asdict(loss) for loss in found.losses],
        )
    elif sidecars and not entry.validation_bytes:
        # Decoded text has lost what the normalizer changed, so it cannot judge the sidecars.
        size = sidecar_sum(sidecars)
        message = f"The sidecars give {size:,} bytes. The true size needs the documents."
        findings.add("bytes", "skipped", message, pieces=size)
        return
    else:
        if entry.validation_bytes:
            text_bytes = entry.validation_bytes.text
        else:
            batches = texts.decoded(entry, validation.paths, tokenizer)
            text, text_bytes = f"decoded {text}", sum(batch.text_bytes for batch in batches)
        blocks = texts.token_blocks(entry, validation.paths)
        counts = ByteCounts(text_bytes, table.count(blocks))
    if sidecars:
        counts = SidecarCounts(counts.text, sidecar_sum(sidecars))
    warning, counted = counts.warning(table.cause, text), "sidecars" if sidecars else "pieces"
    message = warning or (
        f"the {text} has {counts.text:,} bytes; the {counted} give {counts.pieces:,}."
    )
    findings.add("bytes", "warning" if warning else "ok", f"T{message[1:]}", **counts._asdict())

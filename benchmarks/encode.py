"""Time encoding beside the peers, on any JSONL file and tokenizer, and check our ids.

Every run is a fresh process with cold caches, pinned to as many cores as it has threads; loading
the tokenizer is not timed. We go from JSONL to a shard on disk. The peers do less: gigatoken goes
from JSONL to memory, and the others from strings that are already in memory (and in their peak).
"""

import argparse
import gc
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import measure
from encode_cases import CASES, derive, read_texts

BATCH = 1024
"""Documents to a call, for the peers that take strings."""


def tokenshard(model: str, docs: str, threads: int, out: str) -> measure.Row:
    from tokenshard.documents import Documents, Reading
    from tokenshard.shards import encode_file
    from tokenshard.tokenizers import load_tokenizer
    from tokenshard.tokenizers.core._worker import Worker

    tokenizer = load_tokenizer(model)
    Path(out).unlink(missing_ok=True)
    with measure.timed():
        encode_file(tokenizer, Documents.whole([Path(docs)], Reading()), Path(out), threads)
    workers = [thing for thing in gc.get_objects() if isinstance(thing, Worker)]
    units = sum(worker.units for worker in workers)
    return {"misses %": 100 * sum(worker.misses for worker in workers) / units} if units else {}


def gigatoken(model: str, docs: str, threads: int, kind: str) -> None:
    import awkward  # noqa: F401  It would be imported inside the timed call.
    from gigatoken import JsonlFileSource, Tokenizer

    if kind == "sentencepiece":
        tokenizer = Tokenizer.from_sentencepiece(model)
    elif kind == "json":
        tokenizer = Tokenizer.from_json(Path(model).read_bytes())
    else:
        tokenizer = Tokenizer.from_tiktoken(model, pretokenizer=kind)
    with measure.timed():
        tokenizer.encode_files(JsonlFileSource([docs]), parallel=threads > 1)


def sentencepiece(model: str, docs: str, threads: int, limit: int) -> measure.Row:
    from sentencepiece import SentencePieceProcessor, ThreadPool

    processor, pool = SentencePieceProcessor(model_file=model), ThreadPool(threads)
    return time_batches(
        lambda texts: processor.encode_as_numpy(texts, thread_pool=pool), docs, limit
    )


def tiktoken(model: str, docs: str, threads: int, limit: int) -> measure.Row:
    """Runs under our own interpreter, where tiktoken is this vocabulary's reference."""
    from tokenshard.tokenizers import load_tokenizer

    encode = load_tokenizer(model).reference_encode
    encode([""])
    with ThreadPoolExecutor(threads) as pool:  # Faster than its own batch call's task per text.
        return time_batches(
            lambda texts: list(pool.map(encode, [texts[i::threads] for i in range(threads)])),
            docs,
            limit,
        )


def tokenizers(model: str, docs: str, threads: int, limit: int) -> measure.Row:
    import tokenizers

    tokenizers.set_max_threads(threads)
    compiled = tokenizers.Tokenizer.from_file(model).compile()
    return time_batches(
        lambda texts: compiled.encode_batch(texts, add_special_tokens=False), docs, limit
    )


def time_batches(encode: Callable[[list[str]], object], docs: str, limit: float) -> measure.Row:
    texts = list(read_texts(docs, limit))
    with measure.timed():
        for start in range(0, len(texts), BATCH):
            encode(texts[start : start + BATCH])
    return {"MB": sum(len(text.encode()) for text in texts) / 1e6}


class Peer(NamedTuple):
    function: Callable[..., Any]
    python: str | None
    model: Path
    setting: Any
    """The function's last argument."""


def peers_for(model: Path, kind: str, flags: argparse.Namespace) -> Iterator[Peer]:
    from tokenshard import files
    from tokenshard.tokenizers.bytelevel.model_files.known_ranks import KNOWN

    if kind.startswith("sentencepiece"):
        yield Peer(sentencepiece, flags.peers, model, flags.slow_bytes)
        yield Peer(gigatoken, flags.peers, model, "sentencepiece")
        return
    known = [name for name in KNOWN if KNOWN[name].sha256 == files.sha256_file(model)]
    if known:
        yield Peer(tiktoken, None, model, flags.slow_bytes)
    if as_json := flags.tokenizer_json or (model if model.suffix == ".json" else None):
        yield Peer(tokenizers, flags.tokenizers_1 or flags.peers, as_json, float("inf"))
        yield Peer(gigatoken, flags.peers, as_json, "json")
    elif known:
        yield Peer(gigatoken, flags.peers, model, known[0])


def check(tokenizer: Any, docs: Path, shard: Path, limit: int) -> float:
    """Compare the start of the shard with the reference's ids, and give the MB compared."""
    from tokenshard.formats import read_shard

    ids, at, compared = read_shard(shard), 0, 0
    for number, text in enumerate(read_texts(docs, limit), 1):
        expected = [tokenizer.bos_id, *tokenizer.reference_encode([text])[0]]
        if ids[at : at + len(expected)].tolist() != expected:
            sys.exit(f"{docs}: our ids differ from the reference's in document {number}.")
        at, compared = at + len(expected), compared + len(text.encode())
    return compared / 1e6


def compare(case: str, docs: Path, model: Path, flags: argparse.Namespace) -> Iterator[measure.Row]:
    from tokenshard.documents import Documents, Reading
    from tokenshard.tokenizers import load_tokenizer

    tokenizer, shard = load_tokenizer(model), model.with_name("shard.bin")
    size = sum(batch.text_bytes for batch in Documents.whole([docs], Reading()).batches()) / 1e6
    if not size:
        print(f"{flags.docs} has no documents for the case {case!r}.", file=sys.stderr)
        return
    for threads in flags.threads:
        speeds = []
        ours = Peer(tokenshard, None, model, shard)
        for peer in (ours, *peers_for(model, tokenizer.kind, flags)):
            row = {"case": case, "encoder": peer.function.__name__, "threads": threads, "MB": size}
            try:
                result = measure.run(
                    peer.function,
                    *(peer.model, docs, threads, peer.setting),
                    python=peer.python,
                    cores=threads,
                    repeats=flags.repeats,
                )
            except measure.FailedError as error:
                if peer is ours:
                    raise
                yield row | {"failed": str(error)[:100]}
                continue
            row |= {"MB/s": None, "peak MB": result.peak_mb, "our lead": None}
            row |= result.value or {}
            speeds.append(row["MB"] / result.seconds)
            row |= {"MB/s": speeds[-1], "our lead": speeds[0] / speeds[-1]}
            if peer is ours:
                row["MB checked"] = check(tokenizer, docs, shard, flags.check_bytes)
            yield row


def main() -> None:
    from tokenshard.tokenizers import export
    from tokenshard.units import parse_size

    parser = measure.parser(__doc__)
    add = parser.add_argument
    add("docs", type=Path, help="a JSONL file with a `text` field")
    add("--tokenizer", required=True, help="as for `tokenshard encode`")
    add("--tokenizer-json", type=Path, help="a rank file's vocabulary, for peers that need this")
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--cases", nargs="+", choices=["whole", *CASES], default=["whole"])
    add("--case-bytes", type=parse_size, default="100M", help="the most JSONL for a derived case")
    add("--slow-bytes", type=parse_size, default="20M", help="text for sentencepiece and tiktoken")
    add("--check-bytes", type=parse_size, default="10M", help="text checked against the reference")
    flags = parser.parse_args()

    rows: list[measure.Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        model = export(flags.tokenizer, Path(scratch))[0]
        for case in flags.cases:
            docs = flags.docs if case == "whole" else Path(scratch, f"{case}.jsonl")
            if case != "whole":
                derive(case, flags.docs, docs, flags.case_bytes)
            rows += compare(case, docs, model, flags)
    measure.report(rows, flags.json, docs=flags.docs.name, tokenizer=model.name)
    print("\nMB are of text. An encoder with fewer than ours was timed on the leading documents.")


if __name__ == "__main__":
    main()

"""Time each widely used model's tokenizer on one thread, beside gigatoken, and check our ids.

Encoding is as in encode.py. `by table` is our speed when the pattern is denied its hand-written
scanner, as the next model's pattern will be. `load s` runs from opening the file to the first ids.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import encode
import measure


def by_table(model: str, docs: str, out: str) -> None:
    with mock.patch(
        "tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer.recognise", return_value=None
    ):
        encode.tokenshard(model, docs, 1, out)


def start(model: str) -> float:
    """Return the seconds that importing took."""
    started = time.perf_counter()
    from tokenshard import load_tokenizer

    imported = time.perf_counter()
    with measure.timed():
        load_tokenizer(model).encode("The first ids.")
    return imported - started


def for_gigatoken(tokenizer: Any, model: Path, scratch: Path) -> tuple[Path, str]:
    """It takes a tokenizer.json, or bare ranks with its own name for their pattern."""
    from tokenshard.tokenizers.bytelevel.model_files import rank_file
    from tokenshard.tokenizers.bytelevel.pretokenizing import patterns

    vocabulary = tokenizer.vocabulary
    if vocabulary.merges is not None:
        return model, "json"
    names = {patterns.KIMI: "kimi", patterns.TEKKEN: "nemotron", patterns.O200K: "o200k"}
    names |= {patterns.QWEN: "qwen2", patterns.QWEN35: "qwen35"}
    ranks = {token: rank for rank, token in enumerate(rank_file.ranks_of(vocabulary))}
    path = scratch / "ranks.tiktoken"
    path.write_bytes(rank_file.serialize(ranks))
    return path, names.get(vocabulary.splits[0], "cl100k")


def compare(model: Path, size: float, scratch: Path, flags: Any) -> measure.Row:
    from tokenshard.tokenizers import load_tokenizer
    from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import DEEPSEEK_SPLITS, recognise

    def speed(function: Any, *arguments: Any, python: str | None = None) -> float:
        result = measure.run(function, *arguments, python=python, cores=1, repeats=flags.repeats)
        return size / result.seconds

    tokenizer, shard = load_tokenizer(model), scratch / "shard.bin"
    if tokenizer.library_reason:
        sys.exit(f"{model} is not encoded by the kernel: {tokenizer.library_reason}.")
    ours = speed(encode.tokenshard, model, flags.docs, 1, shard)
    if flags.check_bytes:
        encode.check(tokenizer, flags.docs, shard, flags.check_bytes)
    given, kind = for_gigatoken(tokenizer, model, scratch)
    theirs = speed(encode.gigatoken, given, flags.docs, 1, kind, python=flags.peers)
    splits = tokenizer.vocabulary.splits
    has_scanner = tuple(splits) == DEEPSEEK_SPLITS or (
        len(splits) == 1 and recognise(splits[0], tokenizer.vocabulary.dialect)
    )
    loading = measure.run(start, model, cores=1, repeats=max(flags.repeats, 3))
    return {
        "model": model.name,
        "MB/s": ours,
        "over gigatoken": f"{ours / theirs:.1f}x ({theirs:.1f})",
        "by table, MB/s": speed(by_table, model, flags.docs, shard) if has_scanner else None,
        "import s": loading.value,
        "load s": loading.seconds,
        "peak MB, loaded": loading.peak_mb,
    }


def main() -> None:
    from tokenshard.documents import Documents, Reading
    from tokenshard.units import parse_size

    parser = measure.parser(__doc__)
    add = parser.add_argument
    add("docs", type=Path, help="a JSONL file with a `text` field")
    add("models", type=Path, nargs="+", help="model files, or a folder of them")
    add("--check-bytes", type=parse_size, default="2M", help="text checked against the reference")
    flags = parser.parse_args()

    models = [file for each in flags.models for file in sorted(each.glob("*")) or [each]]
    batches = Documents.whole([flags.docs], Reading()).batches()
    size = sum(batch.text_bytes for batch in batches) / 1e6
    with tempfile.TemporaryDirectory() as scratch:
        rows = [compare(model, size, Path(scratch), flags) for model in models]
    measure.report(rows, flags.json, docs=flags.docs.name)


if __name__ == "__main__":
    main()

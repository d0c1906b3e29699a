"""Time CaseOps encoding on one thread, beside a plain model and beside Python with sentencepiece.

We go from JSONL to a shard on disk. The peer starts from strings that are already in memory: it
transforms them with our plain twin, a regular expression, and hands them to sentencepiece.
"""

import tempfile
from pathlib import Path

import encode
import measure


def python_and_sentencepiece(model: str, docs: str, limit: int) -> measure.Row:
    from sentencepiece import SentencePieceProcessor

    from tokenshard.tokenizers.transforms.caseops import TRANSFORM

    processor = SentencePieceProcessor(model_file=model, num_threads=1)
    return encode.time_batches(
        lambda texts: processor.encode_as_numpy(list(map(TRANSFORM.reference_apply, texts))),
        docs,
        limit,
    )


def main() -> None:
    from tokenshard.documents import Documents
    from tokenshard.tokenizers import Options, export, load_tokenizer
    from tokenshard.units import parse_size

    parser = measure.parser(__doc__)
    add = parser.add_argument
    add("docs", type=Path, help="a JSONL file with a `text` field")
    add("--tokenizer", required=True, help="a SentencePiece model that was trained with CaseOps")
    add("--plain", required=True, help="a model of the same size that was trained without")
    add("--slow-bytes", type=parse_size, default="10M", help="text for the peer, and to check")
    flags = parser.parse_args()

    size = sum(batch.text_bytes for batch in Documents.whole([flags.docs]).batches()) / 1e6
    rows: list[measure.Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        model = export(flags.tokenizer, Path(scratch), Options(text_transform="caseops"))[0]
        shard, docs = Path(scratch, "shard.bin"), flags.docs
        cases = {
            "tokenshard, CaseOps": (encode.tokenshard, model, docs, 1, shard),
            "tokenshard, plain": (
                encode.tokenshard,
                flags.plain,
                docs,
                1,
                shard.with_stem("plain"),
            ),
            "Python and sentencepiece": (python_and_sentencepiece, model, docs, flags.slow_bytes),
        }
        for name, call in cases.items():
            result = measure.run(*call, cores=1, repeats=flags.repeats)
            megabytes = result.value.get("MB", size)
            row = {"encoder": name, "MB": megabytes, "MB/s": megabytes / result.seconds}
            lead = (rows[0] if rows else row)["MB/s"] / row["MB/s"]
            rows.append(
                row | {"peak MB": result.peak_mb, "CaseOps is this many times as fast": lead}
            )
        encode.check(load_tokenizer(model), docs, shard, flags.slow_bytes)
    measure.report(rows, flags.json, docs=docs.name, tokenizer=model.name)


if __name__ == "__main__":
    main()

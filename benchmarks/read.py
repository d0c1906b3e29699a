"""Reading each format, alone and with encoding, beside Python's and pyarrow's JSON readers."""

import json
import tempfile
from itertools import islice
from pathlib import Path

import measure

SEPARATOR = "<|endoftext|>"


def convert(source: str, folder: str, megabytes: int) -> list[object]:
    """Write the leading documents in every format. Returns their bytes of text, and the files."""
    import gzip

    import pyarrow as pa
    import pyarrow.parquet as pq
    import zstandard
    from pyarrow import csv

    from tokenshard.documents.locations import open_documents

    batches = islice(open_documents(source).batches(), megabytes)  # Each is about 1 MB.
    texts = [text for batch in batches for text in batch.texts()]
    plain = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    contents = {
        "plain.jsonl": plain.encode(),
        "escaped.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in texts).encode(),
        "plain.jsonl.gz": gzip.compress(plain.encode(), 3),
        "plain.jsonl.zst": zstandard.compress(plain.encode()),
        "separated.txt": SEPARATOR.join(texts).encode(),
    }
    for name, content in contents.items():
        Path(folder, name).write_bytes(content)
    layouts = {
        "snappy-1000-rows.parquet": {"compression": "snappy", "row_group_size": 1000},
        "snappy-one-group.parquet": {"compression": "snappy"},
        "zstd-1000-rows.parquet": {"compression": "zstd", "row_group_size": 1000},
    }
    for name, options in layouts.items():
        pq.write_table(pa.table({"text": texts}), Path(folder, name), **options)
    table = pa.table({"text": texts})
    csv.write_csv(table, Path(folder, "quoted.csv"))
    with pa.ipc.new_stream(str(Path(folder, "1000-rows.arrow")), table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)
    names = [*contents, *layouts, "quoted.csv", "1000-rows.arrow"]
    return [sum(len(text.encode()) for text in texts), names]


def read(path: str, model: str | None, threads: int) -> None:
    from tokenshard.documents import Reading
    from tokenshard.documents.locations import open_documents
    from tokenshard.tokenizers import load_tokenizer

    documents = open_documents(path, Reading(text_separator=SEPARATOR))
    next(documents.batches())  # Loads the format's library: start-up is not measured.
    work = load_tokenizer(model).encode_batch if model else len
    with measure.timed():
        for _ in documents.map(work, threads):
            pass


def read_with_json(path: str) -> None:
    with Path(path).open("rb") as lines:
        for line in lines:
            json.loads(line)["text"]


def read_with_pyarrow(path: str) -> None:
    from pyarrow import json as arrow_json

    options = arrow_json.ReadOptions(use_threads=False, block_size=2**24)
    with measure.timed():
        for _ in arrow_json.open_json(path, options):
            pass


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("docs", help="a JSONL file")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--megabytes", type=int, default=200, help="of text, at most")
    parser.add_argument("--threads", type=int, default=1)
    flags = parser.parse_args()
    options = {"cores": flags.threads, "repeats": flags.repeats}

    rows: list[measure.Row] = []
    with tempfile.TemporaryDirectory() as folder:
        text_bytes, names = measure.run(convert, flags.docs, folder, flags.megabytes).value
        for name in names:
            alone, encoded = (
                measure.run(read, Path(folder, name), model, flags.threads, **options)
                for model in (None, flags.tokenizer)
            )
            rows.append(
                {
                    "input": name,
                    "read MB/s": text_bytes / 1e6 / alone.seconds,
                    "encode MB/s": text_bytes / 1e6 / encoded.seconds,
                    "peak MB": encoded.peak_mb,
                }
            )
            rows[-1]["x JSONL"] = rows[-1]["encode MB/s"] / rows[0]["encode MB/s"]
        for peer, function in {"json": read_with_json, "pyarrow": read_with_pyarrow}.items():
            seconds = measure.run(function, Path(folder, names[0]), **options).seconds
            rows.append(
                {"input": f"{names[0]}, by {peer}", "read MB/s": text_bytes / 1e6 / seconds}
            )
    measure.report(rows, flags.json, text_bytes=text_bytes, threads=flags.threads)


if __name__ == "__main__":
    main()

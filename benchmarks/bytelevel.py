"""Time superword tokenizers against a plain byte-level one, and all of them on long runs.

Encoding is from JSONL to a shard, on one thread, as in encode.py. Growth is the time for a run of
10 MB of one character over that for 1 MB, at the character where it is worst: 10 is linear.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import encode
import measure

CHARACTERS = "a -\n1中"


def long_runs(model: str) -> measure.Row:
    from tokenshard.documents.batch import Batch
    from tokenshard.tokenizers import load_tokenizer

    tokenizer = load_tokenizer(model)

    def seconds(character: str, size: int) -> float:
        batch = Batch.from_texts([character * (size // len(character.encode()))])
        started = time.perf_counter()
        tokenizer.encode_batch(batch)
        return time.perf_counter() - started

    seconds("x", 10**5)
    times = [(seconds(character, 10**6), seconds(character, 10**7)) for character in CHARACTERS]
    return {
        "slowest 10 MB run, s": max(long for _, long in times),
        "growth": max(long / short for short, long in times),
    }


def train(kind: str, docs: Path, out: Path) -> Path:
    command = [sys.executable, "-m", "tokenshard", "train", "--kind", kind, "--vocab-size", "32768"]
    subprocess.run([*command, docs, out], check=True)
    return out


def main() -> None:
    from tokenshard.documents import Documents, Reading
    from tokenshard.tokenizers import export

    parser = measure.parser(__doc__)
    add = parser.add_argument
    add("docs", type=Path, help="a JSONL file with a `text` field")
    add("--tokenizer", default="gpt2", help="the plain one, as for `tokenshard encode`")
    add(
        "--others", nargs="+", type=Path, help="default: SuperBPE and BoundlessBPE, trained on docs"
    )
    flags = parser.parse_args()

    batches = Documents.whole([flags.docs], Reading()).batches()
    size = sum(batch.text_bytes for batch in batches) / 1e6
    rows: list[measure.Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        others = flags.others or [
            train("superbpe", flags.docs, Path(scratch, "superbpe32768.json")),
            train("boundless", flags.docs, Path(scratch, "boundless32768.model")),
        ]
        for model in (export(flags.tokenizer, Path(scratch))[0], *others):
            arguments = model, flags.docs, 1, Path(scratch, "shard.bin")
            result = measure.run(encode.tokenshard, *arguments, cores=1, repeats=flags.repeats)
            speed = size / result.seconds
            row = {"tokenizer": model.name, "MB/s": speed, "peak MB": result.peak_mb}
            row["of the plain one"] = speed / rows[0]["MB/s"] if rows else 1.0
            rows.append(row | measure.run(long_runs, model, cores=1).value)
    measure.report(rows, flags.json, docs=flags.docs.name)


if __name__ == "__main__":
    main()

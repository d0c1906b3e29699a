"""Time `encode_batch` on one thread beside fastokens and gigatoken, and check that the ids agree.

Each run is a fresh process with cold caches. It goes from a list of strings to ids in memory, by
the encoder's fastest call. The encoders take turns, and the time is CPU time, without loading.
"""

import hashlib
import pickle
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import measure
from encode_cases import read_texts


def tokenshard(model: str, sample: str) -> measure.Row:
    import numpy as np

    from tokenshard import load_tokenizer

    tokenizer = load_tokenizer(model)
    return timed(lambda texts: tokenizer.encode_batch(texts, threads=1), np.concatenate, sample)


def fastokens(model: str, sample: str) -> measure.Row:
    import numpy as np
    from fastokens import Tokenizer

    tokenizer = Tokenizer.from_file(model)
    return timed(tokenizer.encode_batch_flat, lambda flat: np.frombuffer(flat[0], "<u4"), sample)


def gigatoken(model: str, sample: str) -> measure.Row:
    import awkward
    from gigatoken import Tokenizer

    tokenizer = Tokenizer.from_json(Path(model).read_bytes())
    return timed(
        lambda texts: tokenizer.encode_batch(texts, parallel=False),
        lambda ids: awkward.flatten(ids).to_numpy(),
        sample,
    )


def timed(
    encode: Callable[[list[str]], Any], flatten: Callable[[Any], Any], sample: str
) -> measure.Row:
    texts = pickle.loads(Path(sample).read_bytes())
    encode(["Whatever is put off until the first call is part of loading."])
    started = time.process_time()
    ids = encode(texts)
    seconds = time.process_time() - started
    return {"seconds": seconds, "ids": hashlib.sha256(flatten(ids).astype("<u4")).hexdigest()}


def draw(docs: Path, text_bytes: int, sample: Path) -> float:
    """Save documents from all over the file, and return their size in MB."""
    texts = list(read_texts(docs, float("inf")))
    random.Random(0).shuffle(texts)
    chosen, size = [], 0
    while texts and size < text_bytes:
        chosen.append(texts.pop())
        size += len(chosen[-1].encode())
    sample.write_bytes(pickle.dumps(chosen))
    return size / 1e6


def compare(model: Path, sample: Path, size: float, flags: Any) -> measure.Row:
    pythons = {tokenshard: None, fastokens: flags.peers, gigatoken: flags.peers}
    speeds = {encoder.__name__: 0.0 for encoder in pythons}
    hashes = {}
    for _ in range(flags.repeats):
        for encoder, python in pythons.items():
            name = encoder.__name__
            result = measure.run(encoder, model, sample, python=python, cores=1).value
            speeds[name], hashes[name] = max(speeds[name], size / result["seconds"]), result["ids"]
    ours, *theirs = speeds.values()
    differing = [name for name in hashes if hashes[name] != hashes["tokenshard"]]
    return {
        **{f"{name} MB/s": speed for name, speed in speeds.items()},
        "our lead": ours / max(theirs),
        "ids": f"differ from {' and '.join(differing)}" if differing else "same",
    }


def main() -> None:
    from tokenshard.units import parse_size

    parser = measure.parser(__doc__)
    add = parser.add_argument
    add("--docs", type=Path, nargs="+", required=True, help="JSONL files with a `text` field")
    add("--models", type=Path, nargs="+", required=True, help="tokenizer.json files")
    add("--bytes", type=parse_size, default="40M", help="text drawn from each file")
    flags = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        sample = Path(scratch, "sample")
        for docs in flags.docs:
            size = draw(docs, flags.bytes, sample)
            for model in flags.models:
                row = {"text": docs.stem, "model": model.stem}
                rows.append(row | compare(model, sample, size, flags))
    measure.report(rows, flags.json)
    if any(row["ids"] != "same" for row in rows):
        sys.exit("The encoders' ids differ.")


if __name__ == "__main__":
    main()

"""Curation on one thread: signatures beside the peers', decontamination, and matching.

With --builds it compares whole builds that curate with one that does not.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from itertools import count, islice
from pathlib import Path

import measure

ITEMS, ITEM_WORDS = 100_000, 50


def leading_texts(path: str, text_bytes: int) -> list[str]:
    texts, size = [], 0
    with Path(path).open("rb") as lines:
        while size < text_bytes and (line := lines.readline()):
            texts.append(json.loads(line)["text"])
            size += len(texts[-1].encode())
    return texts


def size_of(texts: list[str]) -> int:
    return sum(len(text.encode()) for text in texts)


def sign(path: str, text_bytes: int) -> int:
    from tokenshard.curation import signatures
    from tokenshard.documents.locations import open_documents

    batches = list(islice(open_documents(path).batches(), text_bytes // 2**20 + 1))
    with measure.timed():
        for batch in batches:
            signatures.digests(batch)
            signatures.bands(batch)
    return sum(batch.text_bytes for batch in batches)


def sign_with_dupekit(path: str, text_bytes: int) -> int:
    """Its shingles are of 5 characters, since it offers none of words."""
    import pyarrow as pa
    from dupekit import Transformation, transform

    texts = leading_texts(path, text_bytes)
    batch = pa.record_batch({"text": texts})
    steps = [
        Transformation.CleanText("text", "clean"),
        Transformation.MinHash("clean", "signature", 14 * 8, 5, 0),
        Transformation.MinHashLSH("signature", "bands", 14),
    ]
    with measure.timed():
        transform(batch, steps)
    return size_of(texts)


def sign_with_datatrove(path: str, text_bytes: int) -> int:
    from datatrove.pipeline.dedup import MinhashDedupSignature

    texts = leading_texts(path, text_bytes)
    with tempfile.TemporaryDirectory() as folder:
        step = MinhashDedupSignature(folder)
        step.get_shingles("This loads its tokenizer, which is not measured.")
        with measure.timed():
            for shingles in map(step.get_shingles, texts):
                if shingles.size:
                    step.get_signature(shingles)
    return size_of(texts)


def decontaminate(path: str, text_bytes: int, other: str) -> int:
    from tokenshard.curation.contamination import ItemIndex
    from tokenshard.documents import Batch
    from tokenshard.documents.locations import open_documents

    words = (word for text in open_documents(other).texts() for word in text.split())
    items = Batch.from_texts(" ".join(islice(words, ITEM_WORDS)) for _ in range(ITEMS))
    index, _ = ItemIndex.build(lambda: [items])
    batches = list(islice(open_documents(path).batches(), text_bytes // 2**20 + 1))
    with measure.timed():  # A match ends the search, so only what has none is counted.
        clean = [
            (index.find(batch) < 0) @ (batch.offsets[1:] - batch.offsets[:-1]) for batch in batches
        ]
    return int(sum(clean))


def match(docs: int) -> int:
    """The keys are made up as they are asked for, and one document in ten is a copy."""
    import numpy as np

    from tokenshard.curation.matching import find_copies

    def keys(band):
        for start in range(0, docs, 10_000):
            generator = np.random.default_rng([start, 99 if band is None else band])
            piece = generator.integers(0, 2**64, (2 if band is None else 1, 10_000), np.uint64)
            piece[:, ::10] = piece[:, 1::10]
            yield piece

    with tempfile.TemporaryDirectory() as scratch, measure.timed():
        copies = find_copies(keys, docs, True, 10**9, Path(scratch))
    return len(copies.among(0, docs)[0])


def write_scored(source: str, size: int, out: Path) -> None:
    """Repeat the documents, numbered to differ, and scored 1 to 5. Each tenth is a copy."""
    texts = [json.dumps(text, ensure_ascii=False)[1:] for text in leading_texts(source, size)]
    with out.open("w", encoding="utf-8") as file:
        for number in count():
            original = number - (number % 10 == 9)
            text = f'"{original} {texts[original % len(texts)]}'
            size -= file.write(f'{{"text": {text}, "int_score": {number % 5 + 1}}}\n')
            if size <= 0:
                return


def builds(docs: str, model: Path, size: int, repeats: int) -> list[measure.Row]:
    """The CPU time of every process of a whole build, Snakemake's included."""
    cases = ["dedup=none", "dedup=exact", "where=int_score >= 2"]
    seconds = dict.fromkeys(cases, float("inf"))
    run = [sys.executable, "-m", "tokenshard", "run", "--cores=2", "--config", "docs=docs.jsonl"]
    run += ["variants=given", f"tokenizers={{given: {{model: '{model}'}}}}"]
    with tempfile.TemporaryDirectory() as work:
        write_scored(docs, size, Path(work, "docs.jsonl"))
        for case in cases * repeats:
            before = os.times()
            subprocess.run([*run, case], cwd=work, check=True, capture_output=True)
            seconds[case] = min(seconds[case], sum(os.times()[2:4]) - sum(before[2:4]))
            shutil.rmtree(Path(work, "data"))
    return [
        {
            "build": case.replace("=", ": ", 1),
            "GB": size / 1e9,
            "CPU s": used,
            "x plain": used / seconds[cases[0]],
        }
        for case, used in seconds.items()
    ]


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("docs", help="a JSONL file")
    work = parser.add_mutually_exclusive_group(required=True)
    work.add_argument("--items", help="a JSONL file of other text, to cut benchmark items from")
    work.add_argument("--builds", type=Path, metavar="MODEL", help="time whole builds instead")
    parser.add_argument("--megabytes", type=int, default=200, help="of text, at most")
    flags = parser.parse_args()
    size = flags.megabytes * 10**6
    if flags.builds:
        measure.report(builds(flags.docs, flags.builds.resolve(), size, flags.repeats), flags.json)
        return

    def speed(function, *arguments, python=None) -> float:
        result = measure.run(function, *arguments, python=python, cores=1, repeats=flags.repeats)
        return result.value / 1e6 / result.seconds

    ours = speed(sign, flags.docs, size)
    rows: list[measure.Row] = [{"work": "signatures, 14 x 8", "MB/s": ours}]
    for peer, function, share in [
        ("marin-dupekit", sign_with_dupekit, 10),
        ("datatrove", sign_with_datatrove, 100),
    ]:
        theirs = speed(function, flags.docs, size // share, python=flags.peers)
        rows.append({"work": f"the same, by {peer}", "MB/s": theirs, "our lead": ours / theirs})
    looking = speed(decontaminate, flags.docs, size, flags.items)
    rows.append({"work": f"decontamination, {ITEMS:,} items", "MB/s": looking})
    for docs in (2 * 10**6, 20 * 10**6):
        result = measure.run(match, docs, cores=1, repeats=flags.repeats)
        assert result.value == docs // 10
        work = f"matching {docs // 10**6}M documents"
        rows.append({"work": work, "seconds": result.seconds, "peak MB": result.peak_mb})
    measure.report(rows, flags.json)


if __name__ == "__main__":
    main()

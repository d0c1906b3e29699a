"""What `shuffle` costs.

build     the whole workflow with each order, on the given file repeated to a size
trillion  the layout of 25,000 files and a trillion tokens, on made-up scans and indexes
"""

import shutil
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import measure
import scale
from workflow import TOKENSHARD, folder_bytes, repeat_to, watch

from tokenshard.engine import storage
from tokenshard.layout.sorted_runs import RunPlan, SortedRuns
from tokenshard.units import parse_size


def build(flags: Namespace) -> Iterator[measure.Row]:
    repeat_to(flags.docs, flags.size, Path("docs.jsonl"))
    config = [
        "docs=docs.jsonl",
        "variants=given",
        f"tokenizers={{given: {{model: '{flags.model}'}}}}",
    ]
    runs: dict[str, list[tuple[float, float, float]]] = {"none": [], "full": []}
    for _ in range(flags.repeats):
        for shuffle, found in runs.items():
            command = [*TOKENSHARD, "run", "--cores=2", "--config", *config, f"shuffle={shuffle}"]
            seconds, megabytes, disk = watch(command, Path())
            found.append((seconds, megabytes, max(disk / folder_bytes(Path("data/datasets")), 1)))
            shutil.rmtree("data")
    for shuffle, found in runs.items():
        seconds, megabytes, disk = zip(*found, strict=True)
        yield {
            "shuffle": shuffle,
            "GB": flags.size / 1e9,
            "seconds": min(seconds),
            "ratio": min(seconds) / min(runs["none"])[0],
            "peak MB": max(megabytes),
            "peak disk / output": max(disk),
        }


def lay_out(shuffle: str, files: int, span_docs: int) -> measure.Row:
    scale.SPAN_DOCS = span_docs
    with scale.made_up_corpus(files) as config, patch.object(SortedRuns, "has", lambda *_: True):
        started = time.process_time()
        with measure.timed():
            scale.lay_out(**config, shuffle=shuffle)
        seconds = time.process_time() - started
        private = Path(config["data_dir"], ".build")
    shards, runs = list(private.glob("plans/*/*/*_train_*")), list(private.rglob("*.plan"))
    inputs = (storage.load(path, RunPlan).inputs for path in runs)
    row = {
        "shards": len(shards),
        "sorted runs": len(runs),
        "most inputs of a run": max((sum(map(len, each)) for each in inputs), default=0),
        "largest plan, kB": max(path.stat().st_size for path in [*shards, *runs]) / 1e3,
        "layout CPU s": seconds,
    }
    shutil.rmtree(config["data_dir"])
    return row


def trillion(flags: Namespace) -> Iterator[measure.Row]:
    for shuffle in flags.shuffle:
        result = measure.run(lay_out, shuffle, flags.files, flags.span_docs)
        size = {"files": flags.files, "documents": flags.files * scale.SPANS * flags.span_docs}
        yield {"shuffle": shuffle, **size, **result.value, "layout MB": result.peak_mb}


CASES = {"build": build, "trillion": trillion}


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("case", choices=CASES)
    for name in ("--docs", "--model"):
        parser.add_argument(name, type=lambda text: Path(text).resolve(), help="for `build`")
    parser.add_argument("--size", type=parse_size, default=4 * 10**9)
    parser.add_argument("--files", type=int, default=25_000)
    parser.add_argument("--span-docs", type=int, default=360, help="in each 16 MiB of text")
    parser.add_argument("--shuffle", nargs="+", default=["file", "full"])
    flags = parser.parse_args()
    scale.report_case(CASES[flags.case], flags)


if __name__ == "__main__":
    main()

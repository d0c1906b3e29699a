"""Time a dry run of a plan with the shape of the published corpus: 48 GB in 195 shards.

Snakemake's work depends on the numbers of spans, ranges and shards, and not on their bytes. So
the documents are tiny, and the sizes are scaled down to give the same numbers.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import measure
from tokenshard.pipeline import corpus
from tokenshard.pipeline.finishing import Finish
from tokenshard.pipeline.sharding import Count
from tokenshard.pipeline.steps import Build, Pending, Step

from tokenshard.config.settings import Settings
from tokenshard.files import write_json

SHARDS, RANGES, SPANS_IN_RANGE = 195, 90, 32  # 48 GB, in ranges of 512 MiB and spans of 16 MiB.
TEXT = "x" * 1000
VARIANT = "byte260"


def complete(find_steps: Callable[[], Iterable[Step]]) -> None:
    """Run steps in this process, to reach a state from which to measure."""
    while True:
        try:
            steps = list(find_steps())
            break
        except Pending as pending:
            complete(lambda step=pending.step: [step])
    for step in steps:
        if not step.record.exists():
            complete(step.needs)
            write_json(step.record, {"result": step.run(1)})


def dry_run(config: Path, repeats: int) -> dict[str, object]:
    command = [sys.executable, "-m", "tokenshard", "run", "--dry-run", f"--configfile={config}"]
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        times.append(time.perf_counter() - started)
    jobs = re.search(r"^total\s+(\d+)", done.stdout + done.stderr, re.MULTILINE)
    return {"jobs": int(jobs[1]) if jobs else 0, "seconds": min(times)}


def main() -> None:
    flags = measure.parser(__doc__).parse_args()
    line, docs = json.dumps({"text": TEXT}) + "\n", RANGES * SPANS_IN_RANGE
    corpus._SPAN_BYTES = len(line)
    rows, start = [], Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("docs.jsonl").write_text(line * (docs + 1))
        config = {
            "docs": "docs.jsonl",
            "variants": [VARIANT],
            "num_val_docs": 1,
            "range_size": len(TEXT) * SPANS_IN_RANGE,
            "shard_size": -(-docs * (len(TEXT) + 1) // SHARDS),
        }
        write_json(Path("config.json"), config)
        build = Build(Settings.model_validate(config))
        count = build.get(Count, VARIANT)
        for state, steps in {
            "documents checked, tokenizer ready": count.dataset.sources(),
            "tokens counted": [count],
            "all built": [build.get(Finish, VARIANT)],
        }.items():
            complete(steps.copy)
            rows.append({"state": state} | dry_run(Path("config.json"), flags.repeats))
        spans = len(count.dataset.corpus.surveys[0].spans)
        print(f"{spans:,} spans, {len(count.shard_recipes)} shards", file=sys.stderr)
        os.chdir(start)
    measure.report(rows, flags.json)


if __name__ == "__main__":
    main()

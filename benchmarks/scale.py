"""The workflow's own overhead, at the sizes that users bring.

trillion  25,000 files, 275,000 chunks and 10,000 shards, on made-up scans and indexes
shards    the CPU time that one more tiny shard costs, Snakemake's included
archive   the peak memory of any job, for one .gz of tiny documents
hub       the README's command against a Hub on loopback, with the time split by stage
"""

import gzip
import hashlib
import json
import mmap
import os
import resource
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import measure
import numpy as np
from workflow import TOKENSHARD, repeat_to, watch

from tokenshard.documents import Scan, Span
from tokenshard.engine import storage
from tokenshard.layout.spool import Spool
from tokenshard.layout.token_files import Index
from tokenshard.sources.chunks import FACTS, Chunk, Summary
from tokenshard.sources.files import ScannedFile, SourceFile
from tokenshard.sources.sort_keys import sort_keys
from tokenshard.steps.shards import Layout
from tokenshard.units import parse_size

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import hub
from support.steps import complete

DATASET = "datasets/fineweb10B_byte260"
SPANS, SPAN_BYTES, SPAN_DOCS, SPAN_TOKENS = 11, 16 * 2**20, 3600, 3_636_364
START_ONLY = """
import sys
from tokenshard.engine import job
from tokenshard.layout.sequential import SequentialShard
SequentialShard.run = lambda *_: None
job.main(sys.argv[1:])
"""
BARE_WORKFLOW = """
rule all:
    input: expand("out/{{number}}.bin", number=range({jobs}))
rule shard:
    output: "out/{{number}}.bin"
    shell: "touch {{output}}"
"""


def run(*config: str) -> list[str]:
    return [*TOKENSHARD, "run", "--cores=2", "--config", "variants=byte260", *config]


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def made_up_scan(file: SourceFile) -> ScannedFile:
    starts = range(0, SPANS * SPAN_BYTES, SPAN_BYTES)
    spans = [Span(at, at + SPAN_BYTES, 1, at, SPAN_DOCS, SPAN_BYTES) for at in starts]
    scan = Scan(sha256=4 * file.key, size=SPANS * SPAN_BYTES, spans=spans, has_text=True)
    content = ScannedFile(file, scan, True, []).content
    summaries = [Summary(0, least_hash(content, span * SPAN_DOCS)) for span in range(SPANS)]
    return ScannedFile(file, scan, seekable=True, summaries=summaries)


def least_hash(content: str, first: int) -> int:
    """Draw the lowest of a span's hashes, without drawing the others."""
    chance = int.from_bytes(hashlib.md5(f"{content}{first}".encode()).digest()) / 2**128
    return int(2**64 * (1 - chance ** (1 / SPAN_DOCS)))


def made_up_facts(chunk: Chunk) -> np.ndarray:
    facts, least = np.zeros(SPAN_DOCS, FACTS), chunk.summary.least_hash
    hashes = sort_keys(int(chunk.file.content, 16), chunk.first, chunk.first + SPAN_DOCS)
    facts["hash"] = least + hashes % (2**64 - least)
    facts["hash"][hashes[0] % SPAN_DOCS] = least
    facts["size"] = SPAN_BYTES // SPAN_DOCS
    return facts


@cache
def made_up_index(docs: int) -> Index:
    return Index(0, np.zeros(7, np.int64), np.arange(docs + 1) * (SPAN_TOKENS // SPAN_DOCS))


@contextmanager
def made_up_corpus(files: int) -> Iterator[dict[str, Any]]:
    """Yield the config of so many files, each of which seems scanned and encoded."""
    folder = Path(f"in{files}")
    folder.mkdir(exist_ok=True)
    for number in range(files):
        (folder / f"{number:05d}.jsonl").write_text(json.dumps({"text": str(number)}))
    with (
        patch.object(SourceFile, "scanned", made_up_scan),
        patch.object(Chunk, "span_facts", made_up_facts),
        patch.object(Spool, "has", lambda *_: True),
        patch.object(Spool, "index", lambda _, chunk: made_up_index(chunk.docs)),
        patch("tokenshard.steps.planning.expected_chunks", lambda *_: ()),
    ):
        yield {"docs": str(folder), "data_dir": f"data{files}"}


def lay_out(**config: Any) -> None:
    complete(lambda build: [build.get(Layout, *DATASET.split("/"))], **config)


def trillion(flags: Namespace) -> Iterator[measure.Row]:
    for files in (3, 25_000):
        with made_up_corpus(files) as config:
            started = time.perf_counter()
            lay_out(**config)
            planning = time.perf_counter() - started
        plans = sorted(Path(config["data_dir"], ".build/plans", DATASET).glob("*_train_*"))
        start = [sys.executable, "-c", START_ONLY, str(plans[0]), "log", "1"]
        dry_run = [*run(*(f"{k}={v}" for k, v in config.items())), "--dry-run"]
        seconds, megabytes, _ = watch(dry_run, Path())
        Path("bare.smk").write_text(BARE_WORKFLOW.format(jobs=len(plans)))
        bare, *_ = watch([sys.executable, "-m", "snakemake", "-s", "bare.smk", "-n"], Path())
        yield {
            "files": files,
            "shards": len(plans),
            "checksum and layout s": planning,
            "a job's start, CPU s": min(cpu_seconds(start) for _ in range(5)),
            "dry run s": seconds,
            "peak MB": megabytes,  # A child inherits our peak, so this covers the layout too.
            "as many bare jobs, s": bare,
        }


def shards(flags: Namespace) -> Iterator[measure.Row]:
    Path("docs.jsonl").write_text((json.dumps({"text": "x" * 99}) + "\n") * 20_000)

    def cost(count: int) -> float:
        with tempfile.TemporaryDirectory(dir=".") as data:
            config = "docs=docs.jsonl", "num_val_docs=0", f"shard_size={2_000_000 // count}"
            return cpu_seconds(run(*config, f"data_dir={data}"))

    for count in flags.shards:
        yield {"shards": count, "CPU s a shard": (cost(count) - cost(1)) / (count - 1)}


def archive(flags: Namespace) -> Iterator[measure.Row]:
    million = gzip.compress(b"".join(b'{"text":"%d"}\n' % n for n in range(10**6)), 1)
    for millions in (5, 50):
        Path(f"{millions}.jsonl.gz").write_bytes(million * millions)
        config = f"docs={millions}.jsonl.gz", f"data_dir=data{millions}"
        seconds, megabytes, _ = watch(run(*config), Path())
        yield {"million documents": millions, "seconds": seconds, "peak MB": megabytes}


def from_hub(flags: Namespace) -> Iterator[measure.Row]:
    repeat_to(flags.docs, flags.size, Path("published.jsonl"))
    with Path("published.jsonl").open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    digest, hash_anew = hub.sha256(content), hub.sha256
    sidecar = json.dumps({"docs_sha256": digest, "docs_val": 50_000})
    files = {"jsonl": content, "source_manifest.json": sidecar}
    with (
        patch.object(hub, "sha256", lambda data: digest if data is content else hash_anew(data)),
        hub.serving(Path("hf_home").absolute()) as server,
    ):
        named = {f"datasets/docs_selected.{suffix}": each for suffix, each in files.items()}
        server.commit("willdepueoai/parameter-golf", named)
        command = [sys.executable, "-m", "tokenshard", "run", "--cores=16"]
        seconds, _, disk = watch([*command, "data/datasets/fineweb10B_sp1024"], Path())
    stages = defaultdict(list)
    for path in sorted(Path("data/.build/steps").glob("*/**/*.json"), key=os.path.getmtime):
        if path.is_file():
            usage = storage.load(path, storage.Json)["usage"]
            stages[path.parts[3]].append((path.stat().st_mtime, usage["seconds"], usage["memory"]))
    for rule, jobs in stages.items():
        span = jobs[-1][0] - min(end - took for end, took, _ in jobs)
        peak = max(memory for *_, memory in jobs) / 1e6
        yield {"stage": rule, "jobs": len(jobs), "seconds": span, "peak MB": peak}
    output = sum(path.stat().st_size for path in Path("data/datasets").glob("*/*.bin"))
    ratio = (disk - len(content)) / output
    yield {"stage": "all", "seconds": seconds, "peak disk / output": ratio}


CASES = {"trillion": trillion, "shards": shards, "archive": archive, "hub": from_hub}


def report_case(case: Callable[[Namespace], Iterator[measure.Row]], flags: Namespace) -> None:
    """Run `case` in a temporary working directory, and report its rows."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = list(case(flags))
    measure.report(rows, flags.json)


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--shards", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--docs", type=lambda text: Path(text).resolve(), help="prose, for `hub`")
    parser.add_argument("--size", type=parse_size, default=10**10)
    flags = parser.parse_args()
    report_case(CASES[flags.case], flags)


if __name__ == "__main__":
    main()

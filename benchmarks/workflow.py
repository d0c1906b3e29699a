"""The whole workflow, from local documents to the manifest, beside the least that it could cost.

That floor is `sha256sum` and then `tokenshard encode`. The documents are the given file, repeated
to each size. Memory is the peak of any one process; disk is the data folder's peak.
"""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measure

from tokenshard.units import parse_size

TOKENSHARD = [sys.executable, "-m", "tokenshard"]


def repeat_to(source: Path, size: int, out: Path) -> None:
    with out.open("wb") as file:
        while file.tell() < size:
            with source.open("rb") as lines:
                while file.tell() < size and (block := lines.readlines(2**20)):
                    file.writelines(block)
        os.fsync(file.fileno())


def folder_bytes(folder: Path) -> int:
    du = subprocess.run(["du", "-sk", folder], capture_output=True, text=True)
    return int(du.stdout.split()[0]) * 1024 if du.stdout else 0


def watch(command: list[str], work: Path) -> tuple[float, float, int]:
    """Seconds, peak MB of memory, and peak bytes under `work`/data."""
    started, disk, sampled = time.perf_counter(), 0, 0.0
    process = subprocess.Popen(
        command, cwd=work, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if time.perf_counter() - sampled > 0.25:
            disk, sampled = max(disk, folder_bytes(work / "data")), time.perf_counter()
        time.sleep(0.01)
    if ended[1]:
        raise measure.FailedError(" ".join(command))
    return time.perf_counter() - started, ended[2].ru_maxrss * 1024 / 1e6, disk


def case(docs: Path, model: Path, size: int, cores: int, repeats: int, work: Path) -> measure.Row:
    repeat_to(docs, size, work / "docs.jsonl")
    encode = ["encode", f"--tokenizer={model}", f"--threads={cores}", "docs.jsonl", "all.bin"]
    config = ["docs=docs.jsonl", "variants=given", f"tokenizers={{given: {{model: '{model}'}}}}"]
    run = [*TOKENSHARD, "run", f"--cores={cores}", "--config", *config]
    hashing = encoding = math.inf
    builds = []
    for _ in range(repeats):  # The three take turns, so that they meet the same noise.
        shutil.rmtree(work / "data", ignore_errors=True)
        hashing = min(hashing, watch(["sha256sum", "docs.jsonl"], work)[0])
        encoding = min(encoding, watch([*TOKENSHARD, *encode], work)[0])
        (work / "all.bin").unlink()
        builds.append(watch(run, work))
    seconds, memory, disk = min(builds)
    output = folder_bytes(work / "data/datasets")
    idle = min(watch(run, work)[0] for _ in range(2))
    shutil.rmtree(work / "data")
    return {
        "GB": size / 1e9,
        "sha256sum s": hashing,
        "encode s": encoding,
        "workflow s": seconds,
        "ratio": seconds / (hashing + encoding),
        "peak MB": memory,
        "peak disk / output": max(disk, output) / output,
        "nothing to do s": idle,
    }


def main() -> None:
    flags = measure.parser(__doc__)
    flags.add_argument("docs", type=Path)
    flags.add_argument("model", type=Path)
    flags.add_argument("--size", type=parse_size, default=4 * 10**9)
    flags.add_argument("--cores", type=int, default=2)
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as work:
        rows = [
            case(given.docs, given.model.resolve(), size, given.cores, given.repeats, Path(work))
            for size in (given.size // 10, given.size)
        ]
    measure.report(rows, given.json)


if __name__ == "__main__":
    main()

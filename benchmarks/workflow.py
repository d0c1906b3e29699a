"""The whole workflow, from local documents to the manifest, beside gigatoken writing bare tokens.

The documents are the given file, repeated to each size, in 8 files. We write Megatron's format, and
gigatoken loads the tokenizer anew for each file, as Megatron's preprocessor does. Start-up counts
on both sides. Memory is the peak of any one process; disk is the data folder's peak.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import measure

TOKENSHARD = [sys.executable, "-m", "tokenshard"]
FILES = 8


def repeat_to(source: Path, size: int, out: Path, label: str = "") -> None:
    """Each round's texts begin with its number, since copies of validation would be dropped."""
    with out.open("wb") as file:
        while (at := file.tell()) < size:
            mark = f'"text": "{label}{at} '.encode()
            with source.open("rb") as lines:
                while file.tell() < size and (block := lines.readlines(2**20)):
                    file.writelines(line.replace(b'"text": "', mark, 1) for line in block)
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


def gigatoken(model: str, paths: list[str]) -> None:
    import awkward
    from gigatoken import JsonlFileSource, ParquetFileSource, Tokenizer

    for path in paths:
        source = ParquetFileSource if path.endswith(".parquet") else JsonlFileSource
        ids = Tokenizer.from_json(Path(model).read_bytes()).encode_files(source([path]))
        awkward.to_numpy(awkward.flatten(ids)).tofile(f"{path}.bin")


def write_files(docs: str, size: int, work: str) -> None:
    import pyarrow.json
    import pyarrow.parquet

    for number in range(FILES):
        lines, table = (Path(work, kind, f"{number}.{kind}") for kind in ("jsonl", "parquet"))
        for path in (lines, table):
            path.parent.mkdir(exist_ok=True)
        repeat_to(Path(docs), size // FILES, lines, f"{number}:")
        rows = pyarrow.json.read_json(lines, pyarrow.json.ReadOptions(block_size=2**26))
        pyarrow.parquet.write_table(rows, table, row_group_size=1000)


def cases(given: argparse.Namespace, size: int, work: Path) -> Iterator[measure.Row]:
    measure.run(write_files, given.docs, size, work)
    for kind in ("jsonl", "parquet"):
        tokenizers = {"given": {"model": str(given.model.resolve())}}
        config = {"docs": kind, "format": "megatron", "variants": ["given"]}
        (work / "config.json").write_text(json.dumps(config | {"tokenizers": tokenizers}))
        run = [*TOKENSHARD, "run", f"--cores={given.cores}", "--configfile=config.json"]
        paths, peers, builds = sorted((work / kind).iterdir()), [], []
        for _ in range(given.repeats):  # The two take turns, so that they meet the same noise.
            shutil.rmtree(work / "data", ignore_errors=True)
            peers.append(
                measure.run(gigatoken, given.model, paths, python=given.peers, cores=given.cores)
            )
            for path in paths:
                Path(f"{path}.bin").unlink()
            builds.append(watch(run, work))
        (seconds, memory, disk), peer = min(builds), min(peers, key=lambda each: each.seconds)
        output = folder_bytes(work / "data/datasets")
        yield {
            "files": kind,
            "GB": size / 1e9,
            "gigatoken s": peer.seconds,
            "its peak MB": peer.peak_mb,
            "workflow s": seconds,
            "ratio": seconds / peer.seconds,
            "peak MB": memory,
            "peak disk / output": max(disk, output) / output,
            "nothing to do s": watch(run, work)[0],
        }
        shutil.rmtree(work / "data")


def main() -> None:
    from tokenshard.units import parse_size

    flags = measure.parser(__doc__)
    flags.add_argument("docs", type=Path)
    flags.add_argument("model", type=Path, help="a tokenizer.json")
    flags.add_argument("--size", type=parse_size, default=3600 * 10**6)
    flags.add_argument("--cores", type=int, default=2)
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as work:
        sizes = given.size // 10, given.size
        rows = [row for size in sizes for row in cases(given, size, Path(work))]
    measure.report(rows, given.json)


if __name__ == "__main__":
    main()

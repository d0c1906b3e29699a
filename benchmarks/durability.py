"""What forcing files to disk costs: the same build with `fsync`, and with it doing nothing.

The documents are the given file, repeated to the size. TMPDIR chooses the disk.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import measure
from workflow import TOKENSHARD, folder_bytes, repeat_to

from tokenshard.units import parse_size

TIMED_FSYNC = """
import os, time

def fsync(descriptor, real=os.fsync):
    started = time.perf_counter()
    if os.environ["FSYNC"] == "on":
        real(descriptor)
    with open(os.environ["FSYNC_TIMES"], "a") as file:
        print(time.perf_counter() - started, file=file)

os.fsync = fsync
"""
"""Every Python process of the build imports this as it starts."""


def build(model: Path, fsync: str, work: Path) -> measure.Row:
    times = work / "times.txt"
    environment = os.environ | {"PYTHONPATH": str(work), "FSYNC": fsync, "FSYNC_TIMES": str(times)}
    config = ["docs=docs.jsonl", "variants=given", f"tokenizers={{given: {{model: '{model}'}}}}"]
    os.sync()
    started = time.perf_counter()
    run = [*TOKENSHARD, "run", "--cores=2", "--config", *config]
    subprocess.run(run, cwd=work, env=environment, capture_output=True, check=True)
    seconds, waits = time.perf_counter() - started, list(map(float, times.read_text().split()))
    output = folder_bytes(work / "data/datasets")
    shutil.rmtree(work / "data")
    times.unlink()
    return {
        "fsync": fsync,
        "output MB": output / 1e6,
        "build s": seconds,
        "calls": len(waits),
        "in fsync s": sum(waits),
    }


def main() -> None:
    flags = measure.parser(__doc__)
    flags.add_argument("docs", type=Path)
    flags.add_argument("model", type=Path)
    flags.add_argument("--size", type=parse_size, default=10**9)
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "sitecustomize.py").write_text(TIMED_FSYNC)
        repeat_to(given.docs, given.size, work / "docs.jsonl")
        rows = [build(given.model.resolve(), each, work) for each in ["on", "off"] * given.repeats]
    measure.report(rows, given.json)


if __name__ == "__main__":
    main()

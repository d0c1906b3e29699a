"""Mixing 23 encoded sources in two phases, beside copying the same bytes; and a dry run."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import measure

SOURCES = 23


def deal(docs: Path, folder: Path) -> None:
    """Deal the documents out to the sources, and write a blend file for each phase."""
    with ExitStack() as stack, docs.open("rb") as lines:
        files = [stack.enter_context((folder / f"{n}.jsonl").open("wb")) for n in range(SOURCES)]
        for line, file in zip(lines, cycle(files)):
            file.write(line)
    for phase in (1, 2):
        entries = [
            {"name": f"source-{n}", "path": f"{n}.jsonl", "weight": 1 + n * phase % 7 / 10}
            for n in range(SOURCES)
        ]
        (folder / f"phase{phase}.json").write_text(json.dumps({"datasets": entries}))


def configure(model: str, tokens: int) -> None:
    phases = [
        {"name": f"phase{n}", "blend": f"phase{n}.json", "tokens": tokens * tenths // 10}
        for n, tenths in ((1, 9), (2, 1))
    ]
    blend = {"tokenizer": "given", "val_docs": 10, "max_epochs": 1000, "phases": phases}
    config = {"tokenizers": {"given": {"model": model}}, "blends": {"mix": blend}}
    Path("blend.yaml").write_text(json.dumps(config))


def workflow(*flags: str) -> float:
    command = [sys.executable, "-m", "tokenshard", "run", "data/blends/mix", *flags]
    started = time.perf_counter()
    done = subprocess.run([*command, "--configfile", "blend.yaml"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def mix(with_ledger: bool) -> None:
    """Lay out and write every shard; with or without hashing it and forcing it to disk."""
    from tokenshard.config.loading import load_settings
    from tokenshard.engine.steps import Build
    from tokenshard.steps.arranging import Arrangement
    from tokenshard.steps.blend import Blend

    build = Build(load_settings([Path("blend.yaml")]), in_job=True)
    blend, out = build.get(Blend, "mix"), build.root / "mixed"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    with measure.timed():
        for number, plan in enumerate(Arrangement(blend).plans.values()):
            plan = replace(plan, stem=out / str(number))
            if with_ledger:
                plan.run(build.ledger, 1)
            else:
                with plan.paths[0].open("wb") as file:
                    blend.format.write([file], plan.pieces(1), plan.tokens, plan.vocabulary)


def copy() -> int:
    shards = list(Path("data/mixed").glob("*.bin"))
    with tempfile.TemporaryDirectory(dir=".") as out:
        for shard in shards:
            shard.read_bytes()  # Into the page cache, where the encoded sources are.
        with measure.timed():
            for shard in shards:
                shutil.copyfile(shard, Path(out, shard.name))
    return sum(shard.stat().st_size for shard in shards)


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("docs", type=Path, help="a JSONL file")
    parser.add_argument("--tokenizer", type=Path, required=True, help="a model file")
    parser.add_argument("--tokens", type=float, nargs="+", default=[2e8, 1e9], help="budgets")
    flags = parser.parse_args()
    docs, model = flags.docs.resolve(), str(flags.tokenizer.resolve())
    report = flags.json and flags.json.resolve()

    rows: list[measure.Row] = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        deal(docs, Path(folder))
        configure(model, int(flags.tokens[0]))
        rows.append({"case": "dry run, nothing built", "seconds": workflow("-n")})
        rows.append({"case": "workflow, from JSONL", "seconds": workflow()})
        rows.append({"case": "dry run, all built", "seconds": workflow("-n")})
        for tokens in map(int, flags.tokens):
            configure(model, tokens)
            mixes = {
                "mix": measure.run(mix, False, repeats=flags.repeats),
                "mix, hash and sync": measure.run(mix, True, repeats=flags.repeats),
            }
            copied = measure.run(copy, repeats=flags.repeats)
            rows += [
                {
                    "case": f"{case}, {tokens:,} tokens",
                    "seconds": result.seconds,
                    "MB/s": copied.value / 1e6 / result.seconds,
                    "x copy": result.seconds / copied.seconds,
                    "peak MB": None if result is copied else result.peak_mb,
                }
                for case, result in {"copy": copied, **mixes}.items()
            ]
        os.chdir(docs.parent)
    measure.report(rows, report, sources=SOURCES)


if __name__ == "__main__":
    main()

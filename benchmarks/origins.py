"""What origins add to a build, and how long `tokenshard inspect --offset` takes.

A build cannot leave origins out, and whole builds vary by more than origins cost. So after each
build they are deleted, and the work that they took is timed alone, in a fresh process.
"""

import json
import shutil
import tempfile
from pathlib import Path

import measure
from workflow import TOKENSHARD, folder_bytes, repeat_to, watch

from tokenshard.formats import DEFAULT_FORMAT, FORMATS, open_shard
from tokenshard.units import parse_size

DATASET = "datasets", "fineweb10B_given"
SHORT_CHARACTERS = 100


def write_origins(config: dict[str, object]) -> None:
    """Write the origins, as `finish` does."""
    from tokenshard.config.loading import check_settings
    from tokenshard.engine.steps import Build
    from tokenshard.steps import origins
    from tokenshard.steps.shards import Layout

    build = Build(check_settings(config))
    planned = build.get(Layout, *DATASET).result.origins
    shutil.rmtree(build.root.joinpath(*DATASET, "origins"))
    with measure.timed():
        origins.write_missing(build.ledger, planned, 1)


def cut_short(docs: Path, out: Path) -> Path:
    with docs.open("rb") as lines, out.open("w") as file:
        for line in lines.readlines(2**24):
            text = json.loads(line)["text"]
            for at in range(0, len(text), SHORT_CHARACTERS):
                print(json.dumps({"text": text[at : at + SHORT_CHARACTERS]}), file=file)
    return out


def case(docs: Path, model: Path, size: int, format_: str, work: Path, repeats: int) -> measure.Row:
    repeat_to(docs, size, work / "docs.jsonl")
    config = {"docs": str(work / "docs.jsonl"), "data_dir": str(work / "data"), "format": format_}
    config |= {"variants": ["given"], "tokenizers": {"given": {"model": str(model)}}}
    config |= {"num_val_docs": 1000}
    (work / "config.json").write_text(json.dumps(config))
    build, *_ = watch([*TOKENSHARD, "run", "--cores=2", "--configfile=config.json"], work)
    seconds = measure.run(write_origins, config).seconds
    folder = work.joinpath("data", *DATASET)
    origins_bytes = sum(path.stat().st_size for path in (folder / "origins").iterdir())
    shard = open_shard(min(folder.glob(FORMATS[format_].glob("train", "fineweb"))))
    inspect = [*TOKENSHARD, "inspect", str(shard.path), f"--offset={shard.tokens * 9 // 10}"]
    row = {
        "GB": size / 1e9,
        "build s": build,
        "origins s": seconds,
        "time added %": 100 * seconds / (build - seconds),
        "size added %": 100 * origins_bytes / (folder_bytes(folder) - origins_bytes),
        "shard's tokens": f"{shard.tokens:,}",
        "inspect s": min(watch(inspect, work)[0] for _ in range(repeats)),
    }
    shutil.rmtree(work / "data")
    return row


def main() -> None:
    flags = measure.parser(__doc__)
    flags.add_argument("docs", type=Path)
    flags.add_argument("model", type=Path)
    flags.add_argument("--size", type=parse_size, default=2 * 10**9)
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work, small = Path(name), given.size // 5
        short = cut_short(given.docs, work / "short.jsonl")
        cases = [("whole", given.docs, given.size, DEFAULT_FORMAT.name)]
        cases += [("whole", given.docs, small, format_) for format_ in FORMATS]
        cases += [(f"{SHORT_CHARACTERS} characters", short, small, DEFAULT_FORMAT.name)]
        rows = [
            {"documents": label, "format": format_}
            | case(docs, given.model.resolve(), size, format_, work, given.repeats)
            for label, docs, size, format_ in cases
        ]
    measure.report(rows, given.json)


if __name__ == "__main__":
    main()

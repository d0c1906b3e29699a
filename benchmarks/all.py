"""Run every benchmark, and rewrite the tables of RESULTS.md and the chart of docs/performance.md.

CORPUS holds docs_selected.jsonl, and sources/ with prose, code and multilingual.jsonl. MODELS holds
fineweb_1024_bpe.model, fineweb_8192_bpe.model, fineweb_8192_caseops.model, gpt2.tiktoken,
o200k.tiktoken, and GPT-2's tokenizer.json as gpt2.json. Its folder `families` holds one model file
of each family, among them those of `BATCHED`. Its folder `qwen3` holds Qwen 3's tokenizer.json and
tokenizer_config.json.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import measure

HERE = Path(__file__).resolve().parent
PAGE = HERE / "RESULTS.md"
CHART = HERE.parent / "docs/images/encoding-speed.svg"

GPT2 = "--tokenizer {models}/gpt2.tiktoken --tokenizer-json {models}/gpt2.json"
SP1024 = "--tokenizer {models}/fineweb_1024_bpe.model"
SP8192 = "--tokenizer {models}/fineweb_8192_bpe.model"
HARD = "--threads 2 --cases chinese japanese russian escaped rare --case-bytes 50M --slow-bytes 5M"
BATCHED = ("llama3_1", "qwen3", "gptoss", "deepseek_v4")
BENCHMARKS = {
    "sp1024-prose": f"encode.py {{prose}} {SP1024} --threads 1",
    "gpt2-prose": f"encode.py {{prose}} {GPT2} --threads 1",
    "o200k-prose": "encode.py {prose} --tokenizer {models}/o200k.tiktoken --threads 1",
    "sp8192-mixed": f"encode.py {{mixed}} {SP8192}",
    "gpt2-mixed": f"encode.py {{mixed}} {GPT2}",
    "families": "families.py {mixed} {models}/families",
    "batch": "encode_batch.py --docs {prose} {corpus}/sources/code.jsonl"
    " {corpus}/sources/multilingual.jsonl --repeats 2 --models "
    + " ".join(f"{{models}}/families/{name}.json" for name in BATCHED),
    "sp8192-hard": f"encode.py {{mixed}} {SP8192} {HARD} --check-bytes 2M",
    "gpt2-hard": f"encode.py {{mixed}} {GPT2} {HARD} --check-bytes 2M",
    "caseops": "caseops.py {prose} --tokenizer {models}/fineweb_8192_caseops.model"
    " --plain {models}/fineweb_8192_bpe.model",
    "late-phases": "late_phases.py {mixed} {models}/qwen3",
    "superwords": "bytelevel.py {prose} --tokenizer {models}/gpt2.tiktoken",
    "reading": f"read.py {{prose}} {SP1024} --megabytes 100",
    "training": "train.py {prose} --cases peers sentencepiece heldout",
    "scaling": "train.py {mixed} --cases large scaling --synthetic 2G --repeats 1",
    "languages-size": "train_languages.py size {languages}",
    "parity": "train_languages.py parity {mixed} --repeats 1",
    "recipes": "train_languages.py recipes {mixed} --model {models}/gpt2.json",
    "curation": "curate.py {prose} --items {corpus}/sources/code.jsonl --repeats 2",
    "curated-builds": "curate.py {prose} --builds {models}/fineweb_8192_bpe.model"
    " --megabytes 2000 --repeats 1",
    "workflow": "workflow.py {mixed} {models}/families/llama3_1.json --repeats 1",
    "origins": "origins.py {prose} {models}/fineweb_8192_bpe.model",
    "durability": "durability.py {prose} {models}/fineweb_8192_bpe.model --repeats 2",
    "shuffling": "shuffle.py build --docs {mixed} --model {models}/fineweb_8192_bpe.model",
    "trillion": "scale.py trillion",
    "shards": "scale.py shards --shards 50 500",
    "archive": "scale.py archive",
    "hub": "scale.py hub --docs {prose}",
    "blend": f"blend.py {{prose}} {SP1024}",
}
CHARTED = {
    "sp1024-prose": "sp1024, prose, 1 thread",
    "sp8192-mixed": "sp8192, mixed, 2 threads",
    "gpt2-prose": "gpt2, prose, 1 thread",
    "gpt2-mixed": "gpt2, mixed, 2 threads",
}


def speeds(rows: list[measure.Row]) -> list[measure.Row]:
    """One line for each case of encode.py, with our lead over each peer."""
    lines: dict[tuple[str, int], measure.Row] = {}
    for row in rows:
        line = lines.setdefault((row["case"], row["threads"]), {})
        if row["encoder"] == "tokenshard":
            line |= {key: row.get(key) for key in ("case", "threads", "MB", "MB/s", "peak MB")}
            line["misses %"] = row.get("misses %")
        else:
            lead = f"{row['our lead']:.1f}x ({row['MB/s']:.1f})" if "MB/s" in row else "failed"
            line[f"over {row['encoder']}"] = lead
    return list(lines.values())


def draw(results: dict[str, list[measure.Row]]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "tokenshard", "font.size": 9}
    figure = Figure((8, 3.2), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True).T.flat
    for axes, (name, title) in zip(panels, CHARTED.items(), strict=True):
        threads = results[name][-1]["threads"]
        rows = [row for row in results[name] if row["threads"] == threads and "MB/s" in row]
        rows.sort(key=lambda row: row["MB/s"])
        colours = ["#0072b2" if row["encoder"] == "tokenshard" else "#aaaaaa" for row in rows]
        bars = axes.barh([r["encoder"] for r in rows], [r["MB/s"] for r in rows], color=colours)
        axes.bar_label(bars, fmt="%.0f", padding=3)
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("MB of text a second", fontsize=9)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", nargs="*", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument("--results", type=Path, default=HERE.parent / "build/benchmarks")
    parser.add_argument("--languages", default="20G", help="a size, or what languages.py wrote")
    flags = parser.parse_args()
    places = {
        "mixed": flags.corpus / "docs_selected.jsonl",
        "prose": flags.corpus / "sources/prose.jsonl",
        "corpus": flags.corpus,
        "models": flags.models,
        "languages": flags.languages,
    }
    common = ["--peers", flags.peers, "--tokenizers-1", flags.tokenizers_1 or flags.peers]
    for name in flags.only:
        script, *arguments = (word.format(**places) for word in BENCHMARKS[name].split())
        output = ["--json", flags.results / f"{name}.json", "--repeats", str(flags.repeats)]
        subprocess.run([sys.executable, HERE / script, *common, *output, *arguments], check=True)

    files = {name: flags.results / f"{name}.json" for name in BENCHMARKS}
    results = {
        n: json.loads(file.read_text())["rows"] for n, file in files.items() if file.exists()
    }
    page = PAGE.read_text()
    for name, rows in results.items():
        table = measure.table(speeds(rows) if BENCHMARKS[name].startswith("encode.py") else rows)
        page = re.sub(rf"(<!-- {name} -->\n)(\|.*\n)*", rf"\g<1>{table}\n", page)
    PAGE.write_text(page)
    if results.keys() >= CHARTED.keys():
        draw(results)


if __name__ == "__main__":
    main()

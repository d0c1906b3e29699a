"""The dataset card of an export."""

import json
import re
import shlex

from tokenshard.engine.storage import Json
from tokenshard.formats import DEFAULT_FORMAT
from tokenshard.manifest.exports import Export, ExportedShardSet

MARK = "<!-- Written by tokenshard publish. Remove this line to keep your own changes. -->"
_ORIGINAL_NAME = re.compile(r"fineweb10B_(byte260|sp[0-9]+)")


def write_card(repo_id: str, root: str, export: Export) -> str:
    manifest, datasets = export.manifest, export.shard_sets()
    one_corpus = manifest["datasets"] and not any("corpus" in each.entry for each in datasets)
    lines = [
        "---",
        f"pretty_name: {json.dumps(repo_id.rpartition('/')[2])}",
        "task_categories: [text-generation]",
        "tags: [tokenshard, pretraining]",
        "viewer: false",
        "---",
        MARK,
        "",
        f"# {_text(repo_id)}",
        "",
        "Token shards for pre-training, with their tokenizers.",
        "",
        "| Folder | Format | Tokenizer | Vocabulary | Shards | Training tokens | Validation |",
        "| --- | --- | --- | --: | --: | --: | --: |",
        *map(_row, datasets),
        "",
        *(_corpus(manifest) if one_corpus else ()),
        *(line for each in datasets if each.phases for line in _phases(each)),
        "manifest.json gives the settings, and each file's SHA-256.",
        "",
        "## Download",
        "",
        *(f"    {line}" if line else "" for line in _commands(repo_id, root, datasets)),
        "",
        "## Format",
    ]
    for summary in dict.fromkeys(dataset.format.summary for dataset in datasets):
        lines += ["", summary]
    if any(dataset.entry.get("origins") for dataset in datasets):
        lines += ["", "The Parquet files in `origins/` give each document's source, file and line."]
    for dataset in datasets:
        if dataset.transform:
            lines += [
                "",
                f"The text of {_text(dataset.entry['name'])} went through the transform "
                f"{_text(dataset.tokenizer['text_transform'])} before it was encoded.",
            ]
    if any(dataset.sidecars for dataset in datasets):
        lines += [
            "",
            "Files named `*_val_bytes_*.bin` hold no tokens, but the bytes of original text that "
            "each validation token stands for. Divide by their sum for bits per byte.",
        ]
    return "\n".join(lines) + "\n"


def _corpus(manifest: Json) -> list[str]:
    sha256 = (manifest.get("docs_meta") or {}).get("docs_sha256")
    return [
        f"The datasets were made from {_text(manifest.get('num_docs'))} documents, whose SHA-256 "
        f"is {_text(sha256)}. The first {_text(manifest.get('num_val_docs'))} are held out for "
        "validation.",
        "",
    ]


def _phases(blend: ExportedShardSet) -> list[str]:
    lines = [f"{_text(blend.folder)} has these phases:", ""]
    for phase in blend.entry["phases"]:
        shares = (f"{s.get('share', 0):.1%} {_text(s['name'])}" for s in phase.get("sources", ()))
        tokens = _text(phase.get("tokens"))
        lines.append(f"- {_text(phase['name'])}, of {tokens} tokens: {', '.join(shares)}")
    return [*lines, ""]


def _row(dataset: ExportedShardSet) -> str:
    entry, stats = dataset.entry, dataset.stats
    cells = [dataset.folder, dataset.format.title, entry["tokenizer_name"], entry.get("vocab_size")]
    cells += [stats.get(key) for key in ("files_train", "tokens_train", "tokens_val")]
    return f"| {' | '.join(map(_text, cells))} |"


def _commands(repo_id: str, root: str, datasets: list[ExportedShardSet]) -> list[str]:
    lines = [
        f"export MATCHED_FINEWEB_REPO_ID={shlex.quote(repo_id)}",
        f"export MATCHED_FINEWEB_REMOTE_ROOT_PREFIX={shlex.quote(root)}",
    ]
    for dataset in datasets:
        name, shards = dataset.entry["name"], len(dataset.shards["train"])
        if dataset.phases:
            lines.append(f"tokenshard download --blend {shlex.quote(name)}")
        elif dataset.format is DEFAULT_FORMAT and (standard := _ORIGINAL_NAME.fullmatch(name)):
            flags = f"--variant {standard[1]} --train-shards {shards}"
            lines.append(f"tokenshard download {flags}")
            lines.append(
                f"# or, in parameter-golf: python3 data/cached_challenge_fineweb.py {flags}"
            )
        elif dataset.sidecars and name.startswith("fineweb10B_"):
            variant = shlex.quote(name.removeprefix("fineweb10B_"))
            lines.append(f"tokenshard download --variant {variant} --train-shards {shards}")
        else:
            config = ["shards_from=published", "train_shards=all", f"corpus={name.split('_')[0]}"]
            lines.append(
                shlex.join(["tokenshard", "run", f"data/{dataset.folder}", "--config", *config])
            )
    return "\n".join(lines).splitlines()  # So that no name can break out of the code block.


def _text(value: object) -> str:
    """Format a value for the card, with any Markdown or HTML in it escaped."""
    if isinstance(value, int):
        return f"{value:,}"
    text = "not recorded" if value is None else " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&#!~$:@]|\b_+|_+\b", _entities, text)


def _entities(match: re.Match[str]) -> str:
    return "".join(f"&#{ord(character)};" for character in match[0])

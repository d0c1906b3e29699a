"""The dataset card of an export."""

import json
import re
import shlex

from tokenshard.formats import DEFAULT_FORMAT
from tokenshard.manifest.exports import Export, ExportedShardSet
from tokenshard.manifest.model import BlendEntry, Manifest

MARK = "<!-- Written by tokenshard publish. Remove this line to keep your own changes. -->"
_ORIGINAL_NAME = re.compile(r"fineweb10B_(byte260|sp[0-9]+)")


def write_card(repo_id: str, root: str, export: Export) -> str:
    manifest, datasets = export.manifest, export.shard_sets()
    one_corpus = manifest.datasets and not any(each.corpus for each in manifest.datasets)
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
        *(line for each in manifest.blends for line in _phases(each)),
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
    if any(dataset.entry.origins for dataset in datasets):
        lines += ["", "The Parquet files in `origins/` give each document's source, file and line."]
    for dataset in datasets:
        if dataset.transform:
            lines += [
                "",
                f"The text of {_text(dataset.entry.name)} went through the transform "
                f"{_text(dataset.tokenizer.text_transform)} before it was encoded.",
            ]
    if any(dataset.sidecars for dataset in datasets):
        lines += [
            "",
            "Files named `*_val_bytes_*.bin` hold no tokens, but the bytes of original text that "
            "each validation token stands for. Divide by their sum for bits per byte.",
        ]
    return "\n".join(lines) + "\n"


def _corpus(manifest: Manifest) -> list[str]:
    return [
        f"The datasets were made from {_text(manifest.num_docs)} documents, whose SHA-256 is "
        f"{_text(manifest.meta.docs_sha256)}. "
        f"Validation has {_text(manifest.num_val_docs)} documents.",
        "",
    ]


def _phases(blend: BlendEntry) -> list[str]:
    lines = [f"{_text(blend.path)} has these phases:", ""]
    for phase in blend.phases:
        shares = ", ".join(f"{each.share:.1%} {_text(each.name)}" for each in phase.sources)
        lines.append(f"- {_text(phase.name)}, of {_text(phase.tokens)} tokens: {shares}")
    return [*lines, ""]


def _row(dataset: ExportedShardSet) -> str:
    entry = dataset.entry
    tokens = sum(stream.tokens or 0 for stream in entry.training)
    cells = [dataset.folder, dataset.format.title, entry.tokenizer_name, entry.vocab_size or None]
    cells += [len(dataset.shards["train"]), tokens or None, entry.held_out[0].tokens]
    return f"| {' | '.join(map(_text, cells))} |"


def _commands(repo_id: str, root: str, datasets: list[ExportedShardSet]) -> list[str]:
    lines = [
        f"export MATCHED_FINEWEB_REPO_ID={shlex.quote(repo_id)}",
        f"export MATCHED_FINEWEB_REMOTE_ROOT_PREFIX={shlex.quote(root)}",
    ]
    for dataset in datasets:
        name, shards = dataset.entry.name, len(dataset.shards["train"])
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

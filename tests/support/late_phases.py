"""A small model with markers for chats and for fill in the middle, and datasets made with it."""

import json
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support.bytelevel import add_token, awkward_texts, write_tokenizer
from support.documents import write
from support.steps import complete
from tokenshard import load_tokenizer, read_shard
from tokenshard.cli import app
from tokenshard.manifest.listing import Listing
from tokenshard.verification import texts
from tokenshard.verification.checks import verify

MARKERS = ["<|im_start|>", "<|im_end|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


def turns(*texts):
    """Return a chat in which a user and an assistant take turns."""
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def chats(with_tools):
    """Return rows as transformers takes them. No message spells a special token."""
    said = [text for text in awkward_texts(90) if "<|" not in text]
    rows = [{"messages": turns(*said[at : at + 1 + at % 4])} for at in range(len(said))]
    system = {"role": "system", "content": " Be brief <b>&'é'</b>.\n"}
    rows += [{"messages": [system, *turns("Why <", "<think>\nHm.\n</think>\n\nSo.")]}]
    rows += [
        {"messages": [*turns("Why?"), {"role": "assistant", "content": "", "reasoning": "Hm"}]}
    ]
    if not with_tools:
        return rows
    schema = {"type": "object", "properties": {"city": {"type": "string", "default": None}}}
    tool = {"name": "weather", "description": "In °C, if <known> & 'fine'.", "parameters": schema}
    call = {"name": "weather", "arguments": {"city": "Zürich", "days": [1, 2.5, 2**70, True]}}
    messages = [
        *turns("Is it warm?"),
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": call}],
        },
        {"role": "tool", "name": "weather", "content": '{"heat": 21}'},
        {"role": "assistant", "content": "Yes.", "tool_calls": None},
    ]
    tools = [{"type": "function", "function": tool}] * 2
    each = [messages, [system, *messages], messages[:2]]
    return [*rows, *({"messages": own, "tools": tools} for own in each)]


def generic_tokenizer(folder):
    """Load with transformers. Its class for SmolLM2 would leave out the file's split of digits."""
    return pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(folder)


def assert_chats_as_in_transformers(folder, rows, scratch, template=None):
    """Compare all the rows' ids, with no delimiters. Ours get tools and arguments as JSON text."""
    theirs, text = generic_tokenizer(folder), template and template.read_text()
    expected = [
        theirs.apply_chat_template(row["messages"], row.get("tools"), chat_template=text)
        for row in rows
    ]
    rows = json.loads(json.dumps(rows))
    for row in rows:
        row["tools"] = row.get("tools") and json.dumps(row["tools"])
        for call in (call for each in row["messages"] for call in each.get("tool_calls") or ()):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    docs, given = write_rows(scratch / "chats.jsonl", rows), [f"chat_template={template}"]
    ours = encode(docs, folder, "text_field=messages", "add_bos=false", *given * bool(template))
    assert ours == [token for each in expected for token in each["input_ids"]]


def write_model(folder, **config):
    def edit(document):
        for name in MARKERS:
            add_token(document, name, special=True)

    folder.mkdir(parents=True, exist_ok=True)
    if config:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return write_tokenizer(folder / "tokenizer.json", edit=edit)


def write_rows(path, rows):
    return write(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def encode(docs, model, *assignments):
    """Return the ids that `tokenshard encode` writes."""
    out, sets = docs.with_name("out.bin"), (word for a in assignments for word in ("--set", a))
    arguments = ["encode", str(docs), str(out), "--tokenizer", str(model), *sets]
    result = CliRunner().invoke(app, arguments)
    if result.exception:
        raise result.exception
    return read_shard(out).tolist()


class Dataset:
    """The dataset of `docs.jsonl`, with the model in the folder `model`."""

    def __init__(self, folder, rows, **config):
        self.folder, self.root, self.docs = folder, folder / "data", folder / "docs.jsonl"
        self.model = write_model(folder / "model")
        self.tokenizer = load_tokenizer(self.model)
        write_rows(self.docs, rows)
        own = {"docs": "docs.jsonl", "corpus": "c", "num_val_docs": 5, "shard_size": 500}
        self.config = own | {"variants": ["m"], "tokenizers": {"m": {"model": "model"}}} | config

    def make(self, target="datasets/c_m", threads=2, **config):
        with chdir(self.folder):
            return complete(target, threads, **self.config | config)

    @property
    def entry(self):
        return Listing.read(self.root).entries[0]

    def documents(self):
        """Return each document's ids without delimiters, validation first."""
        listing, entry = Listing.read(self.root), self.entry
        return [
            encoded.ids[start + 1 : stop].tolist()
            for stream in entry.streams
            for encoded in texts.encoded_documents(entry, listing.shards(entry, stream))
            for start, stop in pairwise(encoded.offsets.tolist())
        ]

    def findings(self):
        """Return the status of each of `verify`'s checks, none of which may find a fault."""
        found = verify(self.root, str(self.docs))
        assert not [each for each in found if each.status in ("damaged", "warning")]
        return {each.check: each.status for each in found}

    def stamps(self, pattern):
        return {path: path.stat().st_mtime_ns for path in Path(self.root).glob(pattern)}

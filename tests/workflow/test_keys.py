"""Every setting changes the key of the step that it shapes, or is declared here not to."""

import json
from contextlib import chdir
from pathlib import Path

import pytest
from support import exports
from support.blends import texts
from support.bytelevel import write_tokenizer
from support.documents import write
from support.hub import serving
from support.steps import complete

from tokenshard.config.blend import BlendSettings, PhaseSettings
from tokenshard.config.curation import ItemsSettings
from tokenshard.config.settings import Settings
from tokenshard.config.source import AgainstSettings, FimSettings
from tokenshard.config.tokenizer import Parity, TokenizerSettings
from tokenshard.recipes import blend_file
from tokenshard.steps.corpus import Corpus
from tokenshard.steps.shards import Layout
from tokenshard.steps.training import tokenizer_step

WITHOUT_KEY = {
    ("top", "data_dir"): "the same config gives the same bytes in any folder",
    ("top", "variants"): "it names the default targets",
    ("top", "shards_from"): "it chooses which steps run",
    ("top", "range_size"): "it divides the work",
    ("top", "scratch_dir"): "it holds temporary files",
    ("tokenizer", "memory"): "it bounds the work",
}
SECTIONS = {"tokenizers", "blends", "phases", "parity"}
"""Each key within these is tried in its own group."""

READING = {
    "subset": "part",
    "split": "test",
    "include": "t*",
    "read_as": "text",
    "text_field": "body",
    "text_separator": "\n",
}
OPERATIONS = {"where": "length(text) > 9", "dedup": "exact", "parse_special": True}
SHAPING = OPERATIONS | {"decontaminate": "other.jsonl", "shuffle": "full", "seed": 1}
SHAPING |= {"format": "olmo", "add_bos": False, "add_eos": True}
OF_A_SOURCE = {"fim": {"rate": 0.5}, "min_tokens": 5, "max_tokens": 50}
OF_A_SOURCE |= {"dedup_against": "other.jsonl"}
VALUES = {
    "top": READING
    | OF_A_SOURCE
    | SHAPING
    | {"data_dir": "elsewhere", "variants": ["bpe300"], "range_size": "1K", "scratch_dir": "tmp"}
    | {"corpus": "mine", "prefix": "mine", "docs": "other.jsonl", "shards_from": "published"}
    | {"repo_id": "org/other", "remote_root": "other", "revision": "other"}
    | {"docs_sha256": "ab" * 32, "docs_tokenizer": "tokenizer.json", "on_bad_doc": "skip"}
    | {"num_val_docs": 2, "val_from": "other.jsonl", "shard_size": 999, "val_bytes": True}
    | {"train_shards": 2, "max_train_shards": 2, "max_train_tokens": 999},
    "blend": SHAPING
    | {"tokenizer": "ready", "val_docs": 2, "max_epochs": 2, "text_separator": ";"},
    "phase": {"name": "two", "blend": "other.json", "tokens": 9, "decontaminate": "other.jsonl"},
    "entry": READING
    | OF_A_SOURCE
    | OPERATIONS
    | {"name": "b", "path": "other.jsonl", "weight": 2, "category": "web", "max_epochs": 2},
    "fim": {"rate": 0.3, "spm": 0.3, "tokens": [5, 6, 7]},
    "benchmark": READING | {"path": "other.jsonl"},
    "against": READING | {"path": "other.jsonl"},
    "tokenizer": {"kind": "bpe", "vocab_size": 301, "model": "tokenizer.json", "memory": "1G"}
    | {"chat_template": "chat.jinja"}
    | {"delimiter": 5, "end_token": 5, "text_transform": "caseops", "source_spec": {"name": "x"}}
    | {"train_bytes": 99, "train_docs": 3, "train_on_val": True, "train_on": "other.json"}
    | {"recipe": "parameter-golf", "trainer_overrides": {"split_digits": False}}
    | {"pattern": "cl100k", "normalizer": "nfc"}
    | {"special_tokens": ["<e>"], "special_tokens_first": True, "transition": 9, "tau": 2}
    | {"extend": "tokenizer.json", "superword_pattern": r"\S+", "max_words": 2, "banned": []},
    "parity": {"global_merges": 5, "window": 50, "alpha": 3, "ratios": {"a": 2}},
}
"""For each setting, a value that differs from the one in `key_with`."""
NEEDS = {
    ("tokenizer", "chat_template"): {"kind": None, "vocab_size": None, "model": "tokenizer.json"},
    ("top", "seed"): {"shuffle": "file"},
    ("top", "docs_tokenizer"): {"docs": "shards", "docs_tokenizer": "byte260"},
    **{("top", name): {"docs": None} for name in ("repo_id", "remote_root", "revision")},
    ("tokenizer", "tau"): {"kind": "boundless"},
    **{
        ("tokenizer", name): {"kind": "sentencepiece", "vocab_size": 400}
        for name in ("recipe", "trainer_overrides", "source_spec", "text_transform")
    },
}
"""The other settings without which one has no meaning."""
FIELDS = {
    "top": Settings.model_fields,
    "blend": BlendSettings.model_fields,
    "phase": PhaseSettings.model_fields,
    "entry": blend_file._ENTRY_KEYS,
    "fim": FimSettings.model_fields,
    "against": AgainstSettings.model_fields,
    "benchmark": ItemsSettings.model_fields,
    "tokenizer": TokenizerSettings.model_fields,
    "parity": Parity.model_fields,
}


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with chdir(folder), serving(tmp_path_factory.mktemp("hf_home")) as hub:
        for repo in (exports.REPO, "org/other"):
            hub.commit(repo, {"README.md": repo})
        hub.commit(exports.REPO, {"README.md": "newer"}, branch="other")
        for name in ("in/train", "in/test", "in/part/train", "other"):
            rows = ({"text": text, "body": text.upper()} for text in texts(name, 20))
            write(Path(f"{name}.jsonl"), "".join(json.dumps(r) + "\n" for r in rows).encode())
        write(Path("shards/x_train_000000.bin"), exports.shard(0))
        write_tokenizer(Path("tokenizer.json"))
        Path("chat.jinja").write_text("{{ messages }}")
        Path("other.json").write_text('{"datasets": [{"name": "a", "path": "other.jsonl"}]}')
        yield


def key_with(group, own, name):
    """Return the key of the step that a group's setting shapes, running only those before it."""
    given = {each: {} for each in FIELDS} | {group: own}
    entry = {"name": "a", "path": "in"} | given["entry"]
    Path("mix.json").write_text(json.dumps({"datasets": [entry]}))
    phase = {"name": "one", "blend": "mix.json", "tokens": 500} | given["phase"]
    mine = {"kind": "superbpe", "vocab_size": 300} | given["tokenizer"]
    if group == "parity":
        mine |= {"kind": "bpe", "train_on": "mix.json", "parity": {"window": 100} | own}
    config = {
        "docs": "in",
        "decontaminate": [{"path": "in"} | own] if group == "benchmark" else [],
        "dedup_against": [{"path": "in"} | own] if group == "against" else [],
        "fim": {"rate": 0.5} | own if group == "fim" else None,
        "tokenizers": {"mine": mine, "ready": {"model": "tokenizer.json"}},
        "blends": {"mix": {"tokenizer": "byte260", "phases": [phase]} | given["blend"]},
    }
    if group == "tokenizer":
        config |= {"docs": "in/train.jsonl"}

    def step(build):
        if name == "chat_template":
            return build.get(Layout, "datasets", "fineweb10B_mine")
        if group in ("tokenizer", "parity"):
            return tokenizer_step(build, "mine")
        if group in ("blend", "phase", "entry") or name == "shards_from":
            return build.get(Layout, "blends", "mix")
        if name in ("docs_sha256", "docs_tokenizer"):
            return build.get(Corpus).checksum
        dataset = f"{build.settings.corpus}_byte260"
        return build.get(Corpus).download or build.get(Layout, "datasets", dataset)

    keys = []
    complete(lambda build: keys.append(step(build).key) or [], **config | given["top"])
    return keys[0]


@pytest.mark.parametrize("group", FIELDS)
def test_every_setting_changes_a_key_or_is_declared_not_to(group):
    assert VALUES[group].keys() == {*FIELDS[group]} - SECTIONS, "give each setting a value here"
    unchanged = set()
    for name, value in VALUES[group].items():
        needs = NEEDS.get((group, name), {})
        if key_with(group, needs, name) == key_with(group, needs | {name: value}, name):
            unchanged.add(name)
    assert unchanged == {name for own, name in WITHOUT_KEY if own == group}

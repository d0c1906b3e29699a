import json
import re
from pathlib import Path

import pytest
import yaml

from tokenshard.config.blend import BlendSettings
from tokenshard.config.loading import load_settings
from tokenshard.config.settings import Settings
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.config.variants import variant
from tokenshard.errors import InputError
from tokenshard.units import parse_count, parse_size

ROOT = Path(__file__).resolve().parents[2]
KEYS = [*Settings.model_fields, *TokenizerSettings.model_fields, *BlendSettings.model_fields]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text, encoding="utf-8", **values):
    Path("my.yaml").write_text(text, encoding=encoding)
    return load_settings([Path("my.yaml")], values)


@pytest.mark.parametrize(
    ("text", "count"),
    [("8B", 8 * 10**9), ("23.5T", 235 * 10**11), ("1e9", 10**9), (1e9, 10**9), ("1_000", 1000)],
)
def test_counts(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["-1", "1.5", "ten", True, "", float("inf"), "1,000"])
def test_what_is_no_count(text):
    with pytest.raises(ValueError, match="not a count"):
        parse_count(text)


def test_sizes_are_powers_of_1024():
    assert [parse_size(text) for text in ("512M", "4G", "1.5 KiB", 7)] == [2**29, 2**32, 1536, 7]


def test_later_layers_refine_earlier_ones():
    Path("config").mkdir()
    Path("config/config.yaml").write_text("corpus: a\ntokenizers: {sp512: {train_docs: 5}}")
    settings = load(
        "corpus: b\nprefix: b", prefix="c", tokenizers={"sp512": {"train_bytes": "null"}}
    )
    tokenizer = variant(settings, "sp512").settings
    assert (settings.corpus, settings.prefix) == ("b", "c")
    assert (tokenizer.vocab_size, tokenizer.train_docs, tokenizer.train_bytes) == (512, 5, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding):
    assert load("corpus: a\r\n\r\ntokenizers:\r\n", encoding).corpus == "a"


def test_the_environment_sets_defaults_only(monkeypatch):
    monkeypatch.setenv("MATCHED_FINEWEB_REPO_ID", "a/b")
    monkeypatch.setenv("MATCHED_FINEWEB_REMOTE_ROOT_PREFIX", "")
    assert (load("").repo_id, load("").remote_root) == ("a/b", "")
    assert load("repo_id: c/d").repo_id == "c/d"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "corpus: a\nshard_sise: 1",
            "my.yaml:2: unknown key 'shard_sise'.\nDid you mean 'shard_size'",
        ),
        ("tokenizers:\n  bpe999:\n    parity: {windw: 1}", "\nDid you mean 'window'"),
        ("tokenizers:\n  sp9:\n    train_byte: 1", "my.yaml:3: .*\nDid you mean 'train_bytes'"),
        ("shard_size: many", "my.yaml:1: shard_size: 'many' is not a count"),
        ("shard_size: 3B", "less than 2147483648"),
        ("format: numpy", "'llmc', 'megatron', 'datatrove' or 'olmo'"),
        ("corpus: ../up", "cannot be part of a file's name"),
        ("tokenizers: {../up: {model: gpt2}}", "cannot be part of a file's name"),
        ("train_shards: 1\nmax_train_tokens: 1", "keep one"),
        ("variants: [sp]", "Unknown variant 'sp'"),
        ("tokenizers: {mine: {kind: bpe}}", "nothing says what this tokenizer is"),
        ("tokenizers: {sp512: {vocab_size: 600}}", "the name says 512"),
        ("tokenizers: {gpt2: {special_tokens: [<s>]}}", "brings its own special tokens"),
        ("a: b\n\tc: d", "my.yaml:2: invalid YAML"),
        ("- a", "not a config"),
        ("where: a\ndedup: exact\n'where': b", "my.yaml:3: .*'where' .* line 1 and on line 3"),
        ("blends:\n  a:\n    phases:\n    - name: a\n      name: b", "line 4 and on line 5"),
        ("tokenizers: {sp512: {}, sp512: {}}", "'sp512' is set twice on line 1"),
        ("corpus: a\ntext_separator: ###", "my.yaml:2: text_separator .*'###'.*\n.*in quotes"),
        ("text_separator: &sep", "leaves out '&sep'"),
        ("text_separator: !", "leaves out '!'"),
        ("tokenizers:\n  gpt2:\n    delimiter: #x", "my.yaml:3: delimiter has no value"),
        ("num_val_docs: 1:30", "'1:30' is not a count"),
        ("shard_size: 100.000", "'100.000' is not a count"),
    ],
)
def test_bad_settings_are_explained(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_values_mean_what_a_person_reads():
    settings = load(
        "num_val_docs: 0100\nshard_size: 0_900\nseed: 010\ntext_separator: '~'\nwhere:\n"
        "docs: None\nblends:  # None yet.\ntokenizers:\n  sp512:  # As it is."
    )
    assert (settings.num_val_docs, settings.shard_size, settings.seed) == (100, 900, 10)
    assert (settings.text_separator, settings.where, settings.docs) == ("~", None, None)


def test_our_reading_of_a_file_wins_over_snakemakes():
    text = "num_val_docs: 0100\ntext_separator: '~'\nseed: 1\n"
    text += "tokenizers: {sp512: {train_docs: 010}}"
    config = yaml.safe_load(text) | {"seed": 2}
    config["tokenizers"]["sp512"]["train_bytes"] = "null"
    settings = load(text, **config)
    assert (settings.num_val_docs, settings.text_separator, settings.seed) == (100, "~", 2)
    tokenizer = settings.tokenizers["sp512"]
    assert (tokenizer.train_docs, tokenizer.train_bytes) == (10, None)


def test_a_merged_key_may_be_overridden():
    text = "tokenizers:\n  bpe512: &a {train_docs: 1}\n  bpe600: {<<: *a, train_docs: 2}"
    assert load(text).tokenizers["bpe600"].train_docs == 2


def test_the_shipped_schema_is_current():
    assert json.loads((ROOT / "config/schema.json").read_text()) == Settings.model_json_schema()


def test_the_commented_config_shows_every_key_with_its_default():
    text = (ROOT / "config/config.yaml").read_text()
    config = yaml.safe_load(re.sub(r"(?m)^# (?= *(\w+:|- \{))", "", text))
    shown = [*config, *config["tokenizers"]["mine"], *config["blends"]["mix"]]
    assert sorted(shown) == sorted(KEYS)
    assert Settings(**config | {"tokenizers": {}, "blends": {}}) == Settings()


def test_the_manual_explains_every_key_and_no_other():
    text = (ROOT / "docs/configuration.md").read_text()
    first_cells = re.findall(
        r"(?m)^\| (`[^|]*)\|", text.split("## Environment")[0].split("## Keys")[1]
    )
    assert {key for cell in first_cells for key in re.findall(r"`(\w+)`", cell)} == set(KEYS)


@pytest.mark.parametrize("key", ["revision", "remote_root", "data_dir", "corpus"])
@pytest.mark.parametrize("written", ["1.10", "010", "2026-01-01"])
def test_text_is_taken_as_written_or_refused(key, written):
    with pytest.raises(InputError, match=rf"my.yaml:1: {key}: .*\nPut it in quotes"):
        load(f"{key}: {written}")
    assert str(getattr(load(f"{key}: '{written}'"), key)) == written


def test_a_revision_needs_something_on_the_hub():
    with pytest.raises(InputError, match="`revision` has no effect"):
        load("revision: v2\ndocs: mine.jsonl")
    for more in (
        "docs: hf://org/repo",
        "docs: mine.jsonl\nshards_from: published",
        "docs: mine.jsonl\ntokenizers: {sp1024: {model: published}}",
    ):
        assert load(f"revision: v2\n{more}").revision == "v2"


@pytest.mark.parametrize(
    "setting", ["transition: 5", "train_on: a.json", "extend: gpt2", "train_docs: 5"]
)
def test_a_ready_made_model_takes_no_training_setting(setting):
    with pytest.raises(InputError, match=f"`{setting.partition(':')[0]}` is for training"):
        load(f"tokenizers: {{mine: {{model: a.json, {setting}}}}}")

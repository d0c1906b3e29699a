"""Any config gives settings or a short message: seeded odd values, and damaged YAML."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from tokenshard.config.blend import BlendSettings
from tokenshard.config.loading import load_settings
from tokenshard.config.settings import Settings
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.errors import InputError

CASES = int(os.environ.get("FUZZ_CASES", 1000))
SCALARS = [
    *("0", "-1", "1e99", "1.5", ".nan", "-.inf", "0x_", "0b_", "0o9", "1:2:3", "9" * 120, "1e-9"),
    *("2026-13-45", "2026-01-01", "2026-01-01 25:61:61", "2001-01-01T00:00:00+99", "~", "no", "="),
    *("''", "<<", "~nobody-at-all/x", "x" * 5000, "sp512", "gpt2", "bpe", "all", "../x", "a,b"),
    *(r'"\0"', r'"\ud800"', r'"\udc80"', r'"\U99999999"', r'"\U00110000"', r'"\e[2J"', "٣", "²"),
    *("!!int x", "!!int ''", "!!float ''", "!!bool x", "!!timestamp x", "!!binary eA==", "!x y"),
    *("!!set {a}", "!!omap [a: b]", "!!pairs [a: b]", "!!int [1]", "!!str {a: b}", "!!map x"),
    *("!!python/name:os.sep", "*a", "&a [*a]", "&b {c: *b}", "{<<: 1}", "{[a]: b}", "[]", "{}"),
]
SPLICES = [*"[]{}:,&*!|>'\"%@`#?-\t\n \0\x7f\x85\ufeff", "---\n", "%YAML 9.9\n", "<<: ", ""]


def value(rng, depth=0):
    kind = rng.randrange(10 if depth < 2 else 8)
    if kind < 8:
        return rng.choice(SCALARS)
    items = [value(rng, depth + 1) for _ in range(rng.randrange(1, 3))]
    if kind == 8:
        return f"[{', '.join(items)}]"
    keys = ["a", "1", "vocab_size", "model_prefix", "name", "text_transform", "~"]
    return "{" + ", ".join(f"{rng.choice(keys)}: {item}" for item in items) + "}"


def config(rng):
    section, start, end = rng.choice(
        [
            (Settings, "", ""),
            (TokenizerSettings, "tokenizers: {sp512: {", "}}"),
            (TokenizerSettings, "tokenizers: {a: {kind: sentencepiece, vocab_size: 512, ", "}}"),
            (
                BlendSettings,
                "blends: {a: {tokenizer: a, phases: [{name: a, blend: a, tokens: 1}], ",
                "}}",
            ),
        ]
    )
    text = f"{start}{rng.choice(list(section.model_fields))}: {value(rng)}{end}\n"
    if rng.random() < 0.2:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(SPLICES) + text[at + rng.randrange(2) :]
    return text


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text):
    Path("my.yaml").write_text(text)
    return load_settings([Path("my.yaml")])


def test_any_config_gives_settings_or_a_short_message():
    accepted = 0
    for seed in range(CASES):
        try:
            settings = load(config(random.Random(seed)))
        except InputError as error:
            assert len(str(error)) < 3000, seed
        else:
            accepted += 1
            stored = json.dumps(settings.model_dump(mode="json"))  # As jobs are given it.
            assert Settings.model_validate(json.loads(stored)) == settings, seed
    assert CASES / 20 < accepted < CASES / 2


def multiplying(first, each):
    lines = (f"a{n + 1}: &a{n + 1} {each.replace('*', f'*a{n}')}" for n in range(25))
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("corpus: a\ntokenizers: &a {b: *a}", "my.yaml:2: .*\n.*no alias may contain itself"),
        (multiplying("[x]", "[*, *, *]"), r"my.yaml:\d+: this is too large"),
        (multiplying("{x: y}", "{a: *, b: *, c: *}"), "too large"),
        (multiplying("{x: y}", "{<<: [*, *, *]}"), "too deep"),
        (multiplying("x" * 10_000, "[*, *]"), "too large"),
        (multiplying("x", "[[[*]]]"), "too deep"),
        ("docs: " + "[" * 100_000, "too deep"),
        ("#" * 5_000_000, "too large"),
        ("shard_size: 0x" + "f" * 10_000, "my.yaml:1: shard_size: .* is not a count"),
        ("shard_size: " + "9" * 10_000, "my.yaml:1: .* is no int"),
        ("\nrevision: 2026-13-45", "my.yaml:2: .*'2026-13-45' is no timestamp.*\n.*quote it"),
        ("\n\ncorpus: \x01", "my.yaml:3: invalid YAML"),
        ("data_dir: ~nobody-at-all", "my.yaml:1: data_dir: .*no user's home"),
        ('docs: "a\\0"', "my.yaml:1: docs: a path has no NUL"),
        ("tokenizers: {sp512: {trainer_overrides: {a: 2026-01-01}}}", "put others in quotes"),
        ("variants: [" + "/, " * 1000 + "]", "995 more faults"),
    ],
    ids=lambda text: re.sub(r"\W+", "-", text[:24]),
)
def test_a_config_beyond_the_limits_is_refused(text, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(text)
    assert len(str(refusal.value)) < 1000


def test_values_that_another_program_parsed_have_the_same_limits():
    looped, multiplied = {}, ["x"]
    looped["tokenizers"] = looped
    for _ in range(25):
        multiplied = [multiplied] * 3
    for values in (looped, {"variants": multiplied}):
        with pytest.raises(InputError, match=r"config: .* too (deep|large)"):
            load_settings([], values)


def test_aliases_and_json_escapes_within_the_limits_are_read():
    text = 'tokenizers: {bpe512: &a {special_tokens: ["\\ud83d\\ude42"]}, bpe600: {<<: *a}}'
    assert load(text).tokenizers["bpe600"].special_tokens == ["🙂"]

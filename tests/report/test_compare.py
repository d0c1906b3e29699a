import csv
import json
import math
import re
from collections import Counter

import numpy as np
import pytest
from support import sentencepiece
from support.audit import without_lone_space
from support.documents import jsonl, write
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from typer.testing import CliRunner

from tokenshard import load_tokenizer
from tokenshard.cli import app
from tokenshard.errors import InputError
from tokenshard.report.comparison import gini, renyi_efficiency, unreachable

TEXTS = {"en": ["ab abc", "", "bc\n\nab  ab"], "zh": ["猫 猫", "é"]}
MERGES = [("a", "b"), ("b", "c"), ("a", "bc"), ("Ã", "©"), ("ç", "Į"), ("c", "Ġ"), ("x", "y")]
"""`abc` loses to `ab`, and `c ` crosses a split. `xy` is reachable, though no text here has it."""


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
    library = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, MERGES))
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    library.decoder = decoders.ByteLevel()
    library.save("bpe.json")
    for name, texts in TEXTS.items():
        write(tmp_path / f"{name}.jsonl", jsonl(texts))
    return lambda line: CliRunner().invoke(app, f"compare {line}", catch_exceptions=False).stdout


def test_the_measures_are_those_of_a_plain_count(compare):
    found = json.loads(compare("--tokenizer bpe.json byte260 --docs en=en.jsonl zh.jsonl --json"))
    library, uses = Tokenizer.from_file("bpe.json"), Counter()
    assert [(row["tokenizer"], row["source"]) for row in found["sources"]] == [
        (tokenizer, source)
        for tokenizer in ("bpe.json", "byte260")
        for source in ("en", "zh.jsonl")
    ]
    for row, texts, partial in zip(found["sources"], TEXTS.values(), [0, 4], strict=False):
        ids = [id for text in texts for id in library.encode(text).ids]
        size, words = len("".join(texts).encode()), len(" ".join(texts).split())
        assert (row["bytes"], row["tokens"], row["partial_tokens"]) == (size, len(ids), partial)
        assert (row["bytes_per_token"], row["round_trip"]) == (size / len(ids), 1)
        assert row["tokens_per_word"] == len(ids) / words
        uses.update(ids)
    bpe, bytes_ = found["tokenizers"]
    assert [library.id_to_token(id) for id in bpe["unreachable_ids"]] == ["abc", "cĠ"]
    assert (bpe["vocab_used"], bytes_["unreachable_tokens"]) == (len(uses), 0)
    entropy = math.log2(sum((n / uses.total()) ** 2.5 for n in uses.values())) / -1.5
    assert bpe["renyi_efficiency"] == pytest.approx(entropy / math.log2(263))
    assert bytes_["gini"] == (16 - 9) / (2 * 25)


def test_a_sentencepiece_model_loses_white_space_and_no_token(compare, tmp_path):
    model = sentencepiece.save(without_lone_space(), tmp_path)
    found = json.loads(compare(f"--tokenizer={model} --docs en.jsonl --json"))
    assert (found["sources"][0]["round_trip"], found["tokenizers"][0]["gini"]) == (2 / 3, None)
    tokenizer = load_tokenizer(model)
    assert unreachable(tokenizer, np.zeros(tokenizer.vocab_size, np.int64)) == []


def test_the_table_and_the_csv(compare, tmp_path):
    write(tmp_path / "lang=de/a.jsonl", b'{"text": "", "body": "ab"}')
    line = "--docs @all=en.jsonl --tokenizer byte260 --docs @all=zh.jsonl 猫=zh.jsonl"
    rows = list(csv.DictReader(compare(f"{line} --csv").splitlines()))
    assert [(row["source"], row["bytes"], row["vocab_size"]) for row in rows] == [
        ("'@all", "25", "260"),
        ("猫", "9", "260"),
    ]
    table = compare(line)
    assert table.splitlines()[2].split() == ["猫", "1.000"]
    assert re.search(r"Split a character +47.06%\nRound trip +100.0%", table)
    assert "parallel text" in table
    assert "\nlang=de " in compare("--tokenizer byte260 --docs lang=de --text-field body")
    with pytest.raises(InputError, match="lang=de: no document holds any text"):
        compare("--tokenizer byte260 --docs lang=de")


def test_the_matrix_has_ratios_to_the_baseline_and_the_worst_source(compare, tmp_path):
    load_tokenizer("bpe.json").save(tmp_path / "sweep/mine")
    line = "--tokenizer sweep/mine/tokenizer.json --baseline byte260 --docs zh=zh.jsonl"
    line += " @en=en.jsonl"
    library = Tokenizer.from_file("bpe.json")
    en, zh = (sum(len(library.encode(text).ids) for text in own) for own in TEXTS.values())
    assert (en, zh) == (11, 6)
    assert [row.split() for row in compare(line).split("\n\n")[1].splitlines()] == [
        ["Ratio", "to", "byte260", "byte260", "mine"],
        ["zh", "1.000", "1.500"],
        ["@en", "1.000", "1.455"],
        ["All", "sources", "1.000", "1.471"],
    ]
    rows = list(csv.DictReader(compare(f"{line} --csv").splitlines()))
    assert (float(rows[-1]["baseline_ratio"]), rows[-1]["worst_source"]) == (16 / 11, "'@en")
    # Bytes are equally dense everywhere, so only the ratio can make zh their worst source.
    line = "--tokenizer byte260 bpe.json --baseline bpe.json --docs en=en.jsonl zh=zh.jsonl --json"
    found = json.loads(compare(line))["tokenizers"]
    assert [(row["tokenizer"], row["baseline_ratio"], row["worst_source"]) for row in found] == [
        ("bpe.json", 1, "en"),
        ("byte260", 17 / 25, "zh"),
    ]


def test_the_ends_of_each_scale():
    assert (gini([7, 7, 7]), gini([0, 0, 0, 8]), gini([0, 0])) == (0, 0.75, None)
    assert renyi_efficiency(np.full(9, 4)) == pytest.approx(1)
    assert (renyi_efficiency(np.array([0, 5])), renyi_efficiency(np.zeros(2))) == (0, None)

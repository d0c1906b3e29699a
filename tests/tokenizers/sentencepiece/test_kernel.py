import itertools
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.sentencepiece import (
    ENGLISH,
    FOREIGN,
    SYMBOLS,
    assert_kernel_matches_library,
    awkward_texts,
    encode_all,
    mistral_model,
    save,
    train,
)

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers import load_tokenizer

TEXTS = [*ENGLISH[:5], *(text * 30 for text in FOREIGN), *awkward_texts(0, 800)]


@pytest.mark.parametrize("name", ["1024_bpe", "8192_bpe", "8192_caseops"])
def test_fineweb_models(fixtures, name):
    with (fixtures / "corpus/docs_selected.jsonl").open(encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    assert_kernel_matches_library(fixtures / f"tokenizers/fineweb_{name}.model", texts + TEXTS)


@pytest.mark.parametrize(
    "name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_241114.model.v7"]
)
def test_mistral_models(name):
    assert_kernel_matches_library(mistral_model(name), ENGLISH + TEXTS)


@pytest.mark.parametrize(
    "options",
    [
        *({"normalization_rule_name": name} for name in ["nfkc", "nfkc_cf", "nmt_nfkc_cf"]),
        {"normalization_rule_name": "identity", "user_defined_symbols": tuple(SYMBOLS)},
        {"user_defined_symbols": tuple(SYMBOLS), "control_symbols": ("=", "ing")},
        {"byte_fallback": False},
        {"byte_fallback": False, "character_coverage": 0.98, "bos_id": -1},
        {"split_by_whitespace": False},
        {"split_by_unicode_script": False, "split_by_number": False},
        {"split_digits": True, "character_coverage": 0.99},
        {"treat_whitespace_as_suffix": True},
        {"allow_whitespace_only_pieces": True, "remove_extra_whitespaces": False},
    ],
    ids=lambda options: "-".join(options),
)
def test_trainer_options(tmp_path, options):
    assert_kernel_matches_library(save(train(**options), tmp_path), TEXTS)


@pytest.mark.parametrize("rule", ["nmt_nfkc", "identity"])
@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)), ids=str)
def test_every_combination_of_whitespace_options(tmp_path, rule, flags):
    model = train(normalization_rule_name=rule, split_by_whitespace=False)
    spec = model.normalizer_spec
    spec.add_dummy_prefix, spec.remove_extra_whitespaces, spec.escape_whitespaces = flags[:3]
    model.trainer_spec.treat_whitespace_as_suffix = flags[3]
    assert_kernel_matches_library(save(model, tmp_path), TEXTS)


def test_a_users_own_normalization_rules(tmp_path):
    rules = {"th": "þ", "the": " T  H ", " a": "", "\t": " ", "\t\t": "tab", "e": "▁", "日月": "明"}
    rows = [[" ".join(f"{ord(c):X}" for c in text) for text in rule] for rule in rules.items()]
    (tmp_path / "rules.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    model = train(normalization_rule_tsv=str(tmp_path / "rules.tsv"))
    assert_kernel_matches_library(save(model, tmp_path), TEXTS)


@pytest.mark.parametrize("scores", [[-1.0], [0.0, -0.0], [-2.5, -0.0, 0.0, 1.0, 3e38], range(500)])
def test_tied_and_disordered_scores(tmp_path, scores):
    model, rng = train(split_by_whitespace=False), random.Random(0)
    for piece in model.pieces:
        piece.score = rng.choice(scores)
    assert_kernel_matches_library(save(model, tmp_path), TEXTS)


def test_a_model_without_a_space(tmp_path):
    model = train()
    kept = [piece for piece in model.pieces if "▁" not in piece.piece]
    del model.pieces[:]
    model.pieces.extend(kept)
    assert_kernel_matches_library(save(model, tmp_path), TEXTS)


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_ids_wider_than_16_bits(tmp_path, byte_fallback):
    model = train(byte_fallback=byte_fallback)
    pieces = list(model.pieces)
    del model.pieces[:]
    for number in range(2**16):
        model.pieces.add(piece=f"<spare{number}>", type="CONTROL")
    model.pieces.extend(pieces)
    path = save(model, tmp_path)
    assert load_tokenizer(path).encode("the").dtype == np.uint32
    assert_kernel_matches_library(path, TEXTS)


def test_every_character(tmp_path):
    characters = [chr(point) for point in range(0x1FC00) if not 0xD800 <= point < 0xE000]
    texts = ["e".join(characters[at : at + 999]) for at in range(0, len(characters), 999)]
    assert_kernel_matches_library(save(train(), tmp_path), texts)


@pytest.mark.parametrize("rule", ["nmt_nfkc", "identity"])
def test_rules_and_spaces_at_the_edge_of_a_chunk(tmp_path, rule):
    tails = ["e\u0301", "\u1100\u1161\u11a8", "   ", " ▁ ▁", "<br>", "\x01 \x01", "Съешь же ещё"]
    texts = [
        ("word " * 900)[:length] + tail + ending
        for length in range(4080, 4100)
        for tail in tails
        for ending in ("", "x")
    ]
    model = train(normalization_rule_name=rule, user_defined_symbols=("<br>",))
    assert_kernel_matches_library(save(model, tmp_path), texts)


def test_long_runs(tmp_path):
    model = train(allow_whitespace_only_pieces=True, remove_extra_whitespaces=False)
    rng = random.Random(0)
    runs = [unit * 20_001 for unit in ["*", " ", "s", "▁", "in", "ﷺ", "\u0301", "天地"]]
    runs += ["".join(rng.choices("etaoins", k=50_000))]
    for model.normalizer_spec.remove_extra_whitespaces in (False, True):
        assert_kernel_matches_library(save(model, tmp_path), runs + [f"a{run}a" for run in runs])


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_a_run_without_a_cut_needs_memory_only_for_itself_and_its_ids(tmp_path):
    script = """
import re, sys
from tokenshard.documents.batch import Batch
from tokenshard.tokenizers import load_tokenizer

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

tokenizer, batch = load_tokenizer(sys.argv[1]), Batch.from_texts(["*" * 10_000_000])
before = peak()
ids = tokenizer.encode_batch(batch).ids
print(peak() - before, tokenizer.decode(ids[1:]) == "*" * 10_000_000)
"""
    command = [sys.executable, "-c", script, save(train(), tmp_path)]
    growth, round_trip = subprocess.check_output(command, text=True).split()
    assert int(growth) < 45_000_000
    assert round_trip == "True"


def test_more_words_than_the_cache_holds(tmp_path):
    tokenizer = load_tokenizer(save(train(), tmp_path))
    letters = np.random.default_rng(0).choice(list(b"etaoinsrl "), 4_000_000).astype(np.uint8)
    texts = [chunk.tobytes().decode() for chunk in letters.reshape(1000, -1)]
    expected = tokenizer.reference_encode(texts)
    assert encode_all(tokenizer, texts * 2) == expected * 2


def test_threads_share_a_tokenizer_and_leave_their_caches_behind(tmp_path):
    tokenizer = load_tokenizer(save(train(), tmp_path))
    expected = tokenizer.reference_encode(TEXTS)
    for _ in range(3):
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(encode_all, [tokenizer] * 6, [TEXTS] * 6)) == [expected] * 6
    assert len(tokenizer.workers.idle) <= 3


@pytest.mark.parametrize("offsets", [[], [-1, 2], [0, 9], [0, 3, 2]])
def test_a_batch_that_points_outside_its_text_is_refused(tmp_path, offsets):
    batch = Batch(Batch.from_texts(["four"]).text, np.array(offsets, np.int64))
    with pytest.raises(ValueError, match="batch"):
        load_tokenizer(save(train(), tmp_path)).encode_batch(batch)

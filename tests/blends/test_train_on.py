import shutil
from collections import Counter
from contextlib import chdir

import pytest
from support.blends import lowest, text_hash, texts, without

from tokenshard.sources.sample_text import SampleText
from tokenshard.steps.samples import DrawSample

A, B, C = texts("a", 300), texts("b", 100, 80), texts("c", 13)


def allowed(documents, held=()):
    """No sample of a blend file has the lowest hundredth of the hashes."""
    return [text for text in without(documents, held) if text_hash(text) >= 2**64 // 100]


def sample(project, weights, **settings):
    train_on = project.blend_file("languages.json", weights)
    project.config["tokenizers"] = {"bpe300": {"train_on": train_on, **settings}}
    return project.sample("bpe300")


def sizes(documents):
    return {s: sum(len(text) for text in documents if text[0] == s) for s in "abc"}


@pytest.fixture(autouse=True)
def one_phase(project):
    project.phases(({"a": 1, "b": 1, "c": 0}, 1000))


def test_weights_are_shares_of_bytes_and_a_small_source_repeats(project):
    documents = sample(project, {"a": 6, "b": 3, "c": 1}, train_bytes=8000)
    found = sizes(documents)
    assert 4740 < found["a"] <= 4800 and 2100 < found["b"] <= 2400 and 740 < found["c"] <= 800
    assert {text[0] for text, count in Counter(documents).items() if count > 1} == {"c"}
    assert documents == allowed(documents)

    project.config |= {"range_size": 500, "data_dir": "other"}
    assert sample(project, {"a": 6, "b": 3, "c": 1}, train_bytes=8000) == documents


def test_the_best_stocked_source_is_read_once(project, capsys):
    documents = sample(project, {"a": 1, "c": 1})
    assert Counter(documents) == Counter(allowed(A) + allowed(C) * 4)
    assert "(c): its share is" in capsys.readouterr().err


def test_a_span_of_one_document_is_sampled_like_any_other(project):
    project.source("d", documents := [*lowest(A), *A[:5]])
    project.config["range_size"] = 1
    assert sample(project, {"d": 1}) == allowed(documents) != documents


def test_train_docs_is_shared_out_too(project):
    documents = sample(project, {"a": 3, "b": 1}, train_docs=40)
    assert Counter(text[0] for text in documents) == {"a": 30, "b": 10}


def test_validation_is_held_out_under_any_path(project):
    project.blend["tokenizer"] = "bpe300"
    project.blend["val_docs"] = 30
    found = sample(project, {"[ab]/*.jsonl": 1})
    assert found == allowed(A, lowest(A, 30)) + allowed(B, lowest(B, 30))


def test_a_blend_that_has_another_tokenizer_never_changes_the_sample(project):
    project.blend["val_docs"] = 30
    assert sample(project, {"a/*.jsonl": 1}) == allowed(A)


def test_the_validation_of_docs_is_held_out_too(project):
    project.config |= {"docs": "./a", "num_val_docs": 10}  # Its first file has only two.
    assert sorted(sample(project, {"a": 1})) == sorted(allowed(A[10:]))
    project.config["num_val_docs"] = 200
    assert sorted(sample(project, {"a": 1})) == sorted(allowed(A[200:]))


def test_absent_docs_do_not_stop_a_sample(project):
    project.config["docs"] = "absent.jsonl"
    assert sorted(sample(project, {"a": 1})) == sorted(allowed(A))


@pytest.mark.parametrize("docs", ["a", "copy"])
def test_a_dataset_is_never_validated_on_what_was_sampled(project, docs):
    shutil.copytree(project.folder / "a", project.folder / "copy")
    project.config |= {"docs": docs, "num_val_docs": 10, "shard_size": 10**6}
    assert sample(project, {"a": 1}) == allowed(A[10:])
    project.make("datasets/fineweb10B_bpe300")


@pytest.mark.parametrize("blend_file", ["p1.json", "languages.json"])
def test_parallel_text_is_the_valid_list_whatever_else_is_held_out(project, blend_file):
    train, valid = ([{"name": n, "path": n + suffix} for n in "ab"] for suffix in ("", "-dev"))
    project.source("a-dev", ["one", "two"])
    project.source("b-dev", ["un", "deux"])
    project.blend.update(tokenizer="bpe300", val_docs=None)
    project.blend["phases"][0]["blend"] = blend_file
    project.blend_file("languages.json", {"train": train, "valid": valid})
    project.config["tokenizers"] = {"bpe300": {"train_on": "languages.json", "parity": {}}}
    project.sample("bpe300")
    with chdir(project.folder):
        passages = project.new_build().get(DrawSample, "bpe300").text.passages
        found = [list(SampleText([each]).documents().texts()) for each in passages[2:]]
    assert found == [["one", "two"], ["un", "deux"]]

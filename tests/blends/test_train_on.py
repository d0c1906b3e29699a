import shutil
from collections import Counter
from contextlib import chdir

import pytest
from support.blends import texts

from tokenshard.steps.samples import BlendSample


def sample(project, weights, **settings):
    train_on = project.blend_file("languages.json", weights)
    project.config["tokenizers"] = {"bpe300": {"train_on": train_on, **settings}}
    project.make(lambda build: [BlendSample(build, "bpe300").step])
    with chdir(project.folder):
        return list(BlendSample(project.new_build(), "bpe300").text.documents().texts())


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
    assert not set(documents) & {*texts("a", 3), *texts("b", 3, 80), *texts("c", 3)}

    project.config |= {"range_size": 500, "data_dir": "other"}
    assert sample(project, {"a": 6, "b": 3, "c": 1}, train_bytes=8000) == documents


def test_the_best_stocked_source_is_read_once(project, capsys):
    documents = sample(project, {"a": 1, "c": 1})
    assert Counter(documents) == Counter(texts("a", 300)[3:] + texts("c", 13)[3:] * 4)
    assert "(c): its share is" in capsys.readouterr().err


def test_train_docs_is_shared_out_too(project):
    documents = sample(project, {"a": 3, "b": 1}, train_docs=40)
    assert Counter(text[0] for text in documents) == {"a": 30, "b": 10}


def test_validation_is_held_out_under_any_path(project):
    project.blend["tokenizer"] = "bpe300"
    assert set(sample(project, {"[ab]/*.jsonl": 1})) == {
        *texts("a", 300)[3:],
        *texts("b", 100, 80)[3:],
    }


def test_and_by_a_blend_that_has_another_tokenizer(project):
    assert sorted(sample(project, {"a/*.jsonl": 1})) == sorted(texts("a", 300)[3:])


def test_the_validation_of_docs_is_held_out_too(project):
    project.config |= {"docs": "./a", "num_val_docs": 10}  # Its first file has only two.
    assert sorted(sample(project, {"a": 1})) == sorted(texts("a", 300)[10:])
    project.config["num_val_docs"] = 200
    assert sorted(sample(project, {"a": 1})) == sorted(texts("a", 300)[200:])


def test_absent_docs_do_not_stop_a_sample(project):
    project.config["docs"] = "absent.jsonl"
    assert sorted(sample(project, {"a": 1})) == sorted(texts("a", 300)[3:])


@pytest.mark.parametrize(("docs", "warned"), [("a", False), ("copy", True)])
def test_a_dataset_warns_if_its_validation_was_sampled(project, capsys, docs, warned):
    shutil.copytree(project.folder / "a", project.folder / "copy")
    project.config |= {"docs": docs, "num_val_docs": 10, "shard_size": 10**6}
    sample(project, {"a": 1})
    project.make("datasets/fineweb10B_bpe300")
    assert ("trained on validation documents" in capsys.readouterr().err) == warned

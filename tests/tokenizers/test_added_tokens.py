"""Added tokens that only the settings beside a model list, against transformers."""

import json

import pytest
from support import bytelevel, sentencepiece
from support.model_files import assert_same_ids, auto_tokenizer

from tokenshard import load_tokenizer
from tokenshard.errors import InputError
from tokenshard.tokenizers import content_hash, export, folders

TEXTS = ["a<think>", "the <think> of <think><think>it", "a <|im_end|> is text", "a <thin"]


def write_bpe(folder):
    return bytelevel.write_tokenizer(folder / "tokenizer.json"), "PreTrainedTokenizerFast"


def write_sentencepiece(folder):
    model = sentencepiece.train(normalization_rule_name="identity", add_dummy_prefix=True)
    return sentencepiece.save(model, folder).rename(folder / "tokenizer.model"), "LlamaTokenizer"


@pytest.mark.parametrize("write", [write_bpe, write_sentencepiece])
@pytest.mark.parametrize("where", [folders.CONFIG, folders.ADDED_TOKENS])
def test_they_load_as_in_transformers(write, where, tmp_path):
    model, name = write(tmp_path)
    size, before = load_tokenizer(model).vocab_size, content_hash(model)
    config = {"tokenizer_class": name, "eos_token": "<|im_end|>"}
    if where == folders.CONFIG:
        config["added_tokens_decoder"] = {
            size + 1: {"content": "<|im_end|>", "special": True, "normalized": False},
            size: {"content": "<think>", "special": False, "normalized": False},
        }
    else:
        (tmp_path / where).write_text(json.dumps({"<|im_end|>": size + 1, "<think>": size}))
    (tmp_path / folders.CONFIG).write_text(json.dumps(config))
    ours, theirs = load_tokenizer(tmp_path), auto_tokenizer(tmp_path)
    assert ours.vocab_size == len(theirs) == size + 2
    assert ours.special_tokens["<|im_end|>"] == theirs.eos_token_id
    assert_same_ids(ours, theirs, TEXTS)
    assert [ours.encode(text).tolist() for text in TEXTS] == ours.reference_encode(TEXTS)
    assert ours.decode(ours.encode(TEXTS[1])) == TEXTS[1]
    assert content_hash(model) != before
    alone = export(tmp_path, tmp_path / "alone")[0]
    assert_same_ids(load_tokenizer(alone), theirs, TEXTS)


@pytest.mark.parametrize(
    "listed", [[1], {"x": {"content": "a"}}, {"9": "a"}, {"9": {}}, {"9": {"content": "\ud800"}}]
)
def test_a_damaged_list_is_refused(listed, tmp_path):
    write_bpe(tmp_path)
    (tmp_path / folders.CONFIG).write_text(json.dumps({"added_tokens_decoder": listed}))
    with pytest.raises(InputError, match=r"tokenizer_config\.json"):
        load_tokenizer(tmp_path)

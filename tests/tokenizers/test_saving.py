"""Saved folders, in transformers and in tokenshard; pickles; and the rest of the Python API."""

import json
import multiprocessing
import pickle
import shutil
import unicodedata

import pytest
from support import bytelevel, sentencepiece
from support.model_files import assert_same_ids, auto_tokenizer, write_pair, write_tekken
from support.training import prose, write_documents

from tokenshard import load_tokenizer, train_tokenizer
from tokenshard.errors import InputError
from tokenshard.tokenizers import Options, base, load, locate

TEXTS = [*prose(3, docs=20), *bytelevel.awkward_texts(60), *sentencepiece.awkward_texts(0, 200)]


def ids_of(tokenizer):
    return [ids.tolist() for ids in tokenizer.encode_batch(TEXTS)]


@pytest.fixture(scope="module", params=["bpe", "superbpe", "sentencepiece"])
def trained(request):
    return train_tokenizer(iter(prose(1)), kind=request.param, vocab_size=700, threads=1)


@pytest.mark.parametrize("model_type", [None, "gpt2", "gpt_neox", "llama", "qwen3"])
def test_transformers_gives_our_ids(trained, model_type, tmp_path, capsys):
    if model_type:
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    trained.save(tmp_path)
    assert "Warning" not in capsys.readouterr().err
    theirs = auto_tokenizer(tmp_path)
    assert_same_ids(trained, theirs, TEXTS if model_type is None else TEXTS[:30])
    assert (theirs.bos_token_id, theirs.eos_token_id) == (trained.bos_id, trained.eos_id)
    assert theirs.pad_token_id == trained.special_tokens.get("<pad>", trained.eos_id)
    assert len(theirs) == trained.vocab_size
    ids = trained.encode("A word , isn't 世界 ☃")
    assert theirs.decode(ids) == trained.decode(ids)


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_5"])
def test_a_folder_whose_model_type_imposes_its_pattern_is_refused(model_type, tmp_path):
    tokenizer = train_tokenizer(prose(1, docs=50), kind="superbpe", vocab_size=400, transition=50)
    tokenizer.save(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    with pytest.raises(AssertionError, match="texts differ"):
        assert_same_ids(tokenizer, auto_tokenizer(tmp_path), TEXTS[:20])
    with pytest.raises(InputError, match="by that model's own pattern"):
        tokenizer.save(tmp_path)


def composable_texts():
    """Every character that normalizing changes, alone, decomposed, and before a mark."""
    characters = [c for c in bytelevel.EVERY_CHARACTER[:0x1F200] if unicodedata.decomposition(c)]
    characters += map(chr, range(0xAC00, 0xD7A4, 97))
    cases = [f"{c} {unicodedata.normalize('NFD', c)}{c}\u0323" for c in characters]
    cases += ["\ufdd0\ufdd1 \ufdd2\ufdd3\u0301", "\u0644\u0651\u064e", "e\x01\u0301", "ㄱㅏ"]
    cases += ["\U000105d2\u0307", "\xa0\u1ad0"]  # Newer than some of the libraries' tables.
    return ["".join(cases[start : start + 50]) for start in range(0, len(cases), 50)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalization_rule_name": "nmt_nfkc_cf", "remove_extra_whitespaces": False},
        {"normalization_rule_name": "identity", "byte_fallback": False},
        {"user_defined_symbols": ("<b>", "<br>", "\ue001", "the")},
    ],
)
def test_sentencepiece_normalizes_alike_in_transformers(options, tmp_path, capsys):
    tokenizer = load_tokenizer(sentencepiece.save(sentencepiece.train(**options), tmp_path))
    tokenizer.save(tmp_path / "saved")
    assert not capsys.readouterr().err
    texts = [*TEXTS, "the<s>the<0x41><b>\u0338"] if options else composable_texts()
    assert_same_ids(tokenizer, auto_tokenizer(tmp_path / "saved"), texts)


def assert_transformers_stops(folder):
    with pytest.raises(ValueError, match="load this with tokenshard"):
        auto_tokenizer(folder)


@pytest.mark.parametrize(
    ("options", "transform", "message"),
    [
        ({"model_type": "unigram"}, None, "only for a BPE or character model"),
        ({"user_defined_symbols": ("\n",)}, None, "normalizes user-defined symbols"),
        ({"model_type": "word"}, None, "only for a BPE or character model"),
        ({}, "caseops", "does not apply the text transform caseops"),
    ],
)
def test_transformers_stops_where_it_would_differ(options, transform, message, tmp_path, capsys):
    path = sentencepiece.save(sentencepiece.train(**options), tmp_path)
    tokenizer = load(path, Options(text_transform=transform))
    tokenizer.save(tmp_path / "saved")
    assert message in capsys.readouterr().err
    assert_transformers_stops(tmp_path / "saved")
    assert ids_of(load_tokenizer(tmp_path / "saved")) == ids_of(tokenizer)


def test_it_stops_for_merged_pieces_of_equal_score(tmp_path, capsys):
    model = load_tokenizer(sentencepiece.save(sentencepiece.train(), tmp_path)).model
    for text in ("甲", "乙", "丙", "乙丙", "甲乙"):
        model.pieces.add(piece=text, score=0)
    (tmp_path / "merged.model").write_bytes(model.SerializeToString())
    load_tokenizer(tmp_path / "merged.model").save(tmp_path / "saved")
    assert "equal scores" in capsys.readouterr().err
    assert_transformers_stops(tmp_path / "saved")
    (plain := load_tokenizer(sentencepiece.save(sentencepiece.train(), tmp_path))).save(
        tmp_path / "saved"
    )
    assert_same_ids(plain, auto_tokenizer(tmp_path / "saved"), ["Its config is replaced."])


def test_transformers_cannot_load_a_byte_level_model_without_its_transform(tmp_path):
    tokenizer = train_tokenizer(prose(1, docs=20), vocab_size=300, text_transform="caseops")
    tokenizer.save(tmp_path)
    assert not (tmp_path / "tokenizer.json").exists()
    assert ids_of(load_tokenizer(tmp_path)) == ids_of(tokenizer)


def test_a_converted_file_stands_for_its_model_until_it_is_changed(tmp_path):
    load_tokenizer(sentencepiece.save(sentencepiece.train(), tmp_path)).save(tmp_path)
    assert locate(tmp_path).name == "tokenizer.model"
    theirs = auto_tokenizer(tmp_path)
    theirs.add_tokens(["<new>"])
    theirs.save_pretrained(tmp_path)
    assert load_tokenizer(tmp_path).encode("<new>").tolist()[-1] == len(theirs) - 1


def boundless(folder):
    train_tokenizer(prose(1, docs=30), kind="boundless", vocab_size=300).save(folder)
    return folder


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: "byte260",
        lambda folder: bytelevel.write_tokenizer(folder / "mine.json"),
        lambda folder: write_tekken(folder / "mine.json"),
        lambda folder: sentencepiece.save(sentencepiece.train(model_type="unigram"), folder),
        write_pair,
        boundless,
    ],
)
def test_any_tokenizer_is_saved_and_pickled_after_its_files_are_gone(write, tmp_path):
    (source := tmp_path / "source").mkdir()
    tokenizer = load(write(source), Options(end_token="7", text_transform="caseops"))
    shutil.rmtree(source)
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert (copy.bos_id, copy.eos_id) == (tokenizer.bos_id, 7)
    assert pickle.dumps(copy) == pickle.dumps(tokenizer)  # `datasets.map` caches by this.
    tokenizer.save(tmp_path / "saved")
    saved = load_tokenizer(tmp_path / "saved")
    assert ids_of(copy) == ids_of(saved) == ids_of(tokenizer)
    assert (saved.bos_id, saved.eos_id) == (tokenizer.bos_id, 7)


def test_a_tokenizer_works_in_other_processes(tmp_path):
    tokenizer = load_tokenizer(bytelevel.write_tokenizer(tmp_path / "tokenizer.json"))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert [ids.tolist() for ids in pool.map(tokenizer.encode, TEXTS)] == ids_of(tokenizer)


def test_saving_keeps_a_models_own_config_but_for_the_tokens_chosen(tmp_path):
    path = bytelevel.write_tokenizer(tmp_path / "tokenizer.json")
    config = {"chat_template": "{{ messages }}", "bos_token": None, "eos_token": "<|endoftext|>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    load(path, Options(end_token="!")).save(tmp_path / "saved")
    saved = tmp_path / "saved" / "tokenizer_config.json"
    assert json.loads(saved.read_text()) == config | {"eos_token": "!"}
    with pytest.raises(InputError, match=r"tokenizer_config\.json: this belongs to another"):
        train_tokenizer(prose(1, docs=5), vocab_size=270).save(saved.parent)


def test_saving_never_leaves_another_tokenizer_in_front(tmp_path):
    path = bytelevel.write_tokenizer(tmp_path / "tokenizer.json")
    with pytest.raises(InputError, match="or in its place"):
        load_tokenizer("byte260").save(tmp_path)
    assert list(tmp_path.iterdir()) == [path]
    path = sentencepiece.save(sentencepiece.train(), tmp_path)
    for transform in (None, "caseops", None):
        load(path, Options(text_transform=transform)).save(tmp_path / "saved")
        assert bool(load_tokenizer(tmp_path / "saved").transform) == bool(transform)
        assert (tmp_path / "saved/tokenizer.json").exists() != bool(transform)


def test_saving_warns_until_a_token_is_chosen(tmp_path, capsys):
    settings = {"vocab_size": 270, "special_tokens": ["<a>", "<b>"]}
    train_tokenizer(prose(1, docs=5), **settings).save(tmp_path)
    assert "no start, end or padding token" in capsys.readouterr().err
    train_tokenizer(prose(1, docs=5), end_token="<b>", **settings).save(tmp_path)
    assert "Warning" not in capsys.readouterr().err
    assert load_tokenizer(tmp_path).eos_id == 269
    assert load_tokenizer(tmp_path, delimiter="<a>").bos_id == 268


@pytest.mark.parametrize("name", ["file", "file/below"])
def test_saving_onto_a_file_is_refused(name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file: this is a file"):
        load_tokenizer("byte260").save(tmp_path / name)


@pytest.mark.parametrize("text", [["a"], b"a", None])
def test_encode_refuses_what_is_not_a_string(text):
    with pytest.raises(InputError, match="Give one str"):
        load_tokenizer("byte260").encode(text)


@pytest.mark.parametrize("threads", [1, 3])
def test_encode_batch_gives_each_texts_ids_in_order(trained, threads, monkeypatch):
    monkeypatch.setattr(base, "_BATCH_CHARACTERS", 500)
    batch = trained.encode_batch(iter(TEXTS), threads)
    assert [ids.tolist() for ids in batch] == [trained.encode(text).tolist() for text in TEXTS]
    assert trained.encode_batch([]) == []
    spelled = trained.token_bytes()
    assert b"".join(spelled[index] for index in trained.encode("a bé ☃")) == "a bé ☃".encode()


@pytest.mark.parametrize("texts", ["one text", ["a", None], [b"a"]])
def test_encode_batch_refuses_what_is_not_several_strings(texts):
    with pytest.raises(InputError):
        load_tokenizer("byte260").encode_batch(texts)


def test_training_on_strings_is_training_on_a_file_of_them(tmp_path):
    texts, settings = prose(2, docs=60), {"vocab_size": 400, "special_tokens": ["<s>", "</s>"]}
    from_file = train_tokenizer(write_documents(tmp_path / "docs.jsonl", texts), **settings)
    limited = train_tokenizer([*texts, *prose(3)], train_docs=60, **settings)
    assert limited.token_bytes() == from_file.token_bytes()
    assert (limited.bos_id, limited.eos_id) == (398, 399)


def test_train_tokenizer_extends_a_path(tmp_path):
    path = bytelevel.write_tokenizer(tmp_path / "tokenizer.json")
    size = load_tokenizer(path).vocab_size + 1
    assert train_tokenizer(["жжж жжж"], vocab_size=size, extend=path).vocab_size == size


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        ([], {}, "no text to train on"),
        ([{"text": "a"}], {}, "Text 0 is of type dict"),
        (["a"], {"patern": "gpt2"}, "Did you mean 'pattern'"),
        (["a"], {"tau": 0.5}, "`tau` does not apply"),
        (["a"], {"kind": "wordpiece"}, "kind: Input should be"),
        (["a"], {"text_field": "body"}, "concerns files"),
        ([], {"end_token": "<|endoftxt|>"}, "not among the special tokens"),
        ([], {"kind": "sentencepiece", "delimiter": "<bos>"}, "not among the special tokens"),
        ([], {"kind": "boundless", "delimiter": 300}, "outside a vocabulary of 300"),
    ],
)
def test_train_tokenizer_explains_mistakes(texts, settings, message):
    with pytest.raises(InputError, match=message):
        train_tokenizer(texts, vocab_size=300, **settings)

"""Each form in which a tokenizer is shipped gives the ids of its makers' library."""

import base64
import importlib.util
import json
import pickle
import unicodedata
from pathlib import Path

import pytest
import tiktoken
from support import sentencepiece
from support.bytelevel import awkward_texts, learned_merges, write_tokenizer
from support.model_files import assert_same_ids, auto_tokenizer, write_pair, write_tekken

from tokenshard.errors import InputError
from tokenshard.tokenizers import Options, content_hash, export, load, load_tokenizer, locate
from tokenshard.tokenizers.bytelevel.model_files import rank_file
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary

TEXTS = [*awkward_texts(120), "Cafe\u0301 12345 <think> <|im_end|>"]


def ids_of(tokenizer, texts=TEXTS):
    return [ids.tolist() for ids in tokenizer.encode_batch(texts)]


def packaged(package, name):
    spec = importlib.util.find_spec(package)
    if spec is None:
        pytest.skip(f"{package}, which ships this file, is not installed")
    return Path(spec.submodule_search_locations[0]) / name


def in_tiktoken(ranks, pattern):
    return tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


@pytest.mark.parametrize("real", [False, True])
def test_tekken_ids_are_the_ranks_that_fit_after_the_special_tokens(real, tmp_path):
    path = sentencepiece.mistral_model("tekken_240718.json") if real else tmp_path / "any name"
    document = json.loads((path if real else write_tekken(path)).read_bytes())
    config = document["config"]
    size, reserved = config["default_vocab_size"], config["default_num_special_tokens"]
    entries = document["vocab"][: size - reserved]
    ranks = {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in entries}
    theirs = in_tiktoken(ranks, config["pattern"])
    tokenizer = load_tokenizer(path)
    assert ids_of(tokenizer) == [[n + reserved for n in theirs.encode(text)] for text in TEXTS]
    assert (tokenizer.vocab_size, tokenizer.bos_id, tokenizer.eos_id) == (size, 1, 2)
    assert tokenizer.decode([3, 20]) == "[INST]<SPECIAL_20>"
    assert tokenizer.library_reason is None


def test_a_tekken_file_may_list_its_special_tokens(tmp_path):
    tokenizer = load_tokenizer(write_tekken(tmp_path / "tekken.json", listed=["</s>", "x", "<s>"]))
    assert (tokenizer.bos_id, tokenizer.eos_id) == (2, 0)
    with pytest.raises(InputError, match="does not list"):
        load_tokenizer(write_tekken(tmp_path / "tekken.json", unused=-1))


@pytest.mark.parametrize("version", ["llama3", "llama4"])
def test_llamas_rank_files_are_recognised(version):
    tokenizer = load_tokenizer(packaged("llama_models", version))
    theirs = importlib.import_module(f"llama_models.{version}.tokenizer").Tokenizer.get_instance()
    assert ids_of(tokenizer) == [theirs.encode(text, bos=False, eos=False) for text in TEXTS]
    assert tokenizer.special_tokens == theirs.special_tokens
    assert (tokenizer.bos_id, tokenizer.eos_id) == (theirs.bos_id, theirs.eos_id)


def test_qwens_rank_file_is_recognised_unless_a_pattern_is_given():
    path = packaged("qwen_agent", "utils/qwen.tiktoken")
    lines = map(bytes.split, path.read_bytes().splitlines())
    theirs = in_tiktoken({base64.b64decode(text): int(rank) for text, rank in lines}, patterns.QWEN)
    tokenizer = load_tokenizer(path.parent)
    assert ids_of(tokenizer) == [theirs.encode(unicodedata.normalize("NFC", t)) for t in TEXTS]
    assert (tokenizer.bos_id, tokenizer.vocab_size) == (151643, 151851)
    assert ids_of(load(path, Options(pattern=patterns.QWEN))) == list(map(theirs.encode, TEXTS))


@pytest.mark.parametrize("pattern", [patterns.QWEN, r"\p{L}+"])
def test_a_rank_file_takes_a_normalizer(pattern, tmp_path):
    vocabulary = Vocabulary.from_merges(learned_merges(patterns.GPT2))
    rank_file.write(vocabulary, tmp_path / "ranks")
    theirs = in_tiktoken(rank_file.ranks_of(vocabulary), pattern)
    [bundle] = export(tmp_path / "ranks", tmp_path, Options(pattern=pattern, normalizer="nfc"))
    expected = [theirs.encode(unicodedata.normalize("NFC", text)) for text in TEXTS]
    assert ids_of(load_tokenizer(bundle)) == expected


@pytest.mark.parametrize(
    "options", [Options(pattern="gpt2"), Options(normalizer="nfc"), Options(special_tokens=("a",))]
)
def test_a_complete_model_refuses_what_only_a_rank_file_lacks(options, tmp_path):
    for path in write_tokenizer(tmp_path / "tokenizer.json"), write_tekken(tmp_path / "tekken"):
        with pytest.raises(InputError, match=f"Remove `{next(iter(options.additions))}`"):
            load(path, options)


def added(text, **flags):
    return {"content": text, "special": False, "normalized": False} | flags


@pytest.mark.parametrize(
    "config",
    [
        {"tokenizer_class": "GPT2Tokenizer"},
        {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True},
        {"tokenizer_class": "GPTNeoXTokenizer"},
        {
            "tokenizer_class": "Qwen2Tokenizer",
            "added_tokens_decoder": {
                "856": added("<|endoftext|>", special=True),
                "857": added("<|im_end|>", special=True),
                "858": added("<think>"),
            },
        },
        {
            "tokenizer_class": "GPT2Tokenizer",
            "added_tokens_decoder": {"857": added("<think>", lstrip=True)},
        },
    ],
)
def test_a_pair_of_files_gives_the_ids_of_transformers(config, tmp_path):
    write_pair(tmp_path, config=config)
    assert_same_ids(load_tokenizer(tmp_path), auto_tokenizer(tmp_path), TEXTS)


def test_an_older_pair_lists_its_added_tokens_apart(tmp_path):
    write_pair(tmp_path, config={"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|im_end|>"})
    before = content_hash(tmp_path)
    (tmp_path / "added_tokens.json").write_text('{"<think>": 858, "<|im_end|>": 857}')
    assert content_hash(tmp_path) != before
    assert_same_ids(load_tokenizer(tmp_path), auto_tokenizer(tmp_path), TEXTS)


def test_a_bare_pair_has_gpt2s_pattern_however_it_is_named_or_saved(tmp_path):
    expected = ids_of(load_tokenizer(write_tokenizer(tmp_path / "whole.json")))
    merges = write_pair(tmp_path) / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b"\r\n"))
    for location in tmp_path, merges, tmp_path / "vocab.json":
        assert ids_of(load_tokenizer(location)) == expected
    merges.rename(tmp_path / "vocab.bpe")
    with pytest.raises(InputError, match="no merges lie beside it"):
        load_tokenizer(tmp_path)
    tokenizer = load_tokenizer((tmp_path / "vocab.json").rename(tmp_path / "encoder.json"))
    assert ids_of(pickle.loads(pickle.dumps(tokenizer))) == expected
    assert tokenizer.bos_id == 856


def test_a_pair_takes_the_pattern_of_its_own_tokenizer_json_and_of_no_other(tmp_path):
    plain, merges = ids_of(load_tokenizer(write_pair(tmp_path))), learned_merges(patterns.GPT2)
    own = write_tokenizer(tmp_path / "tokenizer.json", patterns.O200K, merges=merges)
    assert ids_of(load_tokenizer(tmp_path / "vocab.json")) == ids_of(load_tokenizer(own)) != plain
    write_tokenizer(own, patterns.O200K, merges=merges[:-1])
    assert ids_of(load_tokenizer(tmp_path / "vocab.json")) == plain
    write_pair(tmp_path, config={"tokenizer_class": "CLIPTokenizer"})
    with pytest.raises(InputError, match=r"(?s)CLIPTokenizer.*or set `pattern`"):
        load_tokenizer(tmp_path / "vocab.json")
    whole = write_tokenizer(
        tmp_path / "o.json", patterns.O200K, merges=learned_merges(patterns.GPT2)
    )
    tokenizer = load(tmp_path / "vocab.json", Options(pattern="o200k"))
    assert ids_of(tokenizer) == ids_of(load_tokenizer(whole))


def test_robertas_pair_has_its_start_and_end_token(tmp_path):
    path = write_pair(tmp_path) / "vocab.json"
    tokens = ["<s>", "<pad>", "</s>", *json.loads(path.read_bytes())]
    path.write_text(json.dumps({text: index for index, text in enumerate(tokens)}))
    tokenizer = load_tokenizer(tmp_path)
    assert (tokenizer.bos_id, tokenizer.eos_id) == (0, 2)


def test_merges_of_another_vocabulary_are_refused_by_line(tmp_path):
    with (write_pair(tmp_path) / "merges.txt").open("a") as merges:
        merges.write("zzzz q\n")
    with pytest.raises(InputError, match=r"merges\.txt:602: this is not a merge"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("absent", ["bos_id", "eos_id"])
def test_either_of_the_start_and_the_end_token_stands_in_for_the_other(absent, tmp_path):
    tokenizer = load_tokenizer(sentencepiece.save(sentencepiece.train(**{absent: -1}), tmp_path))
    assert tokenizer.bos_id == tokenizer.eos_id == (2 if absent == "bos_id" else 1)


def test_end_token_is_a_name_or_an_id(tmp_path):
    path = write_tekken(tmp_path / "tekken.json")
    for written in "[INST]", "3":
        tokenizer = load(path, Options(end_token=written))
        assert (tokenizer.bos_id, tokenizer.eos_id) == (1, 3)
    with pytest.raises(InputError, match=r"(?s)the end_token '</S>'.*Did you mean '</s>'"):
        load(path, Options(end_token="</S>"))


def both_files(folder):
    sentencepiece.save(sentencepiece.train(), folder).rename(folder / "tokenizer.model")
    write_tokenizer(folder / "tokenizer.json")


def saved_with_a_transform(folder):
    model = sentencepiece.save(sentencepiece.train(), folder)
    load(model, Options(text_transform="caseops")).save(folder)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (both_files, "tokenizer.json"),
        (saved_with_a_transform, "tokenizer.model"),
        (lambda folder: write_tekken(folder / "tekken.json"), "tekken.json"),
        (lambda folder: write_pair(folder, config={"add_prefix_space": True}), "vocab.json"),
    ],
)
def test_a_folder_and_the_same_files_on_the_hub_give_the_same_ids(write, name, hub, tmp_path):
    write(tmp_path)
    hub.commit("org/model", {f"v2/{p.name}": p.read_bytes() for p in tmp_path.iterdir()}, "model")
    assert locate(tmp_path).name == locate("hf://org/model/v2").name == name
    assert ids_of(load_tokenizer("hf://org/model/v2")) == ids_of(load_tokenizer(tmp_path))


def test_a_mirror_may_answer_a_bare_404_for_an_absent_file(hub, tmp_path):
    hub.commit("org/model", {"tekken.json": write_tekken(tmp_path / "t").read_bytes()}, "model")
    hub.fail("tokenizer", status=404, times=9)
    assert load_tokenizer("hf://org/model").bos_id == 1

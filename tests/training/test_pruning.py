"""`tokenshard prune`."""

import json
from collections import Counter
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.bytelevel import add_token, awkward_texts, write_fallback_tokenizer, write_tokenizer
from support.documents import jsonl, write
from tokenizers import Tokenizer
from typer.testing import CliRunner

from tokenshard import load_tokenizer
from tokenshard.cli import app
from tokenshard.documents.locations import open_documents
from tokenshard.errors import InputError
from tokenshard.tokenizers import Options, load
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.model_files import rank_file
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.training import pruning

TEXTS = awkward_texts(60, seed=5)
END = "<|endoftext|>"


def prune(model, size, out, texts=TEXTS):
    docs = write(model.parent / "docs.jsonl", jsonl(texts))
    line = f"prune --tokenizer {model} --vocab-size {size} {docs} {out}/tokenizer.json"
    assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0
    return load_tokenizer(out), json.loads((out / "id_map.json").read_text())


def like_llama(document):
    """Whole words are looked up, each token lists every pair that spells it, and ids are added."""
    model, vocab = document["model"], document["model"]["vocab"]
    vocab["camelCasecamel"] = vocab.pop(END)  # No merge leads to it.
    cuts = ((token[:n], token[n:]) for token in vocab for n in range(1, len(token)))
    model["merges"] = [pair for pair in cuts if pair[0] in vocab and pair[1] in vocab]
    model["ignore_merges"] = True
    document["added_tokens"][0]["id"] = end = len(vocab)
    add_token(document, "HTTP!")
    start, text = {"SpecialToken": {"id": END, "type_id": 0}}, {"id": "A", "type_id": 0}
    document["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [start, {"Sequence": text}],
        "pair": [{"Sequence": text}, {"Sequence": text | {"id": "B"}}],
        "special_tokens": {END: {"id": END, "ids": [end], "tokens": [END]}},
    }


def as_ranks(path):
    ranks = path.with_name("ranks.tiktoken")
    rank_file.write(load_tokenizer(write_tokenizer(path)).vocabulary, ranks)
    load(ranks, Options(pattern="gpt2")).save(path.parent / "bundle")
    return path.parent / "bundle"


MODELS = {
    "words": write_tokenizer,
    "superwords": lambda path: write_tokenizer(path, patterns.DIGITS),
    "llama": lambda path: write_tokenizer(path, patterns.LLAMA3, like_llama),
    "ranks": as_ranks,
}


@pytest.fixture(scope="module")
def pruned(tmp_path_factory):
    @cache
    def make(name, size):
        folder = tmp_path_factory.mktemp(name)
        model = MODELS[name](folder / "old.json")
        new, old_ids = prune(model, size, folder / "new")
        assert new.vocab_size == len(old_ids) == size
        return load_tokenizer(model), new, old_ids

    return make


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=100, deadline=None)
@given(
    size=st.sampled_from([259, 400, 700]),
    text=st.text() | st.integers(0, 2**20).map(lambda seed: awkward_texts(2, seed)[1]),
)
def test_any_text_round_trips_and_kept_tokens_stay(pruned, name, size, text):
    old, new, old_ids = pruned(name, size)
    for piece in (text, *text.split(" ")):
        before, after = old.encode(piece).tolist(), new.encode(piece).tolist()
        assert new.decode(after) == piece
        assert [after] == new.reference_encode([piece])
        assert ([old_ids[n] for n in after] == before) == (set(before) <= set(old_ids))


@pytest.mark.parametrize("name", MODELS)
def test_the_map_gives_each_token_its_old_id_and_sizes_nest(pruned, name):
    old, new, old_ids = pruned(name, 400)
    spelled = old.token_bytes()
    assert new.token_bytes() == [spelled[n] for n in old_ids]
    assert {text: old_ids[n] for text, n in new.special_tokens.items()} == old.special_tokens
    assert set(pruned(name, 259)[2]) < set(old_ids) < set(pruned(name, 700)[2])


@given(st.data())
def test_the_choice_is_that_of_the_plain_rule(data):
    parts = {n: data.draw(st.tuples(*[st.integers(0, n - 1)] * 2)) for n in range(2, 12)}
    uses = {n: data.draw(st.integers(0, 4)) for n in range(13)}
    size, kept = data.draw(st.integers(2, 13)), dict(uses)
    while len(kept) > size:
        needed = {0, 1, *(part for n in kept for part in parts.get(n, ()))}
        count = kept.pop(token := min(kept.keys() - needed, key=lambda n: (kept[n], -n)))
        for part in parts.get(token, ()):
            kept[part] += count
    assert pruning.choose(uses, parts, {0, 1}, size) == sorted(kept)


def test_the_counts_are_the_librarys(tmp_path):
    tokenizer = load_tokenizer(write_tokenizer(tmp_path / "old.json"))
    documents = open_documents(str(write(tmp_path / "docs.jsonl", jsonl(TEXTS))))
    expected = Counter(n for ids in tokenizer.reference_encode(TEXTS) for n in ids)
    assert Counter(dict(enumerate(pruning.count_uses(tokenizer, documents, 2)))) == expected


def test_transformers_loads_it_with_the_old_settings_and_the_new_ids(tmp_path):
    transformers = pytest.importorskip("transformers")
    (tmp_path / "old").mkdir()
    model = write_tokenizer(tmp_path / "old/tokenizer.json", patterns.LLAMA3, like_llama)
    document = json.loads(model.read_text())
    added = {token.pop("id"): token for token in document["added_tokens"]}
    pad = list(document["model"]["vocab"])[800]
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": "{{ eos_token }}"}
    config |= {"added_tokens_decoder": added, "eos_token": END, "pad_token": pad}
    model.with_name("tokenizer_config.json").write_text(json.dumps(config))
    new, old_ids = prune(model, 300, tmp_path / "new", ["the end of the"])
    loaded = transformers.AutoTokenizer.from_pretrained(tmp_path / "new")
    assert (len(loaded), loaded.chat_template) == (300, "{{ eos_token }}")
    assert (loaded.eos_token_id, old_ids[loaded.pad_token_id]) == (298, 800)
    assert loaded("of the HTTP!").input_ids == [298, *new.encode("of the "), 299]


def test_a_delimiter_that_is_an_ordinary_id_stays_that_token(tmp_path):
    old = load_tokenizer(write_tokenizer(tmp_path / "old.json"), delimiter=800)
    old.save(tmp_path / "old")
    new, old_ids = prune(tmp_path / "old", 280, tmp_path / "new", ["the"])
    assert old_ids[new.bos_id] == 800
    library = Tokenizer.from_file(str(tmp_path / "new/tokenizer.json"))
    assert alphabet.unspell(library.id_to_token(new.bos_id)) == old.token_bytes()[800]


@pytest.mark.parametrize(
    ("make", "size", "out", "message"),
    [
        (write_tokenizer, 256, "new", "it has 857 tokens, .* need 257"),
        (write_tokenizer, 858, "new", "between the two"),
        (write_tokenizer, 300, ".", "not empty"),
        (write_tokenizer, 300, "tokenizer.json", "writes a folder"),
        (write_fallback_tokenizer, 300, "new", "only a byte-level BPE"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, make, size, out, message):
    before = (model := make(tmp_path / "tokenizer.json")).read_bytes()
    with pytest.raises(InputError, match=message):
        prune(model, size, tmp_path / out)
    assert {path.name for path in tmp_path.iterdir()} == {"docs.jsonl", "tokenizer.json"}
    assert model.read_bytes() == before

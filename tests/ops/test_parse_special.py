"""`parse_special`, and the stop when it is unset."""

import random

import pytest
from support.blends import BlendProject, texts
from support.bytelevel import add_token, awkward_texts, write_fallback_tokenizer, write_tokenizer
from support.documents import jsonl, write
from support.late_phases import Dataset, encode, write_model
from tokenizers import Tokenizer

from tokenshard import load_tokenizer, read_shard
from tokenshard.errors import InputError

END = "<|endoftext|>"


def _with(**flags):
    def edit(document):
        add_token(document, "<a>", special=True, **flags)
        add_token(document, "<a>b")

    return edit


def _metaspace(scheme, **model):
    def edit(document):
        step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
        document |= {"normalizer": None, "pre_tokenizer": step}
        document["model"] |= model

    return edit


MODELS = {
    "byte level": lambda path: write_tokenizer(path, edit=_with()),
    "strips left": lambda path: write_tokenizer(path, edit=_with(lstrip=True)),
    "strips right": lambda path: write_tokenizer(path, edit=_with(rstrip=True)),
    "prepends": write_fallback_tokenizer,
    "always": lambda path: write_fallback_tokenizer(path, _metaspace("always")),
    "first": lambda path: write_fallback_tokenizer(path, _metaspace("first")),
    "library": lambda path: write_fallback_tokenizer(path, _metaspace("first", ignore_merges=True)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_ids_are_the_librarys(kind, tmp_path):
    model, rng = MODELS[kind](tmp_path / "tokenizer.json"), random.Random(0)
    words = [*awkward_texts(30), *[END, "<a>", "<a>b", "<s>", "</s>", "<", " ", "\n ", "\x1c"] * 5]
    documents = ["".join(rng.choices(words, k=rng.randrange(8))) for _ in range(200)]
    theirs, start = Tokenizer.from_file(str(model)), load_tokenizer(model).bos_id
    each = (theirs.encode(text, add_special_tokens=False).ids for text in documents)
    docs = write(tmp_path / "docs.jsonl", jsonl(documents))
    assert encode(docs, model, "parse_special=true") == [n for ids in each for n in (start, *ids)]


def test_a_token_that_matches_only_whole_words_is_refused_where_it_occurs(tmp_path):
    model = write_tokenizer(tmp_path / "tokenizer.json", edit=_with(single_word=True))
    assert len(encode(write(tmp_path / "a.jsonl", jsonl([END])), model, "parse_special=true")) == 2
    with pytest.raises(InputError, match="<a> is matched only as a whole word"):
        encode(write(tmp_path / "a.jsonl", jsonl(["x<a>"])), model, "parse_special=true")


def test_unset_it_stops_at_over_a_tenth_of_the_first_thousand(tmp_path):
    model, docs = write_model(tmp_path), tmp_path / "docs.jsonl"
    write(docs, jsonl(["a"] * 900 + [END] * 500))
    assert encode(docs, model) == encode(docs, model, "parse_special=false")
    write(docs, jsonl(["a"] * 899 + [END] * 500))
    with pytest.raises(InputError, match=r"101 of the first 1,000 .*docs.jsonl:900.\n.*parse_spec"):
        encode(docs, model)
    assert encode(docs, model, "parse_special=false").count(load_tokenizer(model).bos_id) == 1399
    with pytest.raises(InputError, match="make it the `text_separator`"):
        encode(write(tmp_path / "stories.txt", b"a\n<|im_end|>\nb"), model)


@pytest.mark.parametrize(
    "config", [{}, {"format": "megatron"}, {"add_bos": False, "add_eos": True, "shard_size": 97}]
)
def test_delimiters_within_documents_confuse_no_count_or_check(config, tmp_path):
    documents = [f"{END * (n % 2)}{n} é{END * 5} b{END * (n % 3)}" for n in range(40)]
    dataset = Dataset(tmp_path, [{"text": text} for text in documents], val_bytes=True, **config)
    dataset.make(parse_special=True)
    theirs, entry = Tokenizer.from_file(str(dataset.model)), dataset.entry
    assert dataset.documents() == [theirs.encode(text).ids for text in documents]
    assert (entry.stats.docs_val, entry.stats.docs_train) == (5, 35)
    assert entry.settings.parse_special is True
    found = dataset.findings()
    assert found["counts"] == found["overlap"] == found["sample"] == found["bytes"] == "ok"
    [counts] = map(read_shard, dataset.root.glob("datasets/c_m/*bytes*.bin"))
    size = sum(len(text.replace(END, "").encode()) for text in documents[:5])
    assert counts.sum() == entry.validation_bytes.text == entry.validation_bytes.pieces == size


def test_a_blend_stops_until_it_is_set_and_a_change_encodes_only_that_source(tmp_path):
    project = BlendProject(tmp_path, shard_size=10**5)
    project.blend["dedup"] = "exact"
    project.source("a", [f"{text}</s>" for text in texts("a", 100)])
    project.source("b", texts("b", 100))
    entries = [{"name": name, "path": name} for name in "ab"]
    project.phases(({"datasets": entries}, 2000))
    with pytest.raises(InputError, match=r"datasets\[0\] \(a\): 100 of the first 100"):
        project.make()

    def stamps():
        paths = (project.data / ".build" / "sources").rglob("*.*")
        return {path: path.stat().st_mtime_ns for path in paths}

    project.blend["parse_special"] = False
    project.make()
    assert 2 not in project.tokens("blends/mix/**/*.bin")
    read, encoded = stamps(), project.spooled()
    project.phases(({"datasets": [entries[0] | {"parse_special": True}, entries[1]]}, 2000))
    project.make()
    assert stamps() == read
    assert len(project.spooled().items() - encoded.items()) == 2  # Its training and validation.
    assert project.tokens("blends/mix/*val*.bin").count(2) == 3
    assert [each["parse_special"] for each in project.entry()["sources"]] == [True, False]

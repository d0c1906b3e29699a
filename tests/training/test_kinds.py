"""Each byte-level kind, from documents to files, against its reference."""

import json
import random
import shutil
import struct
import unicodedata
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import regex
import tokenizers
from support.training import prose, read_merges, train, write_documents
from tokenizers import pre_tokenizers

from tokenshard import training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Batch, Documents
from tokenshard.errors import InputError
from tokenshard.tokenizers import load_tokenizer
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.boundless import model_file
from tokenshard.tokenizers.bytelevel.boundless.twin import Twin
from tokenshard.tokenizers.bytelevel.model_files import rank_file
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json as json_file
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.training.counting import counters
from tokenshard.training.kinds import boundless
from tokenshard.training.merging import reference
from tokenshard.training.merging.lexicon import Rules

BYTES = reference.as_bytes(alphabet.BYTE_ORDER)
SUPERWORD_RULES = Rules(banned=[b": "], max_words=4)


def repeats(seed):
    """Few letters, in lines that recur: most counts tie, and most pairs overlap."""
    rng = random.Random(seed)
    parts = [*"aab  ", "ab ", "aaa", ": ", "12", "...", "é", "\n"]
    lines = ["".join(rng.choices(parts, k=rng.randint(0, 25))) for _ in range(15)]
    return ["\n".join(rng.choices(lines, k=3)) for _ in range(12)]


def pretokens(texts, pattern, by_lines=False):
    words = Pretokenizer(pattern).split(Batch.from_texts(texts), by_lines).texts()
    return [word.encode() for word in words]


def library_bpe(texts, vocab_size, pattern):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    split = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, byte_level])
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocab_size, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return json.loads(tokenizer.to_str())["model"]


def twin_superwords(
    texts, base, size, rules=SUPERWORD_RULES, pattern=patterns.SUPERBPE_STAGE2_MARKS
):
    merges = base.merged_bytes()
    text = Counter(reference.encode(word, merges) for word in pretokens(texts, pattern, True))
    learned = [step.pair for step in reference.train(text, base.tokens, size, rules)]
    return merges + [pair for pair in learned if pair not in merges]


def assert_encodes_as_the_library(path, texts):
    ours, library = load_tokenizer(path), tokenizers.Tokenizer.from_file(str(path))
    assert ours.vocab_size == library.get_vocab_size()
    for text in texts:
        assert ours.encode(text).tolist() == library.encode(text).ids
        assert library.decode(library.encode(text).ids) == text


@pytest.mark.parametrize("pattern", [patterns.SUPERBPE_STAGE1, patterns.GPT2, r"[a-d]+ ?"])
@pytest.mark.parametrize("texts", [prose(1), repeats(1), repeats(2)], ids=["prose", "1", "2"])
def test_bpe_learns_the_librarys_merges(tmp_path, texts, pattern):
    trained = train(tmp_path, texts, kind="bpe", vocab_size=1501, pattern=pattern)
    ours, expected = json.loads(trained.files[0].read_bytes()), library_bpe(texts, 1500, pattern)
    assert ours["model"]["merges"] == expected["merges"]
    assert ours["model"]["vocab"] == expected["vocab"] | {"<|endoftext|>": len(expected["vocab"])}
    assert_encodes_as_the_library(trained.files[0], texts[:10])


def test_bpe_files_agree(tmp_path):
    trained = train(tmp_path, prose(2), kind="bpe", vocab_size=400, special_tokens=["<a>", "<b>"])
    model, merges, vocab, ranks = trained.files
    vocabulary = json_file.read(model)
    assert vocabulary.special_tokens == {"<a>": 398, "<b>": 399}
    assert read_merges(merges) == vocabulary.merged_bytes()
    assert json.loads(vocab.read_bytes()) == json.loads(model.read_bytes())["model"]["vocab"]
    assert rank_file.parse(ranks.read_bytes(), ranks) == vocabulary.tokens[:398]
    assert trained.facts == {"vocab_size": 400, "merges": 142}


@pytest.mark.parametrize("kind", ["bpe", "superbpe", "boundless"])
def test_running_out_of_pairs_is_announced(tmp_path, capsys, kind):
    trained = train(tmp_path, ["to be or not to be"], kind=kind, vocab_size=1000)
    size = load_tokenizer(trained.files[0]).vocab_size
    assert size == trained.facts["vocab_size"] < 300
    assert f"has {size} of the 1000" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["bpe", "superbpe"])
def test_special_tokens_first_moves_every_id_and_changes_no_merge(tmp_path, kind):
    settings = {"kind": kind, "vocab_size": 400, "special_tokens": ["<a>", "<b>"]}
    last, first = (
        train(tmp_path, prose(2), **settings, special_tokens_first=each).files
        for each in (False, True)
    )
    assert first[1].read_bytes() == last[1].read_bytes()
    before, after = (json.loads(files[2].read_bytes()) for files in (last, first))
    assert after == {token: (index + 2) % 400 for token, index in before.items()}
    assert_encodes_as_the_library(first[0], prose(2)[:10])
    if kind == "bpe":
        assert rank_file.parse(first[3].read_bytes(), "")[2:] == json_file.read(last[0]).tokens[:-2]


@pytest.mark.parametrize("kind", ["bpe", "superbpe"])
def test_nfc_trains_on_composed_text_and_is_kept_in_the_file(tmp_path, kind):
    composed = [unicodedata.normalize("NFC", text) for text in prose(2)]
    decomposed = [unicodedata.normalize("NFD", text) for text in composed]
    plain = train(tmp_path, composed, kind=kind, vocab_size=400).files
    ours = train(tmp_path, decomposed, kind=kind, vocab_size=400, normalizer="nfc").files
    assert ours[1].read_bytes() == plain[1].read_bytes()
    expected = load_tokenizer(plain[0]).encode(composed[0]).tolist()
    assert load_tokenizer(ours[0]).encode(decomposed[0]).tolist() == expected
    assert tokenizers.Tokenizer.from_file(str(ours[0])).encode(decomposed[0]).ids == expected


def test_the_default_superword_pattern_keeps_words_with_marks_whole(tmp_path):
    hindi = "हमें नहीं मालूम कि वहाँ किताबें क्यों हैं"
    texts, settings = [*prose(2, docs=30), *[hindi] * 20], {"kind": "superbpe", "vocab_size": 500}
    marks = train(tmp_path, texts, **settings).files[0]
    authors = train(tmp_path, texts, **settings, superword_pattern="authors").files[0]
    assert len(load_tokenizer(marks).encode(hindi)) < len(load_tokenizer(authors).encode(hindi)) / 2
    assert_encodes_as_the_library(marks, texts[-22:])


@pytest.mark.parametrize(("share", "merges"), [("80%", 194), ("12.5%", 30), ("100%", 243)])
def test_the_transition_may_be_a_share_of_the_merges(tmp_path, share, merges):
    trained = train(tmp_path, prose(2, docs=30), kind="superbpe", vocab_size=500, transition=share)
    assert trained.facts["transition"] == merges


@pytest.mark.parametrize(
    ("key", "name", "pattern"),
    [
        ("pattern", "llama3", patterns.LLAMA3),
        ("pattern", "qwen2", patterns.QWEN),
        ("pattern", "qwen35", patterns.QWEN35),
        ("superword_pattern", "digits", patterns.DIGITS),
    ],
)
def test_a_model_familys_pattern_may_be_named(tmp_path, key, name, pattern):
    texts, kind = prose(2, docs=30), "bpe" if key == "pattern" else "superbpe"
    model = train(tmp_path, texts, kind=kind, vocab_size=400, **{key: name}).files[0]
    assert json_file.read(model).splits == [pattern]
    assert_encodes_as_the_library(model, [*texts, "1984 71984719847 ١٢٣٤5 12½345 6"])


def test_superbpe_learns_its_authors_merges(fixtures, tmp_path):
    docs = fixtures / "corpus/docs_selected.jsonl"
    trained = train(
        tmp_path,
        docs,
        kind="superbpe",
        vocab_size=4096,
        transition=3000,
        superword_pattern="authors",
    )
    expected = read_merges(fixtures / "expected/superbpe/merges.txt")
    assert read_merges(trained.files[1]) == expected


@pytest.mark.parametrize("seed", range(6))
def test_superbpe_agrees_with_its_twin(tmp_path, seed):
    texts, transition, rules, pattern = repeats(seed), 5 * seed, SUPERWORD_RULES, None
    if seed % 2:
        rules, pattern = Rules(banned=[b"ba", b"\n"], max_words=seed // 2 or None), r"\d+"
    words = Counter(map(reference.as_bytes, pretokens(texts, patterns.SUPERBPE_STAGE1, True)))
    first = [step.pair for step in reference.train(words, BYTES, 256 + transition, Rules())]
    expected = twin_superwords(
        texts, Vocabulary.from_merges(first), 349, rules, pattern or patterns.SUPERBPE_STAGE2_MARKS
    )
    trained = train(
        tmp_path,
        texts,
        kind="superbpe",
        vocab_size=350,
        transition=transition,
        superword_pattern=pattern,
        banned=[part.decode() for part in rules.banned],
        max_words=rules.max_words,
    )
    assert read_merges(trained.files[1]) == expected
    assert_encodes_as_the_library(trained.files[0], texts)


def test_extending_keeps_ids_and_merges(tmp_path):
    base = train(tmp_path, prose(3), kind="bpe", vocab_size=400, special_tokens=["<old>"]).files[0]
    texts = prose(4, docs=15)
    trained = train(tmp_path, texts, kind="superbpe", vocab_size=430, extend=str(base))
    old, new = json_file.read(base), json_file.read(trained.files[0])
    assert new.tokens[:400] == old.tokens
    assert new.special_tokens == {"<old>": 399, "<|endoftext|>": 429}
    assert new.merged_bytes() == twin_superwords(texts, old, 429)
    assert_encodes_as_the_library(trained.files[0], texts)


def test_extending_merges_that_spell_a_token_twice_or_never_reach_it(tmp_path):
    lines = ["b c", "a b", "ab c", "abc d", "a a", "aa a", "a aa"]
    (base := tmp_path / "merges.txt").write_text("\n".join(lines))
    texts = ["abcd abcd abc aaa aaaaa"] * 3 + ["abc", "aaab"]
    trained = train(tmp_path, texts, kind="superbpe", vocab_size=268, extend=str(base))
    merges = read_merges(trained.files[1])
    assert merges == twin_superwords(texts, Vocabulary.from_merges(merges[:7]), 267)
    assert merges[:8] == [*read_merges(base), (b"a", b"bc")]
    assert len(set(merges)) == len(merges)
    assert_encodes_as_the_library(trained.files[0], texts)


@pytest.mark.parametrize(("name", "tau"), [("plain", 1.1), ("deletions", 0.9)])
def test_boundless_writes_its_authors_file(fixtures, tmp_path, name, tau):
    docs = fixtures / "corpus/docs_selected.jsonl"
    trained = train(tmp_path, docs, kind="boundless", vocab_size=2049, tau=tau)
    expected = (fixtures / f"expected/boundlessbpe/{name}.model").read_text()
    special = "special_tokens\n1\n2048 <|endoftext|>\n"
    ours = trained.files[0].read_text().replace(special, "special_tokens\n0\n")
    assert ours.splitlines() == expected.splitlines()


@pytest.mark.parametrize("tau", [1.1, 0.9, 0.7])
@pytest.mark.parametrize("texts", [prose(5, docs=25), repeats(7)], ids=["prose", "repeats"])
def test_boundless_agrees_with_its_twin(tmp_path, texts, tau):
    trained = train(tmp_path, texts, kind="boundless", vocab_size=330, tau=tau, special_tokens=[])
    model = model_file.read(trained.files[0])

    letters = reference.as_bytes(alphabet.UTF8_BYTES)
    documents = [pretokens([text], patterns.O200K) for text in texts]
    words = Counter(reference.as_bytes(word) for each in documents for word in each)
    steps = reference.train(words, letters, 330, replace(boundless.RULES, tau=tau))
    vocabulary = dict.fromkeys(letters)
    for step in steps:
        if isinstance(step, bytes):
            vocabulary.pop(step, None)
        else:
            vocabulary.setdefault(b"".join(step.pair))
    entries = list(map(model_file.CountedToken, vocabulary))
    encode = Twin(model_file.BoundlessModel(entries, operations(steps))).encode
    seen = {word.decode() for each in documents for word in each if word in vocabulary}
    eligible = {w.encode() for w in seen if regex.search(r"\p{L}", w) and len(encode(w)) == 1}
    runs = reference.runs(documents, eligible)
    kept, supermerges = reference.interleave(runs, letters, steps, 330, boundless.RULES)
    assert model.operations == operations(kept)
    assert model.supermerges == operations(supermerges) != []


@pytest.mark.parametrize(
    ("kind", "pattern"), [("bpe", patterns.LLAMA3), ("boundless", patterns.CL100K)]
)
def test_a_pattern_may_be_named(tmp_path, kind, pattern):
    named, spelt = (
        train(tmp_path, prose(1), kind=kind, vocab_size=300, pattern=each).files[0].read_bytes()
        for each in ("cl100k", pattern)
    )
    assert named == spelt


def test_boundless_learns_only_from_the_text_that_it_encodes(tmp_path):
    settings = {"kind": "boundless", "vocab_size": 260, "pattern": r"\p{L}+"}
    gaps, none = (
        train(tmp_path, [text, "", "ab", "cd"] * 20, **settings).files[0].read_bytes()
        for text in ("ab !!?? cd", "ab cd")
    )
    assert gaps == none
    assert b"!!" not in gaps


def test_a_special_token_that_the_extended_model_spells_is_refused(tmp_path):
    (base := tmp_path / "merges.txt").write_text("< e\n<e >")
    settings = {"kind": "superbpe", "vocab_size": 270, "extend": str(base)}
    with pytest.raises(InputError, match=r"'<e>' is an ordinary token there.\nSet special_tokens"):
        train(tmp_path, prose(1), **settings, special_tokens=["<e>"])


def operations(steps):
    return [
        model_file.Deletion(step)
        if isinstance(step, bytes)
        else model_file.Merge(*step.pair, step.frequency, step.completes)
        for step in steps
    ]


def test_counts_serve_any_size_and_transition():
    settings = TokenizerSettings(kind="superbpe", vocab_size=1000)
    other = TokenizerSettings(kind="superbpe", vocab_size=900, transition=7, memory="3G")
    assert (
        training.trainer_for(settings).counting_settings()
        == training.trainer_for(other).counting_settings()
    )
    assert (
        training.trainer_for(settings).training_settings()["transition"] == (1000 - 257) * 9 // 10
    )
    roomier = settings.model_copy(update={"memory": 2**32})
    assert (
        training.trainer_for(settings).training_settings()
        == training.trainer_for(roomier).training_settings()
    )
    assert training.trainer_for(roomier).memory_request(10**12) == 2**32


@pytest.mark.parametrize("room", [2**11, 2**14, 2**24])
def test_a_full_word_table_spills_and_loses_nothing(tmp_path, room):
    words = [word for text in prose(6) for word in text.split()] + ["long" * 50]
    words += [word.ljust(17, "_") for word in words]  # Only long ones go straight to the table.
    with counters.counting_words(tmp_path / "words", room) as count:
        count(Batch.from_texts(words))
    listed, total = list(counters.read_words(tmp_path / "words")), Counter()
    for word, times in listed:
        total[word.decode()] += times
    assert total == Counter(words)
    assert (len(listed) > len(total)) == (room < 2**24)


def test_words_that_evict_each_other_are_all_counted(tmp_path):
    rng = random.Random(0)
    letters = [rng.choices("ab\0\xff\u0800", k=rng.randint(1, 18)) for _ in range(100_000)]
    words = rng.choices(list(map("".join, letters)), k=300_000)
    with counters.counting_words(tmp_path / "words", 2**26) as count:
        count(Batch.from_texts(words[:7]))
        count(Batch.from_texts(words[7:]))
    assert dict(counters.read_words(tmp_path / "words")) == Counter(map(str.encode, words))


def test_counts_made_in_shares_add_up_to_the_whole(tmp_path):
    paths = [write_documents(tmp_path / f"{n}.jsonl", prose(n, docs=10 * n)) for n in range(1, 6)]
    settings, documents = TokenizerSettings(kind="bpe", vocab_size=300), Documents.whole(paths)
    shares = [tmp_path / f"share{number}" for number in range(3)]
    count = partial(training.count, settings, threads=1, scratch=tmp_path)
    for some, folder in zip([paths[:2], [], paths[2:]], shares, strict=True):
        count(Documents.whole(some), folder)
    training.merge_counts(settings, shares, tmp_path / "merged")
    count(documents, tmp_path / "whole")
    merged, whole, first = (
        sorted(counters.read_words(tmp_path / name / "words.spill"))
        for name in ("merged", "whole", "share0")
    )
    assert merged == whole != first


@pytest.mark.parametrize("is_old", [False, True], ids=["cut short", "with no checksums"])
def test_counts_that_cannot_be_trusted_are_counted_again(tmp_path, capsys, is_old):
    settings, counts = TokenizerSettings(kind="bpe", vocab_size=300), tmp_path / "counts"
    documents = Documents.whole([write_documents(tmp_path / "docs.jsonl", prose(1))])
    resources = {"threads": 1, "scratch": tmp_path / "scratch"}
    training.count(settings, documents, counts, **resources)
    words = counts / "words.spill"
    clean = words.read_bytes()
    block = struct.pack("<QQQ6H2Q", 6, 2, 2, 98, 99, 100, 0, 33, 0, 7, 2**40)
    words.write_bytes(b"tokenshard spill 1\n" + block + bytes(24) if is_old else clean[:-100])
    trained = training.train(settings, documents, counts, tmp_path / "out", **resources)
    assert "words.spill: this working file cannot be trusted" in capsys.readouterr().err
    assert words.read_bytes() == clean
    expected = train(tmp_path, documents, kind="bpe", vocab_size=300)
    assert trained.files[0].read_bytes() == expected.files[0].read_bytes()


def test_a_full_disk_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"at least [\d.]+ KiB(?s:.*)scratch_dir"):
        train(tmp_path, prose(1), kind="superbpe", vocab_size=400)


@pytest.mark.parametrize(
    ("kind", "token", "message"),
    [
        ("bpe", "a", "also an ordinary token"),
        ("superbpe", "\ud800", "not text"),
        ("boundless", "<a>\n", "cannot hold"),
    ],
)
def test_an_impossible_special_token_is_refused_before_training(kind, token, message):
    settings = TokenizerSettings(kind=kind, vocab_size=300, special_tokens=[token])
    with pytest.raises(InputError, match=message):
        training.trainer_for(settings).training_settings()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vocab_size": 256}, "from 257"),
        ({"transition": 44}, "beyond the 43 merges"),
        ({"pattern": "("}, "pattern"),
        ({"pattern": "gpt4"}, "Did you mean 'gpt2'"),
        ({"superword_pattern": "["}, "pattern"),
        ({"banned": [""]}, "ban every merge"),
        ({"special_tokens": [""]}, "empty"),
        ({"special_tokens": ["a"]}, "also an ordinary token"),
        ({"tau": 0.9}, "`tau` does not apply"),
        ({"kind": "bpe", "transition": 5}, "`transition` does not apply"),
        ({"extend": "byte260"}, "only a byte-level BPE"),
        ({"extend": "absent.json"}, "no such tokenizer"),
        ({"extend": "absent.json", "pattern": "gpt2"}, "Remove `pattern`"),
        ({"extend": "absent.json", "special_tokens_first": True}, "Remove `special_tokens_first`"),
        ({"kind": "bpe", "extend": "absent.json", "normalizer": "nfc"}, "cannot go with `extend`"),
        ({"kind": "boundless", "normalizer": "nfc"}, "`normalizer` does not apply"),
        ({"superword_pattern": "mark"}, "Did you mean 'marks'"),
        ({"parity": {}}, "two languages or more"),
        ({"memory": "10M"}, r"\d+M is enough"),
        ({"kind": "byte"}, "cannot be trained"),
    ],
)
def test_bad_settings_are_explained(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, ["some text"], **{"kind": "superbpe", "vocab_size": 300, **settings})


@pytest.mark.parametrize("texts", [[], [""]])
def test_no_text_is_refused(tmp_path, texts):
    with pytest.raises(InputError, match=r"no text|no documents|empty"):
        train(tmp_path, texts, kind="bpe", vocab_size=300)

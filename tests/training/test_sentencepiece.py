import io

import pytest
import sentencepiece
from sentencepiece import sentencepiece_model_pb2 as proto
from support.bytelevel import EVERY_CHARACTER
from support.sentencepiece import awkward_texts
from support.training import prose, train, write_documents

from tokenshard import load_tokenizer, training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.documents import Documents
from tokenshard.errors import InputError
from tokenshard.training.kinds.sentencepiece import LOSSLESS, RECIPE

AWKWARD = [
    "",
    " \0 padded\0text\u2003\x1c",
    "\x01 \x02 control characters first and last \x01",
    "a <s>meta</s> piece<unk>, <0x41> and\t\ttabs <pad>",
    "reserved \u2585 character",
    "ﬁ ＡＢ ½ ¨ x\u0308 \u0308 a▁b ▁▁ ▁",
    "a-b (a,b) don't a.\u0301b e_f[g]h <0x4A>, <s>.",
    "x" * 4192,
    "long " * 839,
    "é" * 2097,
]
TEXTS = prose(1) + AWKWARD * 20


def train_model(folder, docs, vocab_size=500, threads=2, **overrides):
    settings = {"kind": "sentencepiece", "vocab_size": vocab_size, "trainer_overrides": overrides}
    return train(folder, docs, threads, recipe="parameter-golf", **settings)


def library_model(texts, **options):
    model = io.BytesIO()
    sentences = filter(None, (text.replace("\0", " ").strip() for text in texts))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, minloglevel=2, **{**RECIPE, **options}
    )
    return model.getvalue()


def test_vocab_file_is_parameter_golfs(fixtures, tmp_path):
    trained = train_model(tmp_path, fixtures / "corpus/docs_selected.jsonl", 1024)
    expected = fixtures / "expected/parameter_golf/fineweb_1024_bpe.vocab"
    assert trained.files[1].read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"vocab_size": 20_000},
        {"add_dummy_prefix": True, "character_coverage": 1.0, "split_digits": False},
        {"normalization_rule_name": "identity", "remove_extra_whitespaces": False},
        {"normalization_rule_name": "nmt_nfkc_cf", "max_sentence_length": 100},
        {"remove_extra_whitespaces": False, "add_dummy_prefix": True},
        {"auto_character_coverage": True},
        {"user_defined_symbols": ["ba", "<x>"], "control_symbols": "<c>", "byte_fallback": False},
        {"user_defined_symbols": ["a▁b"]},
        {"max_sentencepiece_length": 3, "required_chars": "Ω", "split_by_unicode_script": False},
        {"split_by_whitespace": False},
        {"treat_whitespace_as_suffix": True},
        {"allow_whitespace_only_pieces": True, "remove_extra_whitespaces": False},
        {"input_sentence_size": 150},
        {"model_type": "unigram"},
    ],
    ids=str,
)
def test_model_is_the_librarys_byte_for_byte(tmp_path, overrides):
    options = {"vocab_size": 500, **overrides}
    trained = train_model(tmp_path, TEXTS, **options)
    assert trained.files[0].read_bytes() == library_model(TEXTS, **options)


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_bytes_repeat_whatever_the_threads_and_folder(tmp_path, model_type):
    one, three = (train_model(tmp_path, TEXTS, threads=n, model_type=model_type) for n in (1, 3))
    assert [f.read_bytes() for f in one.files] == [f.read_bytes() for f in three.files]
    assert one.facts == three.facts


@pytest.mark.parametrize("overrides", [{}, {"split_by_whitespace": False}], ids=str)
def test_skipped_documents_are_reported_and_the_log_is_not(tmp_path, capfd, overrides):
    trained = train_model(tmp_path, ["short text"] * 500 + ["x" * 5000, "\u2585"], 280, **overrides)
    assert trained.facts["skipped_long_docs"] == trained.facts["skipped_reserved_docs"] == 1
    assert trained.facts["skipped_long_share"] == pytest.approx(0.5, abs=0.001)
    messages = capfd.readouterr().err
    assert "1 of 502 documents" in messages
    assert "50% of the text" in messages
    assert len(messages.splitlines()) == 2


def test_a_short_vocabulary_is_announced(tmp_path, capfd):
    trained = train_model(tmp_path, ["ab"], 1000)
    pieces = proto.ModelProto.FromString(trained.files[0].read_bytes()).pieces
    assert trained.facts["vocab_size"] == len(pieces) == 263
    assert "only 263 of the 1000" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["x" * 5000], {}, "Raise max_sentence_length"),
        (["", " "], {}, "no text"),
        (["\x01"], {}, "text"),
        (["".join(map(chr, range(0x4E00, 0x5000)))], {}, "above 772, or lower character_coverage"),
        (["ab"], {"vocab_size": 2}, "Raise vocab_size"),
        (["ab"], {"hard_vocab_limit": True}, "only 263 of the 500"),
        (["ab"], {"split_digit": True}, "Did you mean 'split_digits'"),
        (["ab"], {"character_coverage": 0.5}, "character_coverage"),
        (["ab"], {"character_coverage": "most"}, "most"),
        (["ab"], {"model_type": "magic"}, "magic"),
        (["ab"], {"normalization_rule_name": "nfq"}, "nfq"),
        (["ab"], {"normalization_rule_tsv": "absent.tsv"}, "absent.tsv"),
        (["ab"], {"model_prefix": "elsewhere"}, "model_prefix"),
    ],
)
def test_what_cannot_be_trained_is_explained(tmp_path, texts, options, message):
    with pytest.raises(InputError, match=message):
        train_model(tmp_path, texts, **options)
    assert not list(tmp_path.glob("*/out/*"))


@pytest.mark.parametrize("overrides", [{}, {"split_by_whitespace": False}], ids=str)
def test_a_bad_line_keeps_its_own_message(tmp_path, overrides):
    docs = write_documents(tmp_path / "docs.jsonl", ["fine"])
    docs.write_text(docs.read_text() + "{broken\n")
    with pytest.raises(InputError, match=r"docs\.jsonl:2"):
        train_model(tmp_path, docs, **overrides)


def test_a_rule_files_content_is_among_the_settings(tmp_path):
    rules = tmp_path / "rules.tsv"
    settings = TokenizerSettings(
        kind="sentencepiece",
        vocab_size=500,
        trainer_overrides={"normalization_rule_tsv": str(rules)},
    )
    rules.write_text("41\t61\n")
    before = training.trainer_for(settings).training_settings()
    rules.write_text("42\t62\n")
    assert training.trainer_for(settings).training_settings() != before


def test_counts_serve_any_size_without_the_documents(tmp_path):
    documents = Documents.whole([write_documents(tmp_path / "docs.jsonl", TEXTS)])
    recipe = {"kind": "sentencepiece", "recipe": "parameter-golf"}
    small, large = (TokenizerSettings(**recipe, vocab_size=n) for n in (400, 900))
    assert (
        training.trainer_for(small).counting_settings()
        == training.trainer_for(large).counting_settings()
    )
    resources = {"threads": 2, "scratch": tmp_path / "scratch"}
    training.count(small, documents, tmp_path / "counts", **resources)
    (tmp_path / "docs.jsonl").unlink()
    trained = training.train(large, documents, tmp_path / "counts", tmp_path / "out", **resources)
    assert trained.files[0].read_bytes() == library_model(TEXTS, vocab_size=900)


@pytest.mark.parametrize(("size", "cause"), [(260, "alone take 260"), (2 * 10**9, "at most 8,388")])
def test_an_impossible_size_is_refused_before_any_text_is_read(size, cause):
    with pytest.raises(InputError, match=cause):
        training.trainer_for(
            TokenizerSettings(kind="sentencepiece", vocab_size=size)
        ).training_settings()


CODE = [f"def f{n}(x):\n    if x:\r\n\t\treturn  {n}\n\n" * (n % 200) for n in range(0, 600, 7)]
HARD = [*AWKWARD, " lead and trail \n", "\ufdd8\ufdd9 \ufdd90\ufdd91▁", "猫犬" * 40_000]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"text_transform": "caseops"},
        {"trainer_overrides": {"add_dummy_prefix": True, "max_sentence_length": 10**6}},
        {"trainer_overrides": {"split_by_whitespace": False}},
        {"trainer_overrides": {"model_type": "unigram"}},
    ],
    ids=str,
)
def test_the_default_recipe_loses_no_text(tmp_path, settings, capsys):
    texts = [*prose(1, docs=40), *CODE[:20], *HARD]
    model = train(tmp_path, texts, kind="sentencepiece", vocab_size=450, **settings).files[0]
    assert not capsys.readouterr().err
    tokenizer = load_tokenizer(model)
    texts += ["".join(EVERY_CHARACTER[:70_000]), *awkward_texts(0, 200)]
    encoded = [ids.tolist() for ids in tokenizer.encode_batch(texts)]
    assert encoded == tokenizer.reference_encode(texts)
    assert [tokenizer.decode(ids) for ids in encoded] == texts


def test_it_learns_the_librarys_pieces_from_documents_of_any_length(tmp_path):
    """The library would also join a line's end to the next line, so these have one line each."""
    texts = [" ".join(prose(n, docs=40)).translate({9: "    ", 10: "", 13: ""}) for n in range(3)]
    trained = train(tmp_path, texts, kind="sentencepiece", vocab_size=500)
    model, options = io.BytesIO(), LOSSLESS | {"vocab_size": 500, "max_sentence_length": 10**6}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, minloglevel=2, **options
    )
    ours = load_tokenizer(trained.files[0])
    assert min(map(len, texts)) > 4192
    assert ours.model.pieces == proto.ModelProto.FromString(model.getvalue()).pieces
    assert ours.library_reason is None


def test_a_text_file_is_streamed_to_the_same_model(tmp_path):
    text = "".join([*CODE, *prose(1), "猫犬\n" * 50_000]).replace("\r", "")
    (path := tmp_path / "all.txt").write_text(text, newline="")
    settings = {"kind": "sentencepiece", "vocab_size": 500}
    one, other = (train(tmp_path, docs, **settings).files[0] for docs in (path, [text]))
    assert one.read_bytes() == other.read_bytes()
    assert b"    " in b"|".join(load_tokenizer(one).token_bytes())


def test_a_space_survives_training_on_text_that_has_none(tmp_path):
    model = train(tmp_path, ["猫犬猫"], kind="sentencepiece", vocab_size=265).files[0]
    assert load_tokenizer(model).decode(load_tokenizer(model).encode("a b")) == "a b"

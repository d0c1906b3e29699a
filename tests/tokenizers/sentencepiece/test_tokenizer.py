import subprocess
import sys

import numpy as np
import pytest
from sentencepiece import SentencePieceTrainer
from support.sentencepiece import ENGLISH, awkward_texts, encode_all, save, train

from tokenshard import train_tokenizer
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import export, load_tokenizer


def with_unused_piece():
    model = train()
    model.pieces[270].type = "UNUSED"
    return model


def with_missing_character():
    model = train()
    next(piece for piece in model.pieces if piece.piece == "e").type = "CONTROL"
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: train(model_type="unigram"), "unigram"),
        (lambda: train(model_type="char"), "char"),
        (with_unused_piece, "unused"),
        (with_missing_character, "not pieces"),
        (lambda: train(user_defined_symbols=tuple("*" * n for n in range(1, 66))), "user-defined"),
    ],
)
def test_the_library_encodes_what_the_kernel_cannot(tmp_path, make, reason):
    tokenizer = load_tokenizer(save(make(), tmp_path))
    texts = awkward_texts(1, 100)
    assert reason in tokenizer.library_reason
    assert encode_all(tokenizer, texts) == tokenizer.reference_encode(texts)
    assert encode_all(tokenizer, []) == []


def test_text_round_trips(tmp_path):
    tokenizer = load_tokenizer(save(train(), tmp_path))
    ids = tokenizer.encode("the ☃ statement")
    spellings = tokenizer.token_bytes()
    assert (tokenizer.kind, ids.dtype) == ("sentencepiece_bpe", np.uint16)
    assert tokenizer.decode(ids) == "the ☃ statement"
    assert b"".join(spellings[id] for id in ids).decode() == " the ☃ statement"
    assert tokenizer.decode(tokenizer.encode("")) == ""


def test_a_delimiter_replaces_bos(tmp_path):
    path = save(train(), tmp_path)
    assert load_tokenizer(path, "</s>").encode_batch(Batch.from_texts([""])).ids.tolist() == [2]
    with pytest.raises(InputError, match="Did you mean '</s>'"):
        load_tokenizer(path, "</S>")


def test_digits_are_an_id_and_a_delimiter_stands_in_for_a_missing_eos(tmp_path):
    model = train()
    model.pieces[-1].piece = "5" if all(p.piece != "5" for p in model.pieces) else "\ue000"
    model.trainer_spec.eos_piece = "<none>"
    path = save(model, tmp_path)
    assert load_tokenizer(path).eos_id == load_tokenizer(path).bos_id == 1
    tokenizer = load_tokenizer(path, "5")
    assert (tokenizer.bos_id, tokenizer.eos_id) == (5, 5)


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_export_derives_the_vocab_file_that_the_trainer_wrote(tmp_path, model_type):
    SentencePieceTrainer.train(
        sentence_iterator=iter(ENGLISH),
        model_prefix=tmp_path / "m",
        model_type=model_type,
        vocab_size=300,
        minloglevel=2,
    )
    written = (tmp_path / "m.vocab").rename(tmp_path / "aside")
    model, vocab = export(tmp_path / "m.model", tmp_path / "out")
    assert model.read_bytes() == (tmp_path / "m.model").read_bytes()
    assert vocab.read_bytes() == written.read_bytes()


def test_export_keeps_a_vocab_file_that_is_there(tmp_path):
    path = save(train(), tmp_path)
    path.with_suffix(".vocab").write_text("as published")
    assert export(path, tmp_path / "out")[1].read_text() == "as published"


@pytest.mark.parametrize("lost", ["trainer_spec", "normalizer_spec"])
def test_a_file_cut_between_two_fields_is_refused(tmp_path, lost):
    model = train(byte_fallback=False)
    model.ClearField(lost)
    with pytest.raises(InputError, match=r"test\.model: .* cut short"):
        load_tokenizer(save(model, tmp_path))


def test_loading_a_lossless_model_prints_nothing(tmp_path):
    train_tokenizer(["some text"], kind="sentencepiece", vocab_size=270).save(tmp_path)
    code = f"import tokenshard; tokenshard.load_tokenizer({str(tmp_path)!r})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""

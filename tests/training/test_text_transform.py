"""Training with a transform is training on transformed text, for every kind."""

import pytest
from support import pinned_text
from support.training import train

from tokenshard import load_tokenizer, train_tokenizer, training
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.tokenizers.transforms.caseops import TRANSFORM

TEXTS = pinned_text.documents(60)


@pytest.mark.parametrize("kind", training.KINDS)
def test_the_model_is_that_of_the_transformed_text(tmp_path, kind):
    settings = {"kind": kind, "vocab_size": 450}
    model = train(tmp_path, TEXTS, text_transform="caseops", **settings).files[0]
    if kind == "sentencepiece":
        settings["trainer_overrides"] = {"user_defined_symbols": list(TRANSFORM.markers)}
    expected = train(tmp_path, list(map(TRANSFORM.reference_apply, TEXTS)), **settings).files[0]
    assert model.read_bytes() == expected.read_bytes()
    tokenizer, text = load_tokenizer(model), "The NASA iPhone"
    assert tokenizer.transform is TRANSFORM
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_sentencepiece_gives_the_markers_ids_4_to_7():
    options = {"kind": "sentencepiece", "vocab_size": 450, "text_transform": "lossless_caps_v2"}
    plain = train_tokenizer(TEXTS, **options).plain
    assert plain.encode("".join(TRANSFORM.markers)).tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("kind", training.KINDS)
def test_counts_of_plain_text_are_not_reused(kind):
    plain = TokenizerSettings(kind=kind, vocab_size=450)
    marked = plain.model_copy(update={"text_transform": "caseops"})
    assert (
        training.trainer_for(plain).counting_settings()
        != training.trainer_for(marked).counting_settings()
    )

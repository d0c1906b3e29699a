import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor
from support import caseops, sentencepiece

from tokenshard import load_tokenizer
from tokenshard.config.transforms import TRANSFORMS
from tokenshard.documents import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import Options, export, load, transforms
from tokenshard.tokenizers.transforms.caseops import ALLCAPS, CAPNEXT, ESCAPE, TITLE, TRANSFORM

any_text = st.lists(st.sampled_from(caseops.FRAGMENTS) | st.text(max_size=3)).map("".join)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain é É", "plain é É"),
        ("I", f"{TITLE}i"),
        ("The NASA", f"{TITLE}the {ALLCAPS}nasa"),
        ("URLs", f"{TITLE}u{CAPNEXT}r{CAPNEXT}ls"),
        ("iOS", f"i{CAPNEXT}o{CAPNEXT}s"),
        ("AB1C DÉJÀ", f"{ALLCAPS}ab1{TITLE}c {TITLE}dÉ{TITLE}jÀ"),
        (f"A{TITLE}{ESCAPE}b", f"{TITLE}a{ESCAPE}{TITLE}{ESCAPE}{ESCAPE}b"),
    ],
)
def test_the_rules_of_caseops(text, expected):
    assert TRANSFORM.apply(Batch.from_texts([text])).texts() == [expected]


@pytest.mark.parametrize("name", TRANSFORMS)
@given(texts=st.lists(any_text, max_size=4))
def test_a_transform_agrees_with_its_twin_and_is_undone(name, texts):
    transform = transforms.find(name)
    transformed = transform.apply(Batch.from_texts(texts)).texts()
    assert transformed == [transform.reference_apply(text) for text in texts]
    assert [transform.undo(text) for text in transformed] == texts


def test_stray_markers_decode_to_nothing():
    assert TRANSFORM.undo(f"{TITLE} a{CAPNEXT}{ALLCAPS}1{ESCAPE}b{TITLE}") == " a1b"


@pytest.mark.parametrize("symbols", [TRANSFORM.markers, ()])
def test_a_model_encodes_transformed_text_and_decodes_the_original(tmp_path, symbols):
    lossless = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    path = caseops.saved_model(tmp_path, user_defined_symbols=symbols, **lossless)
    tokenizer, library = load_tokenizer(path), SentencePieceProcessor(model_file=str(path))
    texts = caseops.cased_texts(0, 200)
    expected = [library.encode(TRANSFORM.reference_apply(text)) for text in texts]
    assert [ids.tolist() for ids in tokenizer.encode_batch(texts)] == expected
    assert tokenizer.reference_encode(texts) == expected
    assert [tokenizer.decode(ids) for ids in expected] == texts
    assert tokenizer.decode_batch(tokenizer.encode_batch(Batch.from_texts(texts))).texts() == texts


def test_markers_beside_characters_that_are_normalized(tmp_path):
    texts = map(TRANSFORM.reference_apply, sentencepiece.awkward_texts(5, 1000))
    sentencepiece.assert_kernel_matches_library(caseops.saved_model(tmp_path), list(texts))


def test_markers_spell_no_bytes(tmp_path):
    tokenizer, text = load_tokenizer(caseops.saved_model(tmp_path)), "The NASA iPhone"
    spellings = tokenizer.token_bytes()
    assert b"".join(spellings[id] for id in tokenizer.encode(text)) == text.lower().encode()


def test_a_model_that_reserves_every_marker_is_refused_until_its_transform_is_named(tmp_path):
    path = caseops.saved_model(tmp_path)
    expected = load_tokenizer(path).encode("The NASA").tolist()
    transforms.companion(path).unlink()
    with pytest.raises(InputError, match=r"(?s)markers of caseops.*Set text_transform"):
        load_tokenizer(path)
    assert load(path, Options(text_transform="caseops")).encode("The NASA").tolist() == expected
    load(path, Options(text_transform="identity")).save(tmp_path / "saved")
    assert load_tokenizer(tmp_path / "saved").transform is None
    one = sentencepiece.save(sentencepiece.train(user_defined_symbols=(TITLE,)), tmp_path)
    assert load_tokenizer(one).transform is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"text_transform": "lossless_caps_v7"}', "'lossless_caps_v7' is not implemented"),
        ('{"text_transform": ["caseops"]}', "is not implemented"),
        ('{"text_transform": "caseops", "markers": "abcd"}', "no other key"),
        ("[]", "must hold text_transform"),
        ("", "invalid JSON"),
    ],
)
def test_a_companion_that_we_cannot_follow_is_refused(tmp_path, content, cause):
    path = caseops.saved_model(tmp_path)
    transforms.companion(path).write_text(content)
    with pytest.raises(InputError, match=rf"test\.model\.transform.*{cause}"):
        load_tokenizer(path)


def test_the_transform_goes_wherever_the_tokenizer_does(tmp_path):
    tokenizer = load_tokenizer(caseops.saved_model(tmp_path))
    tokenizer.save(tmp_path / "saved")
    copies = [
        pickle.loads(pickle.dumps(tokenizer)),
        load_tokenizer(tmp_path / "saved"),
        load_tokenizer(export(tmp_path / "test.model", tmp_path / "exported")[0]),
    ]
    for copy in copies:
        assert copy.transform is TRANSFORM
        assert copy.encode("The NASA").tolist() == tokenizer.encode("The NASA").tolist()

from itertools import pairwise

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor
from support import bytelevel, sentencepiece
from support.sentencepiece import ENGLISH, FOREIGN, awkward_texts

from tokenshard import load_tokenizer
from tokenshard.audit.source_bytes import MOST, SourceBytes
from tokenshard.documents import Batch
from tokenshard.errors import InputError


def counts_of(tokenizer, *texts):
    """For each text: its delimiter's count, then its tokens'."""
    batch = Batch.from_texts(texts)
    encoded = tokenizer.encode_batch(batch)
    counts = SourceBytes(tokenizer).of(batch, encoded)
    return [counts[start:stop].tolist() for start, stop in pairwise(encoded.offsets)]


def cut(tokenizer, text):
    ends = np.cumsum(counts_of(tokenizer, text)[0])
    return [text.encode()[start:stop].decode() for start, stop in pairwise(ends)]


def trained(folder, **options):
    return load_tokenizer(sentencepiece.save(sentencepiece.train(**options), folder))


def normalizing(folder):
    def edit(document):
        document["normalizer"] = {"type": "NFC"}

    return load_tokenizer(bytelevel.write_tokenizer(folder / "tokenizer.json", edit=edit))


def wordpiece(folder):
    tokenizers = pytest.importorskip("tokenizers")
    words = ["[UNK]", "[CLS]", "cafe", "the", "cat", "##s", ",", *"abcdefghijklmnopqrstuvwxyz"]
    model = tokenizers.models.WordPiece({word: id for id, word in enumerate(words)})
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(words[:2])
    tokenizer.save(str(folder / "tokenizer.json"))
    return load_tokenizer(folder / "tokenizer.json")


KINDS = {
    "byte260": lambda folder: load_tokenizer("byte260"),
    "sentencepiece": trained,
    "with unknowns": lambda folder: trained(folder, byte_fallback=False, add_dummy_prefix=False),
    "lower case": lambda folder: trained(folder, normalization_rule_name="nmt_nfkc_cf"),
    "unigram": lambda folder: trained(folder, model_type="unigram"),
    "byte-level with NFC": normalizing,
    "wordpiece": wordpiece,
}


@pytest.mark.parametrize("kind", KINDS)
def test_counts_sum_to_each_document(kind, tmp_path):
    texts = awkward_texts(1, 400)
    for text, counts in zip(texts, counts_of(KINDS[kind](tmp_path), *texts), strict=True):
        assert sum(counts) == len(text.encode())
        assert counts[0] == 0 or len(counts) == 1


def test_a_token_that_spells_its_text_counts_its_length(tmp_path):
    tokenizer, text = normalizing(tmp_path), ENGLISH[0] + "".join(FOREIGN)
    spelled = tokenizer.token_bytes()
    assert counts_of(tokenizer, text)[0][1:] == [len(spelled[id]) for id in tokenizer.encode(text)]


def test_tokens_end_where_sentencepiece_says_they_do(tmp_path):
    tokenizer = trained(tmp_path, normalization_rule_name="nmt_nfkc_cf")
    library = SentencePieceProcessor(str(tmp_path / "test.model"))
    for text in ENGLISH[:8]:
        text = "The ｆｕｌｌ ＷＩＤＴＨ\u200b\n" + text.encode("ascii", "ignore").decode().strip()
        theirs = library.encode(text, return_type="proto").pieces
        ours = np.cumsum(counts_of(tokenizer, text)[0])[1:]
        for piece, end in zip(theirs, ours, strict=True):
            assert end == piece.end or piece.piece == "▁"  # It may be given more of a gap.


def test_dropped_text_goes_to_the_next_token(tmp_path):
    assert cut(wordpiece(tmp_path), "The  CAFÉ,\n\ncats ") == [
        "The",
        "  CAFÉ",
        ",",
        "\n\ncat",
        "s ",
    ]


def test_an_unknown_token_takes_the_text_that_it_stands_for(tmp_path):
    assert sum(counts_of(wordpiece(tmp_path), "the 猫 cats")[0][2:4]) == len(" 猫 cat".encode())
    assert counts_of(wordpiece(tmp_path), "the ☃☃☃ cats")[0][2] >= len("☃☃☃".encode())


def test_a_document_without_tokens_is_counted_on_its_delimiter(tmp_path):
    assert counts_of(trained(tmp_path), " \n ", "") == [[3], [0]]


def test_a_count_beyond_uint16_spills_to_its_neighbours(tmp_path):
    gap = " " * 70_000
    forwards, backwards = counts_of(wordpiece(tmp_path), f"the{gap}cat the", f"the cat{gap}")
    assert forwards == [0, 3, MOST, 70_007 - MOST]
    assert backwards == [0, 70_007 - MOST, MOST]


def test_a_document_that_its_tokens_cannot_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="200,003 bytes has 1 tokens"):
        counts_of(wordpiece(tmp_path), "the" + " " * 200_000)

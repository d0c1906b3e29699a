import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor
from support import sentencepiece
from support.audit import count_from_pieces, without_lone_space
from support.sentencepiece import ENGLISH, awkward_texts

from tokenshard import load_tokenizer
from tokenshard.audit.byte_counts import PieceTable
from tokenshard.audit.round_trip import audit
from tokenshard.documents import Batch


def audit_of(model, folder, *texts):
    tokenizer = load_tokenizer(sentencepiece.save(model, folder))
    return audit(tokenizer, [Batch.from_texts([text]) for text in texts])


@pytest.mark.parametrize(
    "options",
    [{}, {"byte_fallback": False}, {"user_defined_symbols": tuple(sentencepiece.SYMBOLS)}],
)
def test_pieces_are_counted_as_the_twin_counts_them(options, tmp_path):
    path = sentencepiece.save(sentencepiece.train(**options), tmp_path)
    tokenizer = load_tokenizer(path)
    ids = tokenizer.encode_batch(Batch.from_texts(awkward_texts(2, 200))).ids
    expected = count_from_pieces(SentencePieceProcessor(str(path)), ids.tolist())
    for runs in (1, 997):
        assert PieceTable(tokenizer).count(np.array_split(ids, runs)) == expected


def test_a_lossless_tokenizer_passes():
    texts = awkward_texts(3, 50)
    found = audit(load_tokenizer("byte260"), [Batch.from_texts(texts)])
    assert found.counts == (len("".join(texts).encode()),) * 2
    assert (found.intact_share, found.losses, found.warning) == (1, [], None)


def test_lost_newlines_are_named_with_an_example(tmp_path):
    found = audit_of(sentencepiece.train(), tmp_path, "one line", "two\n\nlines", "a\nb")
    assert (found.docs, found.intact_docs, found.counts) == (3, 1, (21, 20))
    (loss,) = found.losses
    assert (loss.name, loss.count) == ("U+000A line feed", 3)
    assert (loss.before, loss.after) == ("two\n\nlines", "two lines")
    assert "5.00% too high" in found.warning


def test_a_newline_for_a_space_moves_no_score(tmp_path):
    found = audit_of(sentencepiece.train(), tmp_path, "two\nlines")
    assert (found.intact_docs, found.warning) == (0, None)


def test_a_vocabulary_without_a_lone_space_is_warned_of(tmp_path):
    found = audit_of(without_lone_space(), tmp_path, " ".join(ENGLISH[0].split()))
    assert found.counts.pieces > found.counts.text
    assert "no lone ▁" in found.warning
    assert "too low" in found.warning

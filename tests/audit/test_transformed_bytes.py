"""Byte counts of tokenizers that have a text transform."""

from itertools import pairwise

import pytest
from sentencepiece import SentencePieceProcessor
from support import caseops, sentencepiece

from tokenshard import load_tokenizer
from tokenshard.audit.round_trip import audit
from tokenshard.audit.source_bytes import MOST, SourceBytes
from tokenshard.audit.surface_bytes import SurfaceBytes
from tokenshard.documents import Batch
from tokenshard.tokenizers import transforms
from tokenshard.tokenizers.byte260 import Byte260
from tokenshard.tokenizers.transforms.caseops import ESCAPE, TITLE, TRANSFORM

TEXTS = [*caseops.cased_texts(1, 150), *sentencepiece.awkward_texts(2, 150)]


def counts_of(measure, tokenizer, texts):
    batch = Batch.from_texts(texts)
    encoded = tokenizer.encode_batch(batch)
    counts = measure(tokenizer).of(batch, encoded)
    return [counts[start:stop].tolist() for start, stop in pairwise(encoded.offsets)]


def count_surfaces(library, text):
    """A plain twin of `SurfaceBytes`, one character at a time."""
    counts, escaped = [0], False
    for piece in library.encode(TRANSFORM.reference_apply(text), out_type="proto").pieces:
        counts.append(0)
        for character in piece.surface:
            if escaped or character not in TRANSFORM.markers:
                counts[-1] += len(character.encode())
            escaped = character == ESCAPE and not escaped
    return counts


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"user_defined_symbols": ()},
        {"byte_fallback": False, "add_dummy_prefix": True},
        {"model_type": "unigram"},
    ],
)
def test_surface_counts_agree_with_their_twin(tmp_path, options):
    path = caseops.saved_model(tmp_path, **options)
    library = SentencePieceProcessor(model_file=str(path))
    expected = [count_surfaces(library, text) for text in TEXTS]
    assert counts_of(SurfaceBytes, load_tokenizer(path), TEXTS) == expected


def test_a_surface_beyond_uint16_spills_to_its_neighbours(tmp_path):
    text = "A" + " " * MOST + " the end"
    [counts] = counts_of(SurfaceBytes, load_tokenizer(caseops.saved_model(tmp_path)), [text])
    assert sum(counts) == len(text)


def test_true_counts_sum_to_the_original_text(tmp_path):
    tokenizer = load_tokenizer(caseops.saved_model(tmp_path))
    sums = [sum(counts) for counts in counts_of(SourceBytes, tokenizer, TEXTS)]
    assert sums == [len(text.encode()) for text in TEXTS]


def test_no_byte_of_a_marker_counts():
    tokenizer = transforms.wrap(Byte260(), "byte260", "caseops")
    assert counts_of(SourceBytes, tokenizer, [f"Hi{TITLE}"]) == [
        [0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1]
    ]


def test_the_audit_speaks_of_the_original_text(tmp_path):
    text = "The NASA statement"
    result = audit(load_tokenizer(caseops.saved_model(tmp_path)), [Batch.from_texts([text])])
    assert (result.intact_docs, result.losses) == (1, [])
    assert (result.counts.text, result.counts.pieces) == (len(text), len(text) + 6)
    assert "the markers that caseops adds" in result.warning

"""The CaseOps kernel against its twin, on batches that end at the edge of their memory."""

import os

import numpy as np
import pytest
from support.caseops import cased_texts

from tokenshard.documents import Batch
from tokenshard.tokenizers.transforms import _caseops
from tokenshard.tokenizers.transforms.caseops import TRANSFORM

CASES = int(os.environ.get("FUZZ_CASES", 1000))


@pytest.mark.parametrize("simd", [True, False])
def test_kernel_agrees_with_its_twin(simd):
    for seed in range(CASES):
        texts, skipped = cased_texts(seed, seed % 7 + 1), seed % 2
        batch = Batch.from_texts(texts).slice(skipped, len(texts))
        text = batch.text.copy()
        text[batch.offsets[-1] :] = ord("Aa\xee"[seed % 3])  # The padding may hold anything.
        result = Batch(*_caseops.apply(text, batch.offsets, simd))
        assert result.texts() == [TRANSFORM.reference_apply(text) for text in texts[skipped:]]


@pytest.mark.parametrize("offsets", [[], [-1, 2], [0, 37], [0, 9, 3]])
def test_offsets_outside_the_text_are_refused(offsets):
    with pytest.raises(ValueError, match="the batch's"):
        _caseops.apply(np.zeros(100, np.uint8), np.array(offsets, np.int64))

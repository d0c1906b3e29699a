import random
import unicodedata
from functools import partial

import numpy as np
import pytest
import tokenizers
from support.bytelevel import EVERY_CHARACTER

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.bytelevel.pretokenizing import nfc, unicode

REFERENCES = {
    "tokenizers": tokenizers.normalizers.NFC().normalize_str,
    "tiktoken": partial(unicodedata.normalize, "NFC"),
}


@pytest.fixture(params=REFERENCES)
def dialect(request):
    if request.param == "tiktoken" and unicodedata.unidata_version != "14.0.0":
        pytest.skip("the reference is Python 3.11")
    return request.param


def test_every_code_point(dialect):
    characters = EVERY_CHARACTER[:0x30000]
    decomposed = unicodedata.normalize("NFD", "".join(characters))
    texts = ["".join(EVERY_CHARACTER), "\u0301".join(characters), decomposed]
    found = nfc.normalize(Batch.from_texts(texts), dialect).texts()
    assert all(ours == REFERENCES[dialect](text) for ours, text in zip(found, texts, strict=True))


@pytest.mark.parametrize("simd", [True, False])
def test_short_runs_of_marks_stay_within_their_documents(dialect, simd):
    rng = random.Random(0)
    known = [
        chr(n) for n in np.flatnonzero(unicode.members("normalizable14")) if n >> 14 not in (2, 3)
    ]
    common = "aeo=< Ω中가각\u1100\u1161\u11a7\u11a8\u0301\u0323\u0302\u0338\u0345\u0344\u0bc6\u0bbe"
    texts = [
        "".join(rng.choices([*common, *rng.sample(known, 12), "x" * 40], k=rng.randrange(9)))
        for _ in range(4000)
    ]
    batch = Batch.from_texts(["skipped", *texts]).slice(1, len(texts) + 1)
    found = nfc.composer(dialect, simd).normalize(batch).texts()
    assert found == list(map(REFERENCES[dialect], texts))


def test_a_long_run_of_marks():
    [text] = nfc.normalize(Batch.from_texts(["a" + "\u0301\u0323" * 100_000])).texts()
    assert text == "\u1ea1" + "\u0323" * 99_999 + "\u0301" * 100_000


def test_normal_text_is_not_copied():
    batch = Batch.from_texts(["", "é किताब தொகை", "\u0301"])
    assert nfc.normalize(batch) is batch

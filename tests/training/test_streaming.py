"""A text file is one document however it is read, and a refusal's figure is enough."""

import gzip
import random

import numpy as np
import pytest
from support.training import prose, train, write_documents

from tokenshard.documents import Batch, Documents, Part, Reading, Span
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.training.counting import cutting, passes, streaming
from tokenshard.training.kinds.bytelevel import cutter_for

TEXT = "".join(prose(1, docs=400)).replace("\r\n", "\n") * 16


def cutter(pattern=patterns.SUPERBPE_STAGE1):
    pretokenizer = Pretokenizer(pattern)
    return cutter_for(lambda batch: batch, pretokenizer.split, [pretokenizer])


def streamed(documents):
    batches = streaming.batches(documents, cutter(), 2**30, pytest.fail)
    return "".join(text for batch in batches for text in batch.texts())


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"kind": "bpe"}, TEXT),
        ({"kind": "bpe", "pattern": "gpt2", "normalizer": "nfc"}, TEXT.replace("\n", "\n\n")),
        ({"kind": "bpe", "pattern": r"[\s\S]{1,7}"}, TEXT),
        ({"kind": "superbpe"}, TEXT),
        ({"kind": "superbpe", "text_transform": "caseops"}, TEXT.replace("\n", " ")),
        ({"kind": "boundless"}, TEXT.replace("\n", " ")),
    ],
    ids=["bpe", "paragraphs", "far-reaching", "superbpe", "one-line", "boundless"],
)
def test_a_streamed_file_trains_as_the_whole_document(tmp_path, monkeypatch, settings, text):
    (path := tmp_path / "book.txt").write_text(text)
    assert path.stat().st_size > 2**20
    monkeypatch.setattr(passes, "_LARGEST_PIECE", passes._PIECE)
    ours = train(tmp_path, path, vocab_size=900, **settings).files[0]
    monkeypatch.setattr(passes, "_divided", lambda batch, *_: batch)
    whole = train(tmp_path, [text], vocab_size=900, **settings).files[0]
    assert ours.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize(
    "pattern",
    [patterns.GPT2, patterns.LLAMA3, patterns.O200K, patterns.SUPERBPE_STAGE2, r'"[^"]*"|\w+'],
)
def test_no_cut_changes_a_pretoken(monkeypatch, pattern):
    monkeypatch.setattr(cutting, "REACH", 2000)
    rng, split = random.Random(0), Pretokenizer(pattern).split
    for parts in ([*"aB \n\n/'s12.\"", "  ", "世", "\r\n"], [*"世界，12"]):
        whole = Batch.from_texts(["".join(rng.choices(parts, k=30_000))])
        cuts = list(cutter(pattern).divide(whole.text, 0, whole.text_bytes, 300))
        divided = Batch(whole.text, np.array([0, *cuts, whole.text_bytes]))
        assert len(cuts) > 50
        assert split(divided).offsets.tolist() == split(whole).offsets.tolist()


def test_limits_count_a_file_as_one_document_and_cut_it_at_a_line_end(tmp_path):
    first = write_documents(tmp_path / "a.jsonl", ["one", "two"])
    (book := tmp_path / "b.txt.gz").write_bytes(gzip.compress(TEXT.encode(), 1))
    documents = Documents.whole([first, book, first])
    assert streamed(documents.head(1)) == "one"
    assert streamed(documents.head(3)) == f"onetwo{TEXT}"
    assert streamed(documents.head(4)) == f"onetwo{TEXT}one"
    data = TEXT.encode()[:1_100_000]
    cut = Part(book, Span(0, None, 1, 0, 1, len(data)), Reading(stream=True))
    assert streamed(Documents([cut])).encode() == data[: data.rfind(b"\n") + 1]

"""Token shards read back as documents."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import sentencepiece
from support.shards import write_pieces

from tokenshard import load_tokenizer
from tokenshard.documents import Batch, Documents, Part, Reading, TooLargeError, scan_file
from tokenshard.errors import InputError
from tokenshard.formats import Piece, VocabularyFacts
from tokenshard.shards import source

BYTES = load_tokenizer("byte260")


def save(folder, name, ids):
    piece = Piece(np.array(ids, np.uint16), np.array([], np.int64))
    write_pieces("llmc", [Path(folder, name)], [piece], VocabularyFacts(260, 1, 2))
    return Path(folder, name)


def read(paths):
    reading = Reading(format=source.TokenShards(paths, lambda: BYTES))
    parts = [
        Part(path, span, reading) for path in paths for span in scan_file(path, reading, 8).spans
    ]
    return list(Documents(parts).texts())


@given(
    st.lists(st.text("a\u00e9\u732b\n", max_size=12), min_size=1),
    st.lists(st.integers(0, 80), max_size=6),
)
def test_documents_are_whole_wherever_the_shards_are_cut(texts, cuts):
    ids = BYTES.encode_batch(Batch.from_texts(texts)).ids
    with tempfile.TemporaryDirectory() as folder:
        bounds = enumerate(pairwise([0, *sorted(cuts), None]))
        paths = [
            save(folder, f"x_train_{n:06d}.bin", ids[start:stop]) for n, (start, stop) in bounds
        ]
        assert read(paths) == texts


def test_a_document_runs_from_validation_into_training_but_not_over_a_gap(tmp_path, capsys):
    a, b, c, d = BYTES.encode("abcd")
    names = {"x_train_000001.bin": [b, 1, c], "x_train_000003.bin": [d], "x_val_000000.bin": [1, a]}
    paths = sorted((save(tmp_path, *each) for each in names.items()), key=source.stream_order)
    assert read(paths) == ["ab", "c", "d"]
    source.warn_of_losses(paths, BYTES)
    assert capsys.readouterr().err.count("begins inside a document") == 1


def test_the_wrong_tokenizer_is_named(tmp_path):
    with pytest.raises(InputError, match="id 999 is outside docs_tokenizer"):
        read([save(tmp_path, "x.bin", [1, 999])])


def test_shards_without_the_delimiter_are_refused(tmp_path):
    with pytest.raises(InputError, match="delimiter, 1, is in none of the shards"):
        read([save(tmp_path, f"x_{n:06d}.bin", [2, 99, 2, 98]) for n in range(2)])


def test_a_document_beyond_a_lowered_limit_is_too_large(tmp_path):
    path = save(tmp_path, "x.bin", [1, *[99] * 2**20])
    documents = Documents.whole([path], Reading(format=source.TokenShards([path], lambda: BYTES)))
    with pytest.raises(TooLargeError, match="about 1,048,577 tokens"):
        list(documents.refusing(2**21).batches())


def test_a_delimiter_too_wide_for_the_shards_is_named(tmp_path):
    wide = load_tokenizer("byte260")
    wide.vocab_size, wide.bos_id = 100_277, 100_257
    path = save(tmp_path, "x.bin", [1, 99])
    with pytest.raises(InputError, match="cannot hold docs_tokenizer's delimiter"):
        scan_file(path, Reading(format=source.TokenShards([path], lambda: wide)))


def test_a_lossy_tokenizer_is_warned_of(tmp_path, capsys):
    source.warn_of_losses([], load_tokenizer(sentencepiece.save(sentencepiece.train(), tmp_path)))
    assert "loses text" in capsys.readouterr().err

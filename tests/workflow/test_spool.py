import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.documents import jsonl, write

from tokenshard.console import Progress
from tokenshard.documents import Reading
from tokenshard.documents.locations import DocumentFile
from tokenshard.errors import InputError
from tokenshard.ids import id_dtype
from tokenshard.layout import _packing, token_files
from tokenshard.layout.spool import Spool
from tokenshard.sources.chunks import Reader, SavedTokenizer
from tokenshard.sources.files import SourceFile
from tokenshard.tokenizers import export


@pytest.fixture
def spool(tmp_path):
    model = export("byte260", tmp_path / "model")[0]
    return Spool(tmp_path / "spool", 260, SavedTokenizer(model), 1e6)


@pytest.fixture
def chunk(tmp_path):
    path = write(tmp_path / "docs.jsonl", jsonl(["ab", "", "c" * 600_000, "d"]))
    file = SourceFile(DocumentFile.of_path(path, path.name), Reader(Reading()), tmp_path / "cache")
    file.scan(2**24, 1, Progress("Checking", 1))
    [chunk] = file.scanned().chunks
    return chunk


def flattened(pieces):
    ids, starts = [], []
    for piece in pieces:
        starts += (piece.starts + len(ids)).tolist()
        ids += piece.ids.tolist()
    return ids, starts


def test_released_tokens_are_encoded_again(spool, chunk):
    assert spool.index(chunk).offsets.tolist() == [0, 3, 4, 600_005, 600_007]
    spool.release(chunk)
    assert flattened(spool.read(chunk, 2, 600_006)) == (
        [ord("b") + 4, 1, 1, *[ord("c") + 4] * 600_000, 1],
        [1, 2, 600_003],
    )


@pytest.mark.parametrize("suffix", ["tokens", "offsets"])
@pytest.mark.parametrize(
    "damage", [lambda b: bytes(len(b)), lambda b: b[: len(b) // 2], bytes.swapcase]
)
def test_what_is_damaged_is_encoded_again(spool, chunk, suffix, damage):
    def read():
        return flattened(spool.read(chunk, 0, 600_007))

    clean = read()
    [path] = spool.folder.glob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert read() == clean


def test_documents_that_change_after_their_scan_leave_no_tokens(spool, chunk):
    write(chunk.file.path, jsonl(["xy", "", "c" * 600_000, "d"]))
    with pytest.raises(InputError, match="changed while the build was using it"):
        spool.index(chunk)
    assert not list(spool.folder.iterdir())


def test_a_part_is_read_in_its_span_and_encoded_alone_once_that_is_gone(spool, chunk, encoded):
    main, small = chunk.select(np.array([0, 2])), chunk.select(np.array([1, 3]))
    spool.index(chunk)
    assert (spool.has(main), spool.has(small), spool.is_counted(small)) == (True, False, True)
    expected = [1, ord("a") + 4, ord("b") + 4, 1, *[ord("c") + 4] * 600_000], [0, 3]
    assert flattened(spool.read(main, 0, 600_004)) == expected
    assert spool.copy_out(small)
    spool.release(main)
    assert flattened(spool.read(small, 0, 3)) == ([1, 1, ord("d") + 4], [0, 1])
    assert encoded == [chunk]
    assert not spool.copy_out(chunk.select(np.array([3])))
    assert flattened(spool.read(main, 0, 600_004)) == expected
    assert encoded == [chunk, main]


def test_damage_in_the_middle_of_a_span_loses_no_token_and_repeats_none(spool, chunk):
    main = chunk.select(np.array([0, 2, 3]))
    spool.index(chunk)
    clean, path = flattened(spool.read(main, 1, 600_006)), spool.tokens_path(chunk)
    path.write_bytes(path.read_bytes()[:700_000])
    assert flattened(spool.read(main, 1, 600_006)) == clean


@given(
    st.sampled_from([260, 2**16, 2**16 + 1, 200_000, 2**24 + 1]),
    st.lists(st.tuples(st.integers(0, 300), st.booleans()), min_size=1, max_size=30),
    st.integers(0, 2**32),
)
def test_any_runs_of_any_ids_are_read_back(tmp_path_factory, vocab_size, documents, seed):
    lengths, mask = map(np.array, zip(*documents, (1, True), strict=True))
    offsets, path = np.append(0, np.cumsum(lengths)), tmp_path_factory.getbasetemp() / "tokens"
    ids = np.random.default_rng(seed).integers(0, vocab_size, offsets[-1], id_dtype(vocab_size))
    ids[-1] = vocab_size - 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(token_files, "_BLOCK_TOKENS", 64)
        with path.open("wb") as file:
            writer = token_files.Writer(file, vocab_size)
            writer.add_documents(ids, offsets, np.ones(len(mask), bool))
            index = writer.finish(0)
        starts, stops = token_files.runs(offsets, mask)
        wanted = starts[starts < stops], stops[starts < stops]
        read = np.concatenate([*token_files.read_runs(path, index, vocab_size, *wanted)])
    assert read.tolist() == ids[np.repeat(mask, lengths)].tolist()
    assert path.stat().st_size <= (len(ids) + 31) * max((vocab_size - 1).bit_length(), 16) / 8


@pytest.mark.parametrize(("count", "bits", "size"), [(31, 17, 68), (32, 17, 67), (32, 33, 132)])
def test_packing_stays_within_its_buffers(count, bits, size):
    ids, data = np.zeros(count, np.uint32), np.zeros(size, np.uint8)
    with pytest.raises(ValueError, match="multiples of 32"):
        _packing.pack(ids, 32, bits, data)
    with pytest.raises(ValueError, match="multiples of 32"):
        _packing.unpack(data, 32, bits, ids)

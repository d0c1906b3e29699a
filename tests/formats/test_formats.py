import struct

import numpy as np
import pytest

from tokenshard import read_shard
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS, Piece, Vocabulary


def write(tmp_path, name, size):
    """The documents [5, size - 1], [] and [7, 8], cut into pieces anywhere."""
    dtype = np.uint16 if size <= 2**16 else np.uint32
    stretches = [([1, 5], [0]), ([size - 1, 1, 1, 7], [1, 2]), ([8], [])]
    pieces = [Piece(np.array(ids, dtype), np.array(at, np.int64)) for ids, at in stretches]
    paths = [tmp_path / f"shard{suffix}" for suffix in FORMATS[name].suffixes]
    assert FORMATS[name].write(paths, pieces, Vocabulary(size, 1, 2)) == 7
    return paths


@pytest.mark.parametrize(
    ("size", "magic", "version", "code"), [(65_536, 20240520, 1, "H"), (65_537, 20240801, 7, "I")]
)
def test_llmc_bytes(tmp_path, size, magic, version, code):
    (path,) = write(tmp_path, "llmc", size)
    ids = [1, 5, size - 1, 1, 1, 7, 8]
    assert path.read_bytes() == struct.pack(f"<256i7{code}", magic, version, 7, *[0] * 253, *ids)
    tokens = read_shard(str(path))
    assert tokens.tolist() == ids
    assert isinstance(tokens, np.memmap)
    assert not tokens.flags.writeable


@pytest.mark.parametrize(("size", "dtype", "code"), [(65_499, 8, "H"), (65_500, 4, "i")])
def test_megatron_bytes(tmp_path, size, dtype, code):
    tokens, index = write(tmp_path, "megatron", size)
    width = struct.calcsize(code)
    assert tokens.read_bytes() == struct.pack(f"<7{code}", 5, size - 1, 2, 2, 7, 8, 2)
    fields = (1, dtype, 3, 4, 3, 1, 3, 0, 3 * width, 4 * width, 0, 1, 2, 3)
    assert index.read_bytes() == b"MMIDIDX\0\0" + struct.pack("<QBQQ3i3q4q", *fields)


@pytest.mark.parametrize("size", [1000, 100_000])
def test_megatrons_own_reader_agrees(tmp_path, size):
    reason = "needs `pip install torch` and `pip install --no-deps megatron-core`"
    datasets = pytest.importorskip("megatron.core.datasets.indexed_dataset", reason=reason)
    write(tmp_path, "megatron", size)
    dataset = datasets.IndexedDataset(str(tmp_path / "shard"))
    assert [dataset[n].tolist() for n in range(len(dataset))] == [[5, size - 1, 2], [2], [7, 8, 2]]


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_of_the_wrong_size_is_refused(tmp_path, name):
    for path in write(tmp_path, name, 1000):
        whole = path.read_bytes()
        for damaged in (b"", whole[:5], whole[:-1], whole + b"\0\0"):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="shard"):
                read_shard(path)
        path.write_bytes(whole)

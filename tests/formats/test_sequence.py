import os
import pickle
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.shards import origins_of, write_shard

from tokenshard.errors import InputError
from tokenshard.formats import open_shard, origins
from tokenshard.formats.sequence import TokenSequence

places = st.none() | st.integers(-30, 30)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    parts = [[[10, 11], [12]], [[]], [list(range(13, 22)), [22, 23]]]
    return [open_shard(write_shard(folder / str(n), "llmc", p)[0]) for n, p in enumerate(parts)]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(places, places, st.sampled_from([None, 1, 2, 7, -1, -3]), st.booleans())
def test_it_slices_as_an_array_does(shards, start, stop, step, narrowed):
    array = np.concatenate([shard.ids() for shard in shards])[slice(3, 16) if narrowed else ...]
    tokens = pickle.loads(pickle.dumps(TokenSequence(shards, range(3, 16) if narrowed else None)))
    found = tokens[start:stop:step]
    assert (found.tolist(), found.dtype) == (array[start:stop:step].tolist(), array.dtype)
    assert not found.flags.writeable
    assert list(tokens) == array.tolist()
    if -len(array) <= (index := start or 0) < len(array):
        assert tokens[np.int64(index)] == array[index]
    else:
        with pytest.raises(IndexError):
            tokens[index]


def test_few_files_stay_open_however_many_shards_are_read(shards):
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    tokens = TokenSequence(shards * 200)
    assert len(tokens[:]) == len(tokens)
    assert len(os.listdir("/dev/fd")) <= before + 128  # noqa: PTH208


def test_a_shard_that_changes_is_refused(tmp_path):
    tokens = TokenSequence([open_shard(write_shard(tmp_path / "a", "llmc", [[5]])[0])])
    write_shard(tmp_path / "a", "llmc", [[6, 7]])
    with pytest.raises(InputError, match="changed since"):
        tokens[0]


def test_origins_are_found_in_any_group_of_rows(tmp_path):
    starts, path = np.arange(-2, 400_000, 3), tmp_path / "a.parquet"
    names = [("web", "a"), ("web", "b\udcff"), ("猫", "a")]
    whole = origins_of(starts, names)
    origins.write(
        path, [whole.rows(slice(n, n + 999)) for n in range(0, len(starts), 999)], 400_000
    )
    from_parts = path.read_bytes()
    origins.write(path, [whole], 400_000)
    assert path.read_bytes() == from_parts
    table = pq.read_table(path)
    assert table.slice(1, 1).to_pylist() == [
        {"token": 1, "source": "web", "file": "b\\udcff", "line": 2}
    ]
    assert origins.read_starts(path, 400_000).tolist() == starts.tolist()
    for offset in (0, 1, *range(3 * 2**16 - 4, 3 * 2**16 + 2), 399_999):
        number = (offset + 2) // 3
        found = origins.find(path, 400_000, offset)
        assert (found.source, found.line) == (names[number % 3][0], number + 1)
        assert (found.start, found.stop) == (3 * number - 2, 3 * number + 1)
    with pytest.raises(InputError, match="of another shard"):
        origins.find(path, 399_999, 0)


def test_origins_need_no_pandas(tmp_path):
    code = """
import sys, pathlib, support.shards, tokenshard.formats
path, = support.shards.write_shard(pathlib.Path(sys.argv[1]), "llmc", [[5]])
assert tokenshard.formats.open_shard(path).origin(1).line == 1 and "pandas" not in sys.modules
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code, tmp_path / "shard"], check=True, env=env)

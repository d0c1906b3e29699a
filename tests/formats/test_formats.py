import csv
import gzip
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.shards import origins_of, write_pieces, write_shard

from tokenshard import read_shard
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS, Piece, VocabularyFacts, is_trainer_file, open_shard


def write(tmp_path, name, size):
    """The documents [5, size - 1], [] and [7, 8], cut into pieces anywhere."""
    dtype = np.uint16 if size <= 2**16 else np.uint32
    stretches = [([1, 5], [0]), ([size - 1, 1, 1, 7], [1, 2]), ([8], [])]
    pieces = [Piece(np.array(ids, dtype), np.array(at, np.int64)) for ids, at in stretches]
    paths = FORMATS[name].files(tmp_path / "shard")
    origins = origins_of([0, 3, 4], [("web", "a.jsonl"), ("@x", '=1,"2"\n猫')])
    write_pieces(name, paths, pieces, VocabularyFacts(size, 1, 2, "org/m"), origins)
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


@pytest.mark.parametrize(("size", "code"), [(65_536, "H"), (65_537, "I")])
def test_datatrove_bytes(tmp_path, size, code):
    tokens, index, metadata = write(tmp_path, "datatrove", size)
    assert tokens.read_bytes() == struct.pack(f"<7{code}", 5, size - 1, 2, 2, 7, 8, 2)
    assert index.read_bytes() == struct.pack("<3Q", 3, 4, 7)
    assert metadata.read_text() == f"org/m|{struct.calcsize(code)}\n7\n7.00 T"


@pytest.mark.parametrize(("size", "code"), [(65_536, "H"), (65_537, "I")])
def test_olmo_bytes(tmp_path, size, code):
    tokens, table = write(tmp_path, "olmo", size)
    assert tokens.read_bytes() == struct.pack(f"<7{code}", 5, size - 1, 2, 2, 7, 8, 2)
    assert table.read_bytes()[3:8] == bytes(5)  # No name and no time.
    assert list(csv.reader(gzip.decompress(table.read_bytes()).decode().splitlines())) == [
        ["0", "3", "web/a.jsonl:1", "a.jsonl", "1"],
        ["3", "4", './@x/=1,"2"\\x0a猫:2', './=1,"2"\\x0a猫', "2"],
        ["4", "7", "web/a.jsonl:3", "a.jsonl", "3"],
    ]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("size", [1000, 100_000])
def test_any_file_of_a_shard_opens_it(tmp_path, name, size):
    first = FORMATS[name].delimiter_first
    ids = [1, 5, size - 1, 1, 1, 7, 8] if first else [5, size - 1, 2, 2, 7, 8, 2]
    for path in write(tmp_path, name, size):
        shard = open_shard(path)
        assert (shard.format.name, read_shard(path).tolist()) == (name, ids)
        assert shard.format.open(path, size) == shard
        assert first or shard.bounds().tolist() == [0, 3, 4, 7]


def test_an_llmc_shard_may_have_any_name(tmp_path):
    (path,) = write(tmp_path, "llmc", 1000)
    assert len(read_shard(path.rename(tmp_path / "shard.npy"))) == 7


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_of_the_wrong_size_is_refused(tmp_path, name):
    for path in write(tmp_path, name, 1000):
        whole = path.read_bytes()
        damages = [b"", whole[:5]]
        if path.suffix != ".metadata":  # Its last line is only for people.
            damages += [whole[:-1], whole + b"\1\1"]
        for damaged in damages:
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="shard"):
                read_shard(path)
        path.write_bytes(whole)


@pytest.mark.parametrize("name", ["datatrove", "olmo"])
def test_a_missing_file_is_named(tmp_path, name):
    tokens, index, *_ = write(tmp_path, name, 1000)
    index.unlink()
    with pytest.raises(InputError, match=f"needs {index.name} beside it"):
        read_shard(tokens)


@pytest.mark.parametrize("name", ["megatron", "datatrove", "olmo"])
@pytest.mark.parametrize(
    ("add_bos", "add_eos", "given", "written"),
    [
        (True, None, [1, 5, 2, 1, 6, 7], [1, 5, 2, 1, 6, 2]),
        (True, False, [1, 5, 5, 1, 6, 7], [1, 5, 5, 1, 6, 7]),
        (None, False, [5, 5, 5, 6, 6, 7], [5, 5, 5, 6, 6, 7]),
        (False, True, [1, 5, 5, 1, 6, 7], [5, 5, 2, 6, 7, 2]),
    ],
)
def test_other_delimiters_are_written_as_given(tmp_path, name, add_bos, add_eos, given, written):
    paths, starts = FORMATS[name].files(tmp_path / "shard"), np.array([0, 3])
    vocabulary = VocabularyFacts(100, 1, 2, add_bos=add_bos, add_eos=add_eos)
    write_pieces(name, paths, [Piece(np.uint16(given), starts)], vocabulary, origins_of(starts))
    assert read_shard(paths[0]).tolist() == written
    assert open_shard(paths[0]).bounds().tolist() == [0, 3, 6]


def test_a_document_cut_to_one_token_keeps_its_start_and_an_empty_one_is_not_indexed(tmp_path):
    paths, piece = FORMATS["megatron"].files(tmp_path / "shard"), np.uint16([1, 5, 2, 1])
    vocabulary = VocabularyFacts(100, 1, 2, add_bos=True)
    write_pieces("megatron", paths, [Piece(piece, np.array([0, 0, 3, 4]))], vocabulary)
    assert read_shard(paths[0]).tolist() == [1, 5, 2, 1]
    assert open_shard(paths[0]).bounds().tolist() == [0, 3, 4]


@pytest.mark.parametrize("name", FORMATS)
def test_a_glob_takes_the_tokens_of_its_split_alone(tmp_path, name):
    format_, stems = FORMATS[name], {}
    for split in ("train", "val"):
        stems[split] = tmp_path / format_.stem(split, 0, "mine")
        assert all(map(format_.owns, write_shard(stems[split], name, [[5]])))
    assert list(tmp_path.glob(format_.glob("val", "mine"))) == format_.files(stems["val"])[:1]
    origins = list(tmp_path.glob("origins/*"))
    assert len(origins) == 2
    assert not any(map(is_trainer_file, [*origins, tmp_path / "train_loss.npy"]))


@pytest.mark.parametrize(
    ("sizes", "warned"),
    [
        ([10**8, 524_288], True),
        ([10**8, 524_289], False),
        ([10**5, 4096], True),
        ([10**5, 4097], False),
        ([1000, 1], False),
        ([100], False),
        ([], False),
    ],
)
def test_a_last_shard_too_short_for_llmc_draws_a_warning(sizes, warned):
    tokens = {Path(f"train_{number}.bin"): size for number, size in enumerate(sizes)}
    warnings = FORMATS["llmc"].warnings(tokens)
    assert [warning.split(":")[0] for warning in warnings] == ["train_1.bin"] * warned
    assert not FORMATS["olmo"].warnings(tokens)


def test_the_package_imports_nothing_heavy():
    code = "import sys, tokenshard.formats; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "pyarrow", "tokenshard.tokenizers", "tokenshard.documents"} & {*modules}

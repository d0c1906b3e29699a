import numpy as np
import pytest
from support.documents import jsonl, write

from tokenshard.documents import Reading, scan_file
from tokenshard.errors import InputError
from tokenshard.layout.spool import Spool
from tokenshard.sources.chunks import Chunk, ReadOptions, SavedTokenizer
from tokenshard.tokenizers import export


@pytest.fixture
def spool(tmp_path):
    model = export("byte260", tmp_path / "model")[0]
    return Spool(tmp_path / "spool", 260, SavedTokenizer(model), 1e6)


@pytest.fixture
def chunk(tmp_path):
    path = write(tmp_path / "docs.jsonl", jsonl(["ab", "", "c" * 600_000, "d"]))
    found = scan_file(path, Reading())
    return Chunk(path, found.sha256, ReadOptions("text", False), found.spans[0])


def test_released_tokens_are_encoded_again(spool, chunk):
    assert spool.index(chunk).offsets.tolist() == [0, 3, 4, 600_005, 600_007]
    spool.release(chunk)
    first, second = spool.read(chunk, 2, 600_006)
    assert first.ids[:4].tolist() == [ord("b") + 4, 1, 1, ord("c") + 4]
    assert (first.starts.tolist(), second.starts.tolist()) == ([1, 2], [len(second.ids) - 1])
    assert len(first.ids) + len(second.ids) == 600_004


@pytest.mark.parametrize("suffix", ["tokens", "offsets"])
@pytest.mark.parametrize(
    "damage", [lambda b: bytes(len(b)), lambda b: b[: len(b) // 2], bytes.swapcase]
)
def test_what_is_damaged_is_encoded_again(spool, chunk, suffix, damage):
    def read():
        return [(p.ids.tobytes(), p.starts.tolist()) for p in spool.read(chunk, 0, 600_007)]

    clean = read()
    [path] = spool.folder.glob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert read() == clean


def test_documents_that_change_after_their_scan_leave_no_tokens(spool, chunk):
    write(chunk.path, jsonl(["xy", "", "c" * 600_000, "d"]))
    with pytest.raises(InputError, match="changed while the build was using it"):
        spool.index(chunk)
    assert not list(spool.folder.iterdir())


@pytest.mark.parametrize("slip", [0, 1])
def test_an_index_with_no_checksum_is_checked_against_the_tokens(spool, chunk, slip):
    index = spool.index(chunk)
    [path] = spool.folder.glob("*.offsets")
    path.unlink()
    offsets = index.offsets + np.array([0, 0, 0, slip, 0])
    np.concatenate([[0, 2], index.checksums, offsets]).tofile(path.with_suffix(".index"))
    if slip:
        with pytest.raises(InputError, match="not the ones that were encoded before"):
            spool.index(chunk)
    else:
        assert spool.index(chunk).offsets.tolist() == offsets.tolist()
    assert path.exists() != slip

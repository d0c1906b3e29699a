import pytest
from support.documents import jsonl, write

from tokenshard.console import Progress
from tokenshard.documents import Reading
from tokenshard.documents.locations import DocumentFile
from tokenshard.errors import InputError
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
    write(chunk.file.path, jsonl(["xy", "", "c" * 600_000, "d"]))
    with pytest.raises(InputError, match="changed while the build was using it"):
        spool.index(chunk)
    assert not list(spool.folder.iterdir())

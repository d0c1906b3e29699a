import pytest
from support.documents import jsonl, write

from tokenshard import load_tokenizer
from tokenshard.documents import Part, Reading, survey
from tokenshard.errors import InputError
from tokenshard.shards.spool import Chunk, Spool


@pytest.fixture
def spool(tmp_path):
    return Spool(tmp_path / "spool", 260, lambda: load_tokenizer("byte260"))


@pytest.fixture
def chunk(tmp_path):
    path = write(tmp_path / "docs.jsonl", jsonl(["ab", "", "c" * 600_000, "d"]))
    found = survey(path, Reading())
    return Chunk(Part(path, found.spans[0], Reading()), found.sha256)


def test_released_tokens_are_encoded_again(spool, chunk):
    assert spool.index(chunk).offsets.tolist() == [0, 3, 4, 600_005, 600_007]
    spool.release(chunk)
    first, second = spool.read(chunk, 2, 600_006)
    assert first.ids[:4].tolist() == [ord("b") + 4, 1, 1, ord("c") + 4]
    assert (first.starts.tolist(), second.starts.tolist()) == ([1, 2], [len(second.ids) - 1])
    assert len(first.ids) + len(second.ids) == 600_004


def test_damaged_tokens_are_noticed_and_mend_on_the_next_try(spool, chunk):
    spool.index(chunk)
    spool.tokens_path(chunk).write_bytes(bytes(2 * 600_007))
    with pytest.raises(InputError, match="not the ones that were encoded"):
        list(spool.read(chunk, 0, 2))
    assert [piece.ids.tolist() for piece in spool.read(chunk, 0, 2)] == [[1, ord("a") + 4]]


def test_documents_that_change_after_their_survey_leave_no_tokens(spool, chunk):
    write(chunk.part.path, jsonl(["xy", "", "c" * 600_000, "d"]))
    with pytest.raises(InputError, match="changed while the build was using it"):
        spool.index(chunk)
    assert not list(spool.folder.iterdir())

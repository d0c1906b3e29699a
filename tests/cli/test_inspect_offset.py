import json

import numpy as np
import pytest
from support.shards import origins_of, write_pieces, write_shard
from typer.testing import CliRunner

from tokenshard.cli import app
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS, Piece, VocabularyFacts, origins

TEXTS = ["first", "", "a longer one, \x1b[2J 猫", "last"]


def ids_of(text):
    return [byte + 4 for byte in text.encode()]


def inspect(path, offset, *flags):
    arguments = ["inspect", str(path), f"--offset={offset}", "--tokenizer=byte260", *flags]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return json.loads(result.stdout) if flags else result.output


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("recorded", [True, False])
def test_every_offset_gives_its_document(tmp_path, name, recorded):
    paths = write_shard(tmp_path / "train/train_000000", name, list(map(ids_of, TEXTS)))
    if not recorded:
        next(tmp_path.rglob("*.parquet")).unlink()
        assert "no origins were recorded" in inspect(paths[0], 0)
    numbers = [n for n, text in enumerate(TEXTS) for _ in range(len(text.encode()) + 1)]
    for offset in (0, 5, 6, 7, 20, len(numbers) - 6, len(numbers) - 5, len(numbers) - 1):
        found, number = inspect(paths[-1], offset, "--json"), numbers[offset]
        place = ("web", "a.jsonl", number + 1) if recorded else (None, None, None)
        assert (found["source"], found["file"], found["line"]) == place
        assert (found["text"], found["whole"]) == (TEXTS[number], True)
    assert "\x1b" not in inspect(paths[0], 20)
    with pytest.raises(InputError, match=f"none is at {len(numbers)}"):
        inspect(paths[0], len(numbers))


@pytest.mark.parametrize("recorded", [True, False])
def test_a_document_is_followed_across_shards(tmp_path, recorded):
    stream = np.uint16([id for text in TEXTS for id in (1, *ids_of(text))])
    starts, size, format_ = np.flatnonzero(stream == 1), 7, FORMATS["llmc"]
    (tmp_path / "origins").mkdir()
    for number, low in enumerate(range(0, len(stream), size)):
        stem, ids = tmp_path / format_.stem("train", number), stream[low : low + size]
        write_pieces(
            "llmc", format_.files(stem), [Piece(ids, starts[:0])], VocabularyFacts(260, 1, 2)
        )
        first, stop = np.searchsorted(starts, [low + 1, low + size]) - [1, 0]
        if recorded:
            own = origins_of(starts[first:stop] - low, first_line=first + 1)
            origins.write(format_.origins_path(stem), [own], len(ids))
    found = inspect(tmp_path / "train_000002.bin", 3, "--json")
    assert found["text"] == TEXTS[2]
    assert not recorded or (found["line"], found["start"], found["stop"]) == (3, -7, 16)
    assert inspect(tmp_path / "train_000000.bin", 6, "--json")["text"] == ""


def test_a_long_document_is_shown_around_the_offset(tmp_path):
    text = "a" * 3000 + "HERE" + "b" * 3000
    (path,) = write_shard(tmp_path / "train_000000", "llmc", [ids_of(text)])
    rows = {line[:10].strip(): line[11:] for line in inspect(path, 3001).splitlines()}
    assert rows["text"] == repr(text[2000:4000])
    assert rows["from here"].startswith("'HEREb")
    assert (rows["token"], "--json" in rows["note"]) == ("3,002 of the document's 6,005", True)
    assert inspect(path, 3001, "--json")["text"] == text


def test_a_folder_is_not_a_shard(tmp_path):
    with pytest.raises(InputError, match="Name one shard in it"):
        inspect(tmp_path, 0)

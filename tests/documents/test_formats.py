"""Archives, Parquet and Arrow, and plain text that is one document."""

import bz2
import gzip
import lzma
import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import zstandard
from support.documents import jsonl, read, write, write_parquet

from tokenshard.documents import Documents, Part, Reading, content, scan_file
from tokenshard.documents.formats import detect
from tokenshard.errors import InputError

TEXTS = [f"document {i} é語😀 " * (i % 7) for i in range(60)]
SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x03\0\0\0abc"
PACKERS = {
    "gz": gzip.compress,
    "zst": zstandard.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zstd": lambda data: (
        SKIPPABLE_FRAME + zstandard.ZstdCompressor(write_checksum=True).compress(data)
    ),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_members_may_end_anywhere(tmp_path, suffix):
    data, pack = jsonl(TEXTS), PACKERS[suffix]
    members = pack(data[:1001]) + pack(b"") + pack(data[1001:])
    assert read(write(tmp_path / f"a.jsonl.{suffix}", members)) == TEXTS


@pytest.mark.parametrize("suffix", PACKERS)
def test_every_truncation_is_an_error_even_when_skipping(tmp_path, suffix):
    first, second = (PACKERS[suffix](jsonl(texts)) for texts in (TEXTS[:10], TEXTS[10:20]))
    for size in set(range(1, len(second))) - {len(SKIPPABLE_FRAME)}:
        path = write(tmp_path / f"a.jsonl.{suffix}", first + second[:size])
        with pytest.raises(InputError, match=r":(1[1-9]|2[01]): the archive is cut short"):
            read(path, skip_bad=True)


@pytest.mark.parametrize("suffix", ["gz", "zstd", "xz", "bz2"])
def test_damage_and_trailing_bytes_are_errors(tmp_path, suffix):
    packed = PACKERS[suffix](jsonl(TEXTS))
    for damaged in packed[:-2] + b"!!", packed + b"more text":
        with pytest.raises(InputError, match="archive is damaged"):
            read(write(tmp_path / f"a.jsonl.{suffix}", damaged), skip_bad=True)


@pytest.mark.parametrize("suffix", ["xz", "bz2"])
def test_a_damaged_later_member_is_not_taken_for_the_end(tmp_path, suffix):
    packed = PACKERS[suffix](jsonl(TEXTS))
    damaged = packed + packed[:7] + b"!!!!" + packed[11:]
    with pytest.raises(InputError, match=r":61: .* archive is damaged"):
        read(write(tmp_path / f"a.jsonl.{suffix}", damaged))


def test_the_spans_of_an_archive_are_read_in_one_pass(tmp_path, monkeypatch):
    path = write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(TEXTS * 10)) + bytes(100))
    parts = [Part(path, span, Reading()) for span in scan_file(path, Reading(), 1000).spans]
    assert len(parts) > 30 and not detect(path).seekable
    starts, as_utf8 = [], content.as_utf8
    monkeypatch.setattr(content, "as_utf8", lambda pieces: starts.append(1) or as_utf8(pieces))
    each = [list(Documents([part]).texts()) for part in parts]
    assert [text for texts in each for text in texts] == TEXTS * 10
    assert len(starts) == 1
    for at in 5, 9, 2:
        assert list(Documents([parts[at]]).texts()) == each[at]
    assert len(starts) == 3
    path.write_bytes(gzip.compress(jsonl(["other"] * 5000)))
    with pytest.raises(InputError, match="the file changed"):
        list(Documents([parts[3]]).texts())


def test_archives_resume_on_any_thread_and_between_other_archives(tmp_path, monkeypatch):
    paths = [write(tmp_path / f"{n}.jsonl.zst", zstandard.compress(jsonl(TEXTS * 5))) for n in "ab"]
    spans = scan_file(paths[0], Reading(), 1000).spans
    starts, as_utf8 = [], content.as_utf8
    monkeypatch.setattr(content, "as_utf8", lambda pieces: starts.append(1) or as_utf8(pieces))
    for span in spans[1::3]:
        for path in paths:
            with ThreadPoolExecutor(1) as pool:
                texts = pool.submit(list, Documents([Part(path, span, Reading())]).texts()).result()
            assert texts == (TEXTS * 5)[span.line - 1 :][: span.docs]
    assert len(starts) == 2 < len(spans) // 3


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())],
    ids=str,
)
def test_parquet_columns(tmp_path, monkeypatch, kind, streamed):
    if streamed:
        monkeypatch.setattr("tokenshard.documents.parquet._WHOLE_GROUP_BYTES", 0)
        monkeypatch.setattr("tokenshard.documents.base.BLOCK_BYTES", 100)
    column = pa.array([*TEXTS[:41], None, *TEXTS[41:]]).cast(kind)
    path = write_parquet(tmp_path / "a.PARQUET", column, "a.b", row_group_size=16)
    with pytest.raises(InputError, match=r"PARQUET:42: the column 'a\.b' is null"):
        read(path, text_field="a.b")
    reading = Reading("a.b", skip_bad=True)
    found = scan_file(path, reading, 1, threads=2)
    assert [span.docs for span in found.spans] == [16, 16, 15, 13]
    assert [line for line, _ in found.skipped] == [42]
    assert list(Documents([Part(path, span, reading) for span in found.spans]).texts()) == TEXTS


def test_parquet_beside_nested_columns(tmp_path):
    import pyarrow.parquet as pq

    table = pa.table({"meta": [{"text": "no", "n": [1]}], "text": ["yes"]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ["yes"]


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        (pa.array([], pa.string()), []),
        (pa.array([None, None]), []),
        (pa.array(["", ""]), ["", ""]),
        (pa.array([b"a", b"\xc3", b"\xa9", None, b"b"]), ["a", "b"]),
    ],
)
def test_parquet_rows_that_are_no_text(tmp_path, column, texts):
    assert read(write_parquet(tmp_path / "a.parquet", column), skip_bad=True) == texts


def test_a_large_row_group_comes_in_small_batches(tmp_path):
    rng = random.Random(0)
    texts = [rng.randbytes(5000).hex() for _ in range(500)]
    batches = list(Documents.whole([write_parquet(tmp_path / "a.parquet", texts)]).batches())
    assert len(batches) == 5
    assert [text for batch in batches for text in batch.texts()] == texts


def test_parquet_faults(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", TEXTS, "content")
    with pytest.raises(InputError, match=r"no column 'text' \(it has 'id', 'content'\)"):
        read(path)
    with pytest.raises(InputError, match="'id' holds int64, not strings"):
        read(path, text_field="id")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read(path, text_field="content")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_text_file_is_one_document(tmp_path, encoding):
    data = '{"é"\r\n\r\ntwo\n'.encode(encoding)
    assert read(write(tmp_path / "a.txt", data)) == ['{"é"\n\ntwo\n']
    assert read(write(tmp_path / "a.TXT.gz", gzip.compress(data))) == ['{"é"\n\ntwo\n']


def test_text_that_is_not_utf8(tmp_path):
    with pytest.raises(InputError, match=r"a\.txt:3: invalid UTF-8"):
        read(write(tmp_path / "a.txt", b"one\ntwo\ncaf\xe9\n"))


def test_an_unknown_format(tmp_path):
    path = write(tmp_path / "a.py", b"pass\n")
    with pytest.raises(InputError, match=r"what its format is.\n.*`read_as`"):
        read(path)
    assert read(path, include=("*.py",)) == ["pass\n"]
    assert read(path, read_as="text") == ["pass\n"]
    assert read(write(tmp_path / "a.jl", b'{"text": "a"}'), include=("*",)) == ["a"]
    assert read(write(tmp_path / "a.map", b'{"v": 3}'), include=("*",)) == ['{"v": 3}']


def test_a_files_reading_keeps_only_what_can_affect_it():
    reading = Reading(text_separator="\n", include=("*.py", "*.txt"))
    assert reading.of_file("a.jsonl.gz") == Reading()
    assert reading.of_file("a.txt") == Reading(text_separator="\n")
    assert reading.of_file("a.py") == Reading(text_separator="\n", include=("*",))
    as_text = Reading(text_separator="\n", read_as="text")
    assert (as_text.of_file("a.json"), as_text.of_file("a.parquet")) == (as_text, Reading())

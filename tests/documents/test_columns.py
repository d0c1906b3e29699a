"""What Parquet and Arrow files share: nested text, other fields, and row numbers."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.documents import read, spanned, write

from tokenshard.documents import Documents, Reading, field_names
from tokenshard.errors import InputError

ROWS = [
    {
        "tags": [{"k": "a", "v": n}],
        "doc": None if n == 3 else {"meta": {"n": n, "m": 0}, "text": f"é{n}" if n != 5 else None},
        "score": n / 2,
        "messages": [{"content": "hi"}],
    }
    for n in range(10)
]
GOOD = [n for n in range(10) if n not in (3, 5)]


def save(folder, kind, table):
    path = folder / ("a.parquet" if kind.startswith("parquet") else "a.arrow")
    if kind.startswith("parquet"):
        pq.write_table(table, path, row_group_size=4)
        return path
    options = pa.ipc.IpcWriteOptions(compression="lz4" if kind == "feather" else None)
    new = pa.ipc.new_stream if kind == "stream" else pa.ipc.new_file
    with new(str(path), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=4)
    return path


@pytest.fixture(params=["parquet", "parquet in pieces", "stream", "feather"])
def kind(request, monkeypatch):
    if request.param == "parquet in pieces":
        monkeypatch.setattr("tokenshard.documents.parquet._WHOLE_GROUP_BYTES", 0)
    return request.param


@pytest.mark.parametrize("fields", [("score",), ("tags", "doc"), ("absent",)])
def test_nested_text_with_fields_and_rows(tmp_path, kind, fields):
    path = save(tmp_path, kind, pa.Table.from_pylist(ROWS))
    documents = spanned(path, Reading("doc.text", skip_bad=True, fields=fields), 1)
    assert len(documents.parts) == 3
    assert list(documents.texts()) == [f"é{n}" for n in GOOD]
    assert [line - 1 for rows in documents.rows() for line in rows.lines] == GOOD
    assert all(len(rows.fields) == len(rows.batch) for rows in documents.rows())
    for name in set(fields) - {"absent"}:
        found = [value for rows in documents.rows() for value in rows.fields[name].to_pylist()]
        assert found == [ROWS[n][name] for n in GOOD]
    assert field_names(path, Reading()) == list(ROWS[0])


def test_a_column_of_that_very_name_wins(tmp_path, kind):
    table = pa.table({"a": [{"b": "nested"}], "a.b": ["outright"]})
    assert read(save(tmp_path, kind, table), text_field="a.b") == ["outright"]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("messages", r":1: item 1 of the list 'messages' has no role.\n.*must be a chat"),
        ("messages.content", "'messages' holds lists"),
        ("doc", "'doc' holds the fields 'doc.meta', 'doc.text'"),
        ("doc.body", r"no column 'doc.body' \(it has 'doc.meta', 'doc.text'\)"),
        ("score.x", "'score' holds double, not fields"),
        ("doc.text", r":4: the column 'doc.text' is null"),
    ],
)
def test_what_is_no_text_is_named(tmp_path, kind, field, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, kind, pa.Table.from_pylist(ROWS)), text_field=field)


def test_dictionaries_and_large_batches(tmp_path, kind):
    texts = [letter * 400_000 for letter in "abcabcabc"]
    for column in pa.array(texts), pa.array(texts).dictionary_encode():
        path = save(tmp_path, kind, pa.table({"text": column}))
        assert list(spanned(path, Reading(), 1).texts()) == texts


def test_the_first_feather_format_is_not_taken_for_a_cut_file(tmp_path):
    with pytest.raises(InputError, match="Feather of version 1"):
        read(write(tmp_path / "a.feather", b"FEA1" + bytes(40) + b"FEA1"))


@pytest.mark.parametrize("kind", ["stream", "feather"])
def test_a_cut_or_joined_arrow_file_is_an_error(tmp_path, kind):
    data = save(tmp_path, kind, pa.table({"text": ["a"] * 9})).read_bytes()
    joined = [data + data] if kind == "stream" else []
    for damaged in [data[:size] for size in range(0, len(data), 4)] + joined:
        with pytest.raises(InputError, match="not a whole Arrow file"):
            read(write(tmp_path / "b.arrow", damaged), skip_bad=True)


def test_arrow_offsets_are_checked(tmp_path):
    data = save(tmp_path, "stream", pa.table({"text": ["abc", "de", "f"]})).read_bytes()
    damaged = data.replace(b"\3\0\0\0\5\0\0\0", b"\3\0\0\1\5\0\0\0")
    with pytest.raises(InputError, match="not a whole Arrow file"):
        read(write(tmp_path / "b.arrow", damaged))


def test_a_field_of_string_views_survives_a_skipped_row(tmp_path):
    table = pa.table(
        {"text": ["a", None, "c"], "lang": pa.array(["x", "y", "z"], pa.string_view())}
    )
    with pa.ipc.new_stream(str(tmp_path / "a.arrow"), table.schema) as writer:
        writer.write(table)
    reading = Reading(skip_bad=True, fields=("lang",))
    [rows] = Documents.whole([tmp_path / "a.arrow"], reading).rows()
    assert (rows.batch.texts(), rows.fields["lang"].to_pylist()) == (["a", "c"], ["x", "z"])

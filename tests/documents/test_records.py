"""Documents that are joined from several fields, and chats as they are read."""

import json
import random

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from support.documents import read, spanned, write

from tokenshard.documents import Documents, Reading, scan_file
from tokenshard.documents.records import Chat
from tokenshard.errors import InputError
from tokenshard.ops import ops_of, with_fields

KINDS = ["jsonl", "json", "parquet", "arrow"]


def save(folder, kind, rows):
    path = folder / f"a.{kind}"
    if kind == "parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path, row_group_size=2)
    elif kind == "arrow":
        pyarrow.feather.write_feather(pa.Table.from_pylist(rows), path)
    else:
        write(
            path,
            ("\n".join(map(json.dumps, rows)) if kind == "jsonl" else json.dumps(rows)).encode(),
        )
    return path


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


@pytest.mark.parametrize("kind", KINDS)
def test_several_fields_are_joined_in_the_order_named_without_the_empty_ones(tmp_path, kind):
    rows = [{"b": b, "n": 1, "doc": {"x": 0, "a": a}} for a, b in ("é1", ("", "2"), ("3", None))]
    path = save(tmp_path, kind, rows)
    assert list(spanned(path, Reading(("doc.a", "b")), 20).texts()) == ["é\n\n1", "2", "3"]
    with pytest.raises(InputError, match=r"no (field|column) 'c' \(it has 'b', 'n', 'doc'\)"):
        read(path, text_field=("b", "c"))
    with pytest.raises(InputError, match=r"'n' (is not a string|holds int64)"):
        read(path, text_field=("b", "n"))


def test_columns_of_a_table_are_joined_by_name_or_number(tmp_path):
    path = write(tmp_path / "a.csv", b"q,n,a\nwhy,1,so\n")
    assert read(path, text_field=("a", "q")) == ["so\n\nwhy"]
    assert read(path, text_field=(1, 3)) == ["q\n\na", "why\n\nso"]
    path.write_bytes(b"q,a\nx,y\nx,\xff\nz,z\n")
    with pytest.raises(InputError, match=r"a.csv:3: invalid UTF-8"):
        read(path, text_field=("q", "a"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_chat_reads_as_what_its_messages_say(tmp_path, kind):
    def turn(speaker, value=None, calls=None):
        return {"from": speaker, "value": value, "tool_calls": calls}

    call = {"function": {"name": "f", "arguments": '{"x": 1}'}}
    rows = [
        {"chat": [turn("human", "a"), turn("gpt", calls=[call])], "tools": '[{"name": "f"}]'},
        *[{"chat": [turn("system", "b"), turn("human", "c"), turn("gpt", "")], "tools": None}] * 2,
    ]
    documents = Documents.whole([save(tmp_path, kind, rows)], Reading("chat"))
    assert list(documents.texts()) == ['a\n\n{"name": "f", "arguments": {"x": 1}}', *["b\n\nc"] * 2]
    parsed = {"function": {"name": "f", "arguments": {"x": 1}}}
    expected = Chat([*said("a"), {"role": "assistant", "tool_calls": [parsed]}], [{"name": "f"}])
    assert next(documents.rows()).chats[0] == expected
    [op] = ops_of({"where": "len(chat) = 3"})
    rows = Documents([with_fields(documents.parts[0], [op])]).rows()
    assert op.loaded.apply(rows).chosen.tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": []}, "the chat in 'text' has no messages"),
        ({"text": [*said("a"), "b"]}, "item 2 of the list 'text' has no role"),
        ({"text": [{"role": "user", "body": "a"}]}, "message 1 of 'text' has no text"),
        ({"text": said(5)}, "message 1 of 'text' has no text"),
        ({"text": said("a"), "tools": "f"}, "the field 'tools' is not a list of objects"),
        ({"text": [{"role": "a", "tool_calls": [1]}]}, "the tool_calls of message 1 are not"),
        ({"body": said("a")}, "no field 'text'"),
        ([], "the line is not a JSON object"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line_or_skipped(tmp_path, row, cause):
    path = save(
        tmp_path, "jsonl", [{"text": said("a\ud800")}, {"text": "plain"}, row, {"text": "z"}]
    )
    with pytest.raises(InputError, match=f"a.jsonl:3: {cause}"):
        read(path)
    assert read(path, skip_bad=True) == ["a\ufffd", "plain", "z"]
    scan = scan_file(path, Reading(skip_bad=True))
    assert (scan.skipped[0][0], scan.surrogates, scan.has_chats) == (3, 1, True)


def test_any_json_gives_a_chat_or_a_fault(tmp_path):
    rng = random.Random(0)
    keys = ["role", "content", "from", "value", "tool_calls", "function", "arguments", "thinking"]

    def value(depth):
        if depth == 0 or rng.random() < 0.5:
            return rng.choice(["tool", "a", "", "[{}]", '{"a', None, 0, 2**70, float("nan"), True])
        return [value(depth - 1)] if rng.random() < 0.3 else message(depth - 1)

    def message(depth):
        return {key: value(depth) for key in [*rng.sample(keys, rng.randrange(4)), "role"]}

    rows = [{"text": [message(3)], "tools": rng.choice([None, value(2)])} for _ in range(3000)]
    scan = scan_file(save(tmp_path, "jsonl", rows), Reading(skip_bad=True))
    assert scan.docs + scan.skipped_count == 3000
    assert scan.docs > 50

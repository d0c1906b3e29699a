"""Plain text that a separator parts, or that is streamed; and CSV."""

import gzip

import pytest
from support.documents import read, spanned, write

from tokenshard.documents import (
    Documents,
    Reading,
    TooLargeError,
    field_names,
    is_one_document,
    scan_file,
)
from tokenshard.documents.formats import detect
from tokenshard.errors import InputError

TALES = "One fox.\n<|endoftext|>\nTwo\nowls.\n<|endoftext|>\n<|endoftext|>Three éels.\n"
MIB = 2**20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_separator_takes_a_line_break_on_either_side(tmp_path, encoding, newline):
    path = write(tmp_path / "a.txt", TALES.replace("\n", newline).encode(encoding))
    documents = spanned(path, Reading(text_separator="<|endoftext|>"), 1)
    assert list(documents.texts()) == ["One fox.", "Two\nowls.", "Three éels."]
    assert [line for rows in documents.rows() for line in rows.lines] == [1, 3, 6]
    assert len(documents.parts) > 1
    assert detect(path).seekable == encoding.startswith("utf-8")


def test_lines_and_paragraphs(tmp_path):
    path = write(tmp_path / "a.txt", b" a\nb \n\n\n\n\nc\n \t\n\nd")
    assert read(path, text_separator="\n") == [" a", "b ", "c", "d"]
    assert read(path, text_separator="\n\n") == [" a\nb ", "c", "d"]
    path = write(tmp_path / "a.txt", b" \r\n a \r\n \r\n\t\r\n b\r\n")
    assert read(path, text_separator="\n\n") == [" a ", " b"]


def test_the_usual_separator_is_not_passed_over(tmp_path):
    path = write(tmp_path / "a.txt", TALES.encode())
    with pytest.raises(InputError, match=r"a\.txt:2: .*\n.*`text_separator`.*`read_as`"):
        read(path)
    assert read(path, read_as="text") == [TALES]


def test_a_long_document_is_refused_with_its_size(tmp_path):
    path = write(tmp_path / "a.txt", b"a\n\n" + b"b\n" * (2 * MIB) + b"\nc")
    with pytest.raises(TooLargeError, match=r"a\.txt:3: .*\n.*`text_separator`") as refusal:
        list(Documents.whole([path], Reading(text_separator="\n\n")).refusing(2 * MIB).texts())
    assert refusal.value.size == 4 * MIB + 1
    with pytest.raises(TooLargeError, match=r"a\.txt:1: .*\n.*`text_separator`") as refusal:
        list(Documents.whole([path]).refusing(2 * MIB).texts())
    assert refusal.value.size == path.stat().st_size


def test_a_streamed_file_has_no_limit(tmp_path):
    content = "é" * (MIB + 5) + "\n" + "a line\n" * 200_000
    path = write(tmp_path / "a.txt.gz", gzip.compress(content.encode(), 1))
    assert is_one_document(path, Reading())
    assert not is_one_document(path, Reading(text_separator="\n"))
    pieces = list(spanned(path, Reading(stream=True), MIB).refusing(2 * MIB).texts())
    assert len(pieces) == 4 and "".join(pieces) == content


def test_streaming_loses_only_the_bad_lines(tmp_path):
    path = write(tmp_path / "a.txt", b"one\ncaf\xe9\nthree")
    with pytest.raises(InputError, match=r"a\.txt:2: invalid UTF-8"):
        read(path, stream=True)
    assert read(path, stream=True, skip_bad=True) == ["one\nthree"]


TABLE = 'id,text,score\n1,"a, ""b""\nc",2.5\n  \n,,\n2,,NA\n3,007,\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "delimiter"), [("a.csv", ","), ("a.CSV", ";"), ("a.csv", "\t"), ("a.tsv", "\t")]
)
def test_csv(tmp_path, name, delimiter, encoding):
    path = write(tmp_path / name, TABLE.replace(",", delimiter).encode(encoding))
    documents = spanned(path, Reading(fields=("score", "absent")), 1)
    assert list(documents.texts()) == [f'a{delimiter} "b"\nc', "", "007"]
    assert [line for rows in documents.rows() for line in rows.lines] == [2, 6, 7]
    fields = [row for rows in documents.rows() for row in rows.fields.to_pylist()]
    assert fields == [{"score": "2.5"}, {"score": "NA"}, {"score": ""}]
    assert field_names(path, Reading()) == ["id", "text", "score"]


@pytest.mark.parametrize(
    ("row", "cause", "skippable"),
    [
        (b"2,b,c", "the row has 3 cells, but the header has 2", True),
        (b"2,caf\xe9", "invalid UTF-8", True),
        (b'2,"Hello" he said', "text follows a cell's closing quote", True),
        (b'2,"Hello\n3,c\n4,"d"', "text follows a cell's closing quote", False),
        (b'2,"Hello', "a quote is never closed", False),
    ],
)
def test_csv_faults(tmp_path, row, cause, skippable):
    path = write(tmp_path / "a.csv", b'id,text\n1,"a\na"\n' + row + b"\n5,e\n")
    with pytest.raises(InputError, match=f"a.csv:4: {cause}"):
        read(path, skip_bad=not skippable)
    if skippable:
        assert read(path, skip_bad=True) == ["a\na", "e"]


@pytest.mark.parametrize(
    "content",
    [
        'Id,TEXT\n1,"a, b"\n',
        'id, text\n1, "a, b"\n',
        'id , Text \n1 , "a, b"\n',
        "sep=;\r\nid;text\r\n1;a, b\r\n",
        "sep=:\nid:text\n1:a, b\n",
        "Stories;\n;\nid;text\n1;a, b\n",
        'Stories, 2024\n\nid,text\n1,"a, b"\n',
        "id|text\n1|a, b\nid|text\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, content):
    path = write(tmp_path / "a.csv", content.encode("utf-8-sig"))
    [rows] = spanned(path, Reading(fields=("id",)), 1).rows()
    assert rows.batch.texts() == ["a, b"]
    assert rows.fields["id"][0].as_py().strip() == "1"


def test_a_cell_is_not_taken_for_the_header(tmp_path):
    with pytest.raises(InputError, match=r"no column 'text' \(it has '', 'kind', 'body'\)"):
        read(write(tmp_path / "a.csv", b",kind,body\n0,text,a\n1,image,b\n"))


@pytest.mark.parametrize("content", [b'"a, b",1\nc,2\n', b"a, b;1\nc;2", b'"a, b"\nc\n'])
def test_a_table_with_no_header(tmp_path, content):
    path = write(tmp_path / "a.csv", content)
    assert read(path, text_field=1) == ["a, b", "c"]
    with pytest.raises(InputError, match="no column 3"):
        read(path, text_field=3)


@pytest.mark.parametrize(
    ("cells", "quoted"), [(['"a', 'b"'], ["a\t0\n1\tb"]), (['"a"', "b"], ["a", "b"])]
)
def test_tsv_that_may_or_may_not_be_quoted(tmp_path, cells, quoted):
    rows = "".join(f"{n}\t{cell}\t0\n" for n, cell in enumerate(cells))
    path = write(tmp_path / "a.tsv", f"id\ttext\tvotes\n{rows}".encode())
    with pytest.raises(InputError, match=r"a\.tsv:2: a cell starts with a quote.*\n.*`read_as`"):
        read(path, skip_bad=True)
    assert read(path, read_as="plain_tsv") == cells
    assert read(path, read_as="tsv") == quoted


def test_tsv_that_shows_its_quoting(tmp_path):
    path = write(tmp_path / "a.tsv", b'id\ttext\n1\t"Wait," he said.\n2\t"No"')
    assert read(path) == ['"Wait," he said.', '"No"']
    assert read(write(path, b'id\ttext\n1\t"a ""b"""\n2\t"c, d"\n')) == ['a "b"', "c, d"]


def test_csv_headers(tmp_path):
    with pytest.raises(InputError, match=r"a\.csv:1: no column 'text' \(it has 'id', 'body'\)"):
        read(write(tmp_path / "a.csv", b"id;body\n1;a\n"))
    with pytest.raises(InputError, match="more than one column 'text'"):
        read(write(tmp_path / "a.csv", b"text,text\na,b\n"))
    assert read(write(tmp_path / "a.csv", b"text\ra\rb")) == ["a", "b"]
    for empty in b"", b"text", b"\xef\xbb\xbf\r\n":
        assert scan_file(write(tmp_path / "a.csv", empty), Reading()).docs == 0


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("a.txt", {}),
        ("a.txt", {"stream": True}),
        ("a.txt", {"text_separator": "\n"}),
        ("a.csv", {}),
    ],
)
@pytest.mark.parametrize("lines", [3, 20_000])
def test_an_archive_that_is_cut_short_is_an_error(tmp_path, name, reading, lines):
    packed = gzip.compress(b"text\n" * lines)
    for size in 12, len(packed) - 4:
        with pytest.raises(InputError, match="cut short"):
            read(write(tmp_path / f"{name}.gz", packed[:size]), skip_bad=True, **reading)

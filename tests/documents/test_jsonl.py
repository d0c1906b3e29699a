"""Files as people save them, and the faults that they may hold, plain and compressed."""

import codecs
import gzip
import json
import re

import pytest
import zstandard
from support.documents import jsonl, read, spanned, write

from tokenshard.documents import Documents, Part, Reading, TooLargeError, field_names, scan_file
from tokenshard.documents.base import MAX_DOCUMENT_BYTES
from tokenshard.errors import InputError

TEXTS = ["plain", "", 'a "quote",\\ and\nlines\r\n', "nul\0 \u2028\u0085 é 語 😀", "\ufeffend"]
CLEAN = jsonl(TEXTS)
PACKERS = {"": bytes, ".gz": gzip.compress, ".zst": zstandard.compress}


def lines(template):
    return "".join(template.replace("TEXT", json.dumps(text)) + "\n" for text in TEXTS).encode()


SAVED = {
    "byte-order mark": codecs.BOM_UTF8 + CLEAN,
    "joined files": b"".join(codecs.BOM_UTF8 + jsonl([text]) for text in TEXTS),
    "CRLF": CLEAN.replace(b"\n", b"\r\n"),
    "blank lines": b"\n \t\r\n" + CLEAN.replace(b"\n", b"\n\n"),
    "no final newline": CLEAN[:-1],
    "escaped": lines('{"text":TEXT}'),
    "spaces": lines(' \t{ "text" :\tTEXT } '),
    "other keys": lines('{"a": [1, -2.5e+3, null, {}], "text": TEXT, "texts": "x", "": true}'),
    "nested text": lines('{"a": {"text": "x"}, "text": TEXT, "b": [{"text": 1}]}'),
    "NaN": lines('{"a": NaN, "text": TEXT, "b": [Infinity, -Infinity]}'),
    "escaped key": lines(r'{"\u0074e\u0078t": TEXT}'),
    "repeated key": lines(r'{"text": "\ud800 a longer one", "text": null, "text": TEXT}'),
    "deep": lines('{"text": TEXT, "a": ' + "[" * 199 + "]" * 199 + "}"),
}
FAULTS = {
    b'{"text": "a" "b"}': r"invalid JSON \(byte 14 ",
    b'{"text": "a",}': "invalid JSON",
    b'{"text": "cut': "the line ends too soon",
    b'{"text": "a"}{"text": "b"}': "more follows the first value",
    b'{"text": "a\\x"}': "a bad escape",
    b'{"text": "a\0"}': "a raw control character",
    b'{"text": "caf\xe9"}': r"invalid UTF-8 \(byte 14 ",
    b'{"text": "a", "b": "\xed\xa0\x80"}': "invalid UTF-8",
    b'{"body": "a", "meta": {"text": "b"}}': r"no field 'text' \(it has 'body', 'meta'\)",
    b'{"text": "a", "text": null}': "'text' is not a string",
    b'{"text": [{"content": "a"}]}': "item 1 of the list 'text' has no role",
    b'{"text": {"en": "a"}}': r"'text' is not a string \(it has 'text.en'\)",
    b'["text"]': "not a JSON object",
    b'{"text": "a", "b": ' + b"[" * 200 + b"]" * 200 + b"}": "limit of 200 levels",
    b"[" * 100_000: "limit of 200 levels",
}


@pytest.fixture(params=PACKERS)
def save(request, tmp_path):
    name = f"mes données.jsonl{request.param}"
    return lambda content: write(tmp_path / name, PACKERS[request.param](content))


def scanned(path, reading, span_bytes):
    found = scan_file(path, reading, span_bytes, threads=2)
    return found, Documents([Part(path, span, reading) for span in found.spans])


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(save, content):
    path = save(content)
    assert list(Documents.whole([path]).texts()) == TEXTS
    found, documents = scanned(path, Reading(), 40)
    assert list(documents.texts()) == TEXTS
    assert (found.docs, found.skipped, found.surrogates) == (len(TEXTS), [], 0)


@pytest.mark.parametrize("name", ["a.json", "a.NDJSON", "a.JSONL", "a", "a.part3", "a.jsonl.gz"])
def test_names(tmp_path, name):
    assert list(Documents.whole([write(tmp_path / name, CLEAN)]).texts()) == TEXTS


@pytest.mark.parametrize("content", [b"", b"\n\n", codecs.BOM_UTF8])
def test_no_documents(save, content):
    path = save(content)
    found = scan_file(path, Reading())
    assert found.spans == list(Documents.whole([path]).texts()) == []
    assert not found.has_text


@pytest.mark.parametrize(("line", "cause"), FAULTS.items(), ids=range(len(FAULTS)))
def test_a_fault_names_its_line_or_is_listed(save, line, cause):
    path = save(CLEAN + b"\n" + line + b"\n" + CLEAN)
    where = re.escape(f"{path}:7: ")
    with pytest.raises(InputError, match=where + ".*" + cause):
        scan_file(path, Reading(), 200, threads=2)
    with pytest.raises(InputError, match=where):
        list(Documents.whole([path]).texts())
    found, documents = scanned(path, Reading(skip_bad=True), 200)
    [(number, listed)] = found.skipped
    assert number == 7 and re.search(cause, listed)
    assert list(documents.texts()) == TEXTS * 2


def test_the_first_fault_is_named_from_any_block(save):
    good = jsonl(["word " * 200] * 2500)
    path = save(good + b"oops\n" + good + b"again\n")
    with pytest.raises(InputError, match=":2501: "):
        list(Documents.whole([path]).map(len, threads=3))


def test_unscanned_reading_warns_once(save, capsys):
    path = save(rb'{"text": "\ud83d\ude00\ud83d!\ude00", "a": "\ud800"}' + b"\noops\n")
    documents = Documents.whole([path], Reading(skip_bad=True))
    assert list(documents.texts()) == list(documents.texts()) == ["😀\ufffd!\ufffd"]
    assert documents.findings[path].surrogates == scan_file(path, Reading(skip_bad=True)).surrogates
    skipped, replaced = capsys.readouterr().err.splitlines()
    assert f"{path}:2: skipped: invalid JSON" in skipped
    assert replaced.endswith("U+FFFD: 2.")


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (json.dumps([{"text": "a"}]).encode(), "a JSON array.*\n.*`read_as`"),
        (CLEAN.decode().encode("utf-16-be"), "UTF-16"),
        (CLEAN.replace(b"\n", b"\r"), "CR alone"),
    ],
)
def test_other_files_are_named_for_what_they_are(save, content, what):
    with pytest.raises(InputError, match=what):
        scan_file(save(content), Reading(skip_bad=True, read_as="jsonl"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        '[{"text": "é", "n": 1}, {"text": "b\\n", "n": [2]}]',
        '[\r\n {\r\n  "text": "é",\r\n  "n": 1\r\n },\r\n {"text": "b\\n", "n": [2]}\r\n]\r\n',
        '{\n "text": "é",\n "n": 1\n}\n{\n "text": "b\\n",\n "n": [2]\n}\n',
        '{"text": "é", "n": 1}\n{"text": "b\\n", "n": [2]}\n',
    ],
)
def test_arrays_and_indented_objects_read_as_lines_do(tmp_path, content, encoding):
    for name in "a.json", "a.jsonl", "a":
        path = write(tmp_path / name, content.encode(encoding))
        rows = list(spanned(path, Reading(fields=("n",)), 1).rows())
        assert [text for each in rows for text in each.batch.texts()] == ["é", "b\n"]
        assert [line for each in rows for line in each.lines] == [1, 2]
        assert [n for each in rows for n in each.fields["n"].to_pylist()] == ["1", "[2]"]
        assert field_names(path, Reading()) == ["text", "n"]


def test_the_faults_of_an_array(tmp_path):
    path = write(tmp_path / "a.json", b'["a", {"body": "b"}, {"text": "c"}]')
    with pytest.raises(InputError, match=r"a\.json:2: no field 'text' \(it has 'body'\)"):
        read(path)
    assert read(path, skip_bad=True) == ["a", "c"]
    with pytest.raises(InputError, match=r"a\.json:2: invalid JSON .* at byte 16 of the file"):
        read(write(path, b'["a", {"text": b}]'), skip_bad=True)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.txt", "a.jsonl.zst"])
def test_a_git_lfs_pointer(tmp_path, name):
    path = write(tmp_path / name, b"version https://git-lfs.github.com/spec/v1\nsize 5\n")
    with pytest.raises(InputError, match="Git LFS pointer"):
        scan_file(path, Reading(skip_bad=True))


def test_documents_longer_than_a_block(save):
    texts = ["a", "b" * 1_200_000, "c", "d" * 3_500_000, "e" * 1_100_000]
    path = save(jsonl(texts)[:-1])
    assert list(scanned(path, Reading(), 2**20)[1].texts()) == texts
    with pytest.raises(TooLargeError, match=r":4: .* limit of 3\.0 MiB"):
        list(Documents.whole([path], Reading(skip_bad=True)).refusing(3 * 2**20).texts())


@pytest.mark.parametrize("suffix", ["", ".zst"])
def test_a_document_beyond_the_limit(tmp_path, suffix):
    path = tmp_path / f"a.jsonl{suffix}"
    with path.open("wb") as file:
        if suffix:
            file.write(zstandard.compress(CLEAN))
            file.write(zstandard.compress(bytes(2**20)) * (MAX_DOCUMENT_BYTES >> 20))
        else:
            file.write(CLEAN)
            file.seek(MAX_DOCUMENT_BYTES, 1)
        file.write(PACKERS[suffix](b"\n" + CLEAN))
    documents = Documents.whole([path], Reading(skip_bad=True))
    assert list(documents.texts()) == TEXTS * 2
    [(line, cause)] = documents.findings[path].skipped
    assert (line, cause) == (6, "the document is larger than the limit of 256.0 MiB")

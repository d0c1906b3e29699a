"""The readers of plain text, CSV and archives against plain Python, on seeded, awkward input."""

import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import os
import random
import re

import pytest
import zstandard

from tokenshard.documents import Batch, Reading, _text, text
from tokenshard.documents.compression import ContentError, compression_of, unpacked
from tokenshard.documents.formats import detect
from tokenshard.errors import InputError

CASES = int(os.environ.get("FUZZ_CASES", 1000))
WORDS = [b"a", b"b", b" ", b"\n", b"\n", b"\r\n", b"\r", "é語😀".encode(), codecs.BOM_UTF8]


def read(path, reading, rng):
    """Return each document with its line, and the faults. Reading restarts at random blocks."""
    documents, faults, line, start = [], [], 1, 0
    while start is not None:
        blocks, start = (
            detect(path, reading).blocks(path, reading, start, None, rng.randint(1, 40)),
            None,
        )
        for block in blocks:
            parsed = block.parse()
            documents += zip(line + parsed.line_numbers(), parsed.batch.texts(), strict=True)
            faults += [fault._replace(line=line + fault.line) for fault in parsed.faults]
            line += parsed.lines
            if parsed.end and rng.random() < 0.3:
                start = parsed.end
                break
    return documents, faults


def save(folder, name, data, rng):
    name, data = rng.choice([(name, data)] * 3 + [(f"{name}.gz", gzip.compress(data, 1))])
    (folder / name).write_bytes(data)
    return folder / name


def test_separators(tmp_path):
    rng = random.Random(0)
    for _ in range(CASES):
        separator = rng.choice([b"\n", b"\n\n", b"aa", b"aba", b"\na\n", b"a\n", "é".encode()])
        data = b"".join(rng.choices([*WORDS, *WORDS, separator, b"\xff"], k=rng.randrange(50)))
        documents, bad, line = [], [], 1
        plain = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        for piece in re.split(separator.replace(b"\n\n", b"\n *\n"), plain):
            lead = re.match(b"( *\n)?" if separator == b"\n\n" else b"\n?", piece)[0]
            first = line + bool(lead)
            line += (piece + separator).count(b"\n")
            piece = piece.removeprefix(lead).removesuffix(b"\n")
            if b"\xff" in piece:
                bad.append(first + piece.partition(b"\xff")[0].count(b"\n"))
            elif piece.strip(b" \r\n"):
                documents.append((first, piece.decode()))
        reading = Reading(text_separator=separator.decode())
        found, faults = read(save(tmp_path, "a.txt", data, rng), reading, rng)
        assert (found, [fault.line for fault in faults]) == (documents, bad), (data, separator)


def test_streamed_pieces_join_to_the_one_document(tmp_path, monkeypatch):
    rng = random.Random(1)
    for _ in range(CASES // 2):
        monkeypatch.setattr(text, "BLOCK_BYTES", size := rng.randint(8, 30))
        words = WORDS if rng.random() < 0.5 else [*WORDS[5:], *WORDS[7:] * 5]
        content = b"".join(rng.choices(words, k=rng.randrange(40))).decode()
        encoding = rng.choice(["utf-8", "utf-8", "utf-16", "utf-32"])
        path = save(tmp_path, "a.txt", content.encode(encoding), rng)
        whole = content.removeprefix("\ufeff").replace("\r\n", "\n")
        assert read(path, Reading(), rng) == ([(1, whole)], [])
        pieces = [piece for _, piece in read(path, Reading(stream=True), rng)[0]]
        assert "".join(pieces) == whole
        assert all(len(piece.encode()) <= size for piece in pieces)
        assert all(piece.endswith("\n") or "\n" not in piece for piece in pieces[:-1])


@pytest.mark.parametrize("simd", [True, False])
def test_utf8(simd):
    rng = random.Random(2)
    for _ in range(5 * CASES):
        tail = rng.choices(b"a\x80\x90\xa0\xbf\xc2\xe0\xed\xf0\xf4", k=rng.randrange(5))
        data = b"a" * rng.randrange(70) + bytes(tail)
        valid = data.decode(errors="ignore").encode() == data
        assert _text.is_utf8(data + bytes(64), len(data), simd) == valid, data


def test_csv(tmp_path):
    rng = random.Random(3)
    pieces = ["a", "é語", ",", ",", '"', '""', "\n", "\r\n", " ", "\ufeff", "\0"]
    for _ in range(CASES):
        out = io.StringIO(newline="")
        writer = csv.writer(out, lineterminator="\r\n", quoting=rng.choice([0, csv.QUOTE_ALL]))
        out.write("\n" * rng.choice([0, 0, 30]))
        writer.writerow(["id", "text"])
        header = out.tell()
        for number in range(rng.randrange(6)):
            writer.writerow([number, "".join(rng.choices(pieces, k=rng.randrange(5)))])
        content = out.getvalue()
        for _ in range(rng.choice([0, 0, 1, 2])):
            at = rng.randint(header, len(content))
            content = content[:at] + rng.choice(["", *pieces]) + content[at + rng.randrange(2) :]
        if "\r" in content.replace("\r\n", ""):
            continue  # Python also counts a line at a lone CR within quotes.
        documents, bad, line = [], [], 1
        rows, lines = csv.reader(io.StringIO(content, ""), strict=True), content.split("\n")
        try:
            for row in rows:
                if lines[line - 1].strip(", \r"):
                    documents.append((line, row[1])) if len(row) == 2 else bad.append(line)
                line = rows.line_num + 1
        except csv.Error:
            bad.append(line)
        else:
            line = len(content) + 1
        data = content.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
        found, faults = read(save(tmp_path, "a.csv", data, rng), Reading(), rng)
        assert [each for each in found if each[0] < line] == documents[1:], content
        assert [fault.line for fault in faults if fault.line <= line] == bad, content


def test_json_arrays(tmp_path):
    rng = random.Random(6)
    pieces = ["a", "é語😀", ",", "]", "[", "}", "{", '"', "\\", "\n", " "]
    for _ in range(CASES):
        items = [
            {"text": "".join(rng.choices(pieces, k=rng.randrange(9))), "n": [rng.random(), None]}
            for _ in range(rng.randrange(5))
        ]
        content = json.dumps(items, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
        at = rng.randint(1, len(content))
        damaged = content[:at] + rng.choice(["", *pieces]) + content[at + rng.randrange(2) :]
        content = rng.choice([content + "\n" * 50, content[:at], damaged])
        found, faults = read(save(tmp_path, "a.json", content.encode(), rng), Reading(), rng)
        try:
            expected = [item["text"] for item in json.loads(content)]
        except (ValueError, KeyError):
            assert faults, content
        else:
            texts = Batch.from_texts(expected).texts()
            assert (found, faults) == (list(enumerate(texts, 1)), []), content


def test_any_bytes_as_csv_give_documents_or_a_message(tmp_path):
    rng = random.Random(4)
    pieces = [*WORDS, b"text", b"text\n", b",", b", ", b";", b"\t", b"sep=", b'"', b"\xff", b"\0"]
    for _ in range(CASES):
        data = b"".join(rng.choices(pieces, k=rng.randrange(20)))
        try:
            reading = Reading(rng.choice(["text", 1]), read_as=rng.choice([None, "plain_tsv"]))
            documents, _ = read(save(tmp_path, "a.csv", data, rng), reading, rng)
        except InputError as error:
            assert "column" in str(error) or "UTF-16" in str(error), data
        else:
            assert sum(len(document.encode()) for _, document in documents) <= len(data)


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lambda data: lzma.compress(data, preset=0),
        lambda data: bz2.compress(data, 1),
        zstandard.ZstdCompressor(write_checksum=True).compress,
    ],
    ids=["gzip", "xz", "bzip2", "zstd"],
)
def test_archives_give_all_their_content_or_an_error(pack, monkeypatch):
    rng = random.Random(5)
    for _ in range(CASES // 4):
        monkeypatch.setattr("tokenshard.documents.compression._PIECE", rng.choice([1, 7, 64, 5000]))
        members = [b"".join(rng.choices(WORDS, k=rng.randrange(60))) for _ in range(3)]
        packed = bytearray(b"".join(pack(each) + bytes(rng.choice([0, 8])) for each in members))
        compression = compression_of(packed)
        assert b"".join(unpacked(io.BytesIO(packed), compression)) == b"".join(members)
        packed[rng.randrange(len(packed))] ^= 1 << rng.randrange(8)
        try:
            found = b"".join(unpacked(io.BytesIO(packed), compression))
        except ContentError:
            continue
        assert found == b"".join(members)

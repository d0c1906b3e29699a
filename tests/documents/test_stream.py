import hashlib
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.documents import jsonl, write

from tokenshard.documents import Batch, Documents, Part, Reading, Scan, scan_file
from tokenshard.engine import storage
from tokenshard.errors import InputError

FILES = [[f"{name}{i}" * (i % 5) for i in range(count)] for name, count in enumerate([30, 0, 17])]
TEXTS = [text for texts in FILES for text in texts]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    return [write(folder / f"{i}.jsonl", jsonl(texts)) for i, texts in enumerate(FILES)]


def scanned(paths, span_bytes):
    spans = {path: scan_file(path, Reading(), span_bytes).spans for path in paths}
    return Documents([Part(path, span, Reading()) for path in paths for span in spans[path]])


@given(
    span_bytes=st.none() | st.integers(20, 1000),
    limits=st.lists(st.integers(0, 60), max_size=2),
    threads=st.integers(1, 3),
)
def test_cuts_agree_with_lists(paths, span_bytes, limits, threads):
    documents = scanned(paths, span_bytes) if span_bytes else Documents.whole(paths)
    texts = TEXTS
    for docs in limits:
        documents, texts = documents.head(docs), texts[:docs]
    for _ in range(2):
        batches = list(documents.map(Batch.texts, threads))
        assert all(batches) and [text for batch in batches for text in batch] == texts
    if span_bytes:
        assert documents.docs == len(texts)


def test_a_scan_hands_on_each_documents_digest_and_line(tmp_path):
    path = write(tmp_path / "a.txt", b"a\n\nbb\nccc\n" * 50)
    seen = []
    found = scan_file(
        path,
        Reading(text_separator="\n"),
        100,
        threads=2,
        digest=lambda batch: batch.offsets[1:] - batch.offsets[:-1],
        record=lambda sizes, b, lines, _: seen.extend(zip(sizes, b.texts(), lines, strict=True)),
    )
    each = [(1, "a", 1), (2, "bb", 3), (3, "ccc", 4)]
    assert seen == [(size, text, 4 * n + line) for n in range(50) for size, text, line in each]
    assert found.separators == 200


def test_a_scan(paths):
    content, passed = paths[0].read_bytes(), []
    found = scan_file(paths[0], Reading(), 100, threads=2, progress=passed.append)
    assert found.sha256 == hashlib.sha256(content).hexdigest()
    assert found.size == sum(passed) == len(content)
    assert (found.docs, found.text_bytes) == (30, sum(map(len, FILES[0])))
    for span in found.spans[:-1]:
        assert 100 <= span.stop - span.start < 160 and content[span.stop - 1] == ord("\n")
    assert storage.typed(json.loads(json.dumps(storage.plain(found))), Scan) == found


def test_progress_adds_up_to_the_size(paths):
    for documents in Documents.whole(paths), scanned(paths, 100):
        passed = []
        list(documents.map(len, 2, passed.append))
        assert sum(passed) == documents.size


def test_head_reads_no_further_than_it_must(tmp_path):
    good = write(tmp_path / "a.jsonl", jsonl(["a", "b"]) + b"oops\n")
    documents = Documents.whole([good, tmp_path / "absent.jsonl"], Reading(skip_bad=True))
    assert list(documents.head(2).map(Batch.texts, threads=3)) == [["a", "b"]]


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data.replace(b"029", b"030"),
        lambda data: data.replace(b'"text"', b'"test"'),
        lambda data: data + jsonl([""]),
        lambda data: data[: len(data) // 2],
        lambda data: b"".join(reversed(data.splitlines(keepends=True))),
    ],
)
@pytest.mark.parametrize("span_bytes", [100, 10_000])
def test_a_span_that_has_changed_is_an_error(tmp_path, edit, span_bytes):
    path = write(tmp_path / "a.jsonl", jsonl(FILES[0]))
    documents = scanned([path], span_bytes)
    os.utime(path, (1, 1))
    assert list(documents.texts()) == FILES[0]
    path.write_bytes(edit(path.read_bytes()))
    last = documents.parts[-1]
    for cut in documents, Documents([last._replace(span=last.span.slice(last.span.docs - 1))]):
        with pytest.raises(InputError, match="the file changed"):
            list(cut.map(len, threads=2))


def test_a_file_that_changes_as_it_is_read_is_an_error(tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl(FILES[0]))

    def append(_):
        path.write_bytes(path.read_bytes() + jsonl(["more"]))

    with pytest.raises(InputError, match="the file changed"):
        scan_file(path, Reading(), progress=append)
    with pytest.raises(InputError, match="the file changed"):
        list(Documents.whole([path]).map(append))


def test_an_error_in_the_work_reaches_the_caller(paths):
    with pytest.raises(ZeroDivisionError):
        list(scanned(paths, 20).map(lambda _: 1 / 0, threads=4))


@given(st.lists(st.booleans(), min_size=30, max_size=30), st.integers(0, 30))
def test_rows_keep_their_lines_and_fields_through_masks_and_cuts(tmp_path_factory, kept, docs):
    lines = [json.dumps({"n": n, "text": text}) + "\n" * (n % 2) for n, text in enumerate(FILES[0])]
    path = write(tmp_path_factory.getbasetemp() / "rows.jsonl", "\n".join(lines).encode())
    reading, parts, first = Reading(fields=("n",)), [], 0
    for span in scan_file(path, reading, 300).spans:
        mask, first = kept[first : first + span.docs], first + span.docs
        parts.append(Part(path, replace(span, docs=sum(mask)), reading, bytes(np.packbits(mask))))
    found = [
        row
        for rows in Documents(parts).head(docs).rows()
        for row in zip(rows.batch.texts(), rows.lines, rows.fields["n"].to_pylist(), strict=True)
    ]
    assert found == [(FILES[0][n], 1 + n + n // 2, str(n)) for n in range(30) if kept[n]][:docs]


@pytest.mark.parametrize("module", ["documents", "hub"])
def test_importing_loads_no_heavy_library(module):
    code = f"import sys, tokenshard.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"pyarrow", "fsspec", "huggingface_hub", "httpx2", "yaml", "isal", "pydantic"}
    assert not {*heavy, "numpy" if module == "hub" else "tokenshard.hub"} & set(loaded)

import csv
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.curation import ITEMS, made_up_rows

from tokenshard.curation import reference
from tokenshard.curation.contamination import ItemIndex
from tokenshard.curation.dropped import DroppedList, ItemPlaces
from tokenshard.curation.marks import Criteria, Marks
from tokenshard.curation.verdicts import Candidate, Matches, judge
from tokenshard.documents import Batch, Part, Reading, scan_file
from tokenshard.errors import InputError

WHERE = "score >= 2 AND length(text) > 20"
NAMES = ["a.jsonl", "b.parquet", "c.csv"]


def spans_of(path, criteria, span_bytes=2**20):
    folder = path.parent / f"marks-{span_bytes}"
    return [
        Marks(
            folder / f"{path.stem}-{span.start}", Part(path, span, Reading()), span.docs, criteria
        )
        for span in scan_file(path, Reading(), span_bytes).spans
    ]


@pytest.mark.parametrize(("span_bytes", "memory"), [(2**20, 2**30), (9000, 1)])
def test_verdicts_in_every_format_match_the_plain_rules(tmp_path, span_bytes, memory):
    rows = made_up_rows(random.Random(0), 300)
    (tmp_path / NAMES[0]).write_text("".join(f"\n{json.dumps(row)}\n" for row in rows[:100]))
    pq.write_table(pa.Table.from_pylist(rows[100:200]), tmp_path / NAMES[1], row_group_size=30)
    with (tmp_path / NAMES[2]).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows[200:])
    lines = [range(2, 201, 2), range(1, 101), range(2, 102)]
    places = [(name, line) for name, each in zip(NAMES, lines, strict=True) for line in each]
    ItemIndex.build(lambda: [Batch.from_texts(ITEMS)])[0].save(tmp_path / "index.npz")

    held = range(100, 130)
    chosen = [i for i, row in enumerate(rows) if row["score"] >= 2 and len(row["text"]) > 20]
    order = sorted(chosen, key=lambda i: i not in held)
    texts = [rows[i]["text"] for i in order]
    expected = {i: ("where", None, None) for i in range(300) if i not in chosen}
    copies = reference.copies([text, *reference.bands(text)] for text in texts)
    for at, item in enumerate(reference.matched_items(ITEMS, texts)):
        if order[at] not in held and item >= 0:
            expected[order[at]] = "contaminated", "items", item + 1
        elif order[at] not in held and at in copies:
            original, near = copies[at]
            expected[order[at]] = "near_copy" if near else "exact_copy", *places[order[original]]
    assert len({reason for reason, _, _ in expected.values()}) == 4

    criteria = Criteria(WHERE, "near", tmp_path / "index.npz")
    bits = [b"", np.packbits(np.ones(30, bool)).tobytes(), b""]
    files = [
        Candidate(n, spans_of(tmp_path / name, criteria, span_bytes), bits[n])
        for n, name in enumerate(NAMES)
    ]
    matches = Matches(files[1:2], files, True, memory, tmp_path / "scratch")
    items = ItemPlaces(["items"], np.zeros(len(ITEMS), int), np.arange(len(ITEMS)) + 1)
    kept, held_docs = [], 0
    with DroppedList(tmp_path / "dropped.parquet") as dropped:
        for file in files:
            for keep, count, listed in judge(file, matches):
                kept += keep.tolist()
                held_docs += count
                dropped.add("mine", NAMES, file.number, listed, np.full(len(listed), 7), items)
    assert kept == [i not in expected for i in range(300)]
    assert held_docs == len(set(held) & set(chosen))
    assert [
        tuple(row.values()) for row in pq.read_table(tmp_path / "dropped.parquet").to_pylist()
    ] == [
        ("mine", *places[i], reason, 7, *match) for i, (reason, *match) in sorted(expected.items())
    ]
    unchosen = 300 - len(chosen)
    assert dropped.counts("mine")["where"] == {"docs": unchosen, "tokens": 7 * unchosen}
    assert dropped.matched_items.total() == dropped.counts("mine")["contaminated"]["docs"]


def test_damaged_marks_are_worked_out_again(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "n": 1}\n{"text": "b", "n": 2}\n')
    [marks] = spans_of(tmp_path / "a.jsonl", Criteria("n > 1", "exact"))
    marks.examine(marks.missing())
    assert not marks.missing()
    digests = marks.keys(None)
    for path in marks.stem.parent.iterdir():
        path.write_bytes(
            path.read_bytes().replace(digests.tobytes(), bytes(32))[
                : -1 if "where" in path.name else None
            ]
        )
    assert marks.chosen().tolist() == [False, True]
    assert (marks.keys(None) == digests).all()


def test_a_value_that_cannot_be_tested_is_named_by_file_and_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "n": 1}\n\n{"text": "b", "n": "many"}\n')
    [marks] = spans_of(tmp_path / "a.jsonl", Criteria("n > 1"))
    with pytest.raises(InputError, match=r"a\.jsonl:3: where: 'n > 1': Cannot compare"):
        marks.chosen()


def test_plain_text_has_only_its_text(tmp_path):
    (tmp_path / "a.txt").write_text("four")
    [marks] = spans_of(tmp_path / "a.txt", Criteria("length(text) = 4 AND n IS NULL"))
    assert (marks.chosen().tolist(), marks.fields()) == ([True], {"text"})

import csv
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.curation import made_up_rows

from tokenshard.curation import reference
from tokenshard.curation.dropped import DroppedList
from tokenshard.curation.marks import Criteria, Marks
from tokenshard.curation.verdicts import Candidates, Reason, copies, dropped
from tokenshard.documents import Part, Reading, scan_file
from tokenshard.errors import InputError
from tokenshard.ops import ops_of

WHERE = "score >= 2 AND length(text) > 20"
NAMES = ["a.jsonl", "b.parquet", "c.csv"]


def criteria_of(where, dedup="none"):
    return Criteria(ops_of({"where": where}), dedup)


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

    chosen = [i for i, row in enumerate(rows) if row["score"] >= 2 and len(row["text"]) > 20]
    signed = ([rows[i]["text"], *reference.bands(rows[i]["text"])] for i in chosen)
    expected = {i: ("where", None, None) for i in range(300) if i not in chosen}
    for at, (original, near) in reference.copies(signed).items():
        expected[chosen[at]] = "near_copy" if near else "exact_copy", *places[chosen[original]]
    assert len({reason for reason, _, _ in expected.values()}) == 3

    spans = [
        Candidates.of(number, marks, marks.chosen())
        for number, name in enumerate(NAMES)
        for marks in spans_of(tmp_path / name, criteria_of(WHERE, "near"), span_bytes)
    ]
    matched = dict.fromkeys([Reason.EXACT_COPY, Reason.NEAR_COPY], NAMES)
    with DroppedList(tmp_path / "dropped.parquet") as listed:
        for span, found in zip(spans, copies(spans, True, memory, tmp_path), strict=True):
            found = np.concatenate([found, dropped(np.flatnonzero(~span.mask), Reason.WHERE)])
            found.sort(order="doc")
            own = span.marks.lines()[found["doc"]]
            listed.add("mine", NAMES[span.file], own, np.full(len(found), 7), found, matched)
    assert [
        tuple(row.values()) for row in pq.read_table(tmp_path / "dropped.parquet").to_pylist()
    ] == [
        ("mine", *places[i], reason, 7, *match) for i, (reason, *match) in sorted(expected.items())
    ]
    unchosen = 300 - len(chosen)
    assert listed.counts("mine")["where"] == {"docs": unchosen, "tokens": 7 * unchosen}


def test_damaged_marks_are_worked_out_again(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "n": 1}\n{"text": "b", "n": 2}\n')
    [marks] = spans_of(tmp_path / "a.jsonl", criteria_of("n > 1", "exact"))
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
    [marks] = spans_of(tmp_path / "a.jsonl", criteria_of("n > 1"))
    with pytest.raises(InputError, match=r"a\.jsonl:3: where: 'n > 1': Cannot compare"):
        marks.chosen()


def test_plain_text_has_only_its_text(tmp_path):
    (tmp_path / "a.txt").write_text("four")
    [marks] = spans_of(tmp_path / "a.txt", criteria_of("length(text) = 4 AND n IS NULL"))
    assert (marks.chosen().tolist(), marks.fields(*marks.criteria.ops)) == ([True], {"text"})

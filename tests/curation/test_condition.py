import datetime
import json

import pyarrow as pa
import pytest

from tokenshard.curation.condition import Condition, RowError
from tokenshard.errors import InputError

ROWS = [
    {"score": 3, "meta": {"lang": "en", "n": 1}, "tags": ["a", "b"], "id": 2**64 - 1},
    {"score": 2.6, "meta": {"lang": "de"}, "tags": [], "id": 4},
    {"score": None, "meta": {}, "title": "\ud800 x"},
    {"meta": None, "tags": ["B"], "a.b": "it's", "title": "y"},
    {"score": -4, "meta": {"lang": "fr", "deep": {"x/y": True}}},
]


def as_json(rows):
    names = sorted({name for row in rows for name in row})
    schema = pa.schema(pa.field(name, pa.large_string(), metadata={"json": "1"}) for name in names)
    return pa.Table.from_pylist([{k: json.dumps(v) for k, v in r.items()} for r in rows], schema)


def chosen(condition, table):
    return Condition(condition).test(table).mask.nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("score >= 3", [0]),
        ("NOT score >= 3", [1, 4]),
        ("score IS NULL -- a comment", [2, 3]),
        ("score - 5 < -2.2", [1, 4]),
        ("meta.lang IN ('en', 'de') AND score > 2.5", [0, 1]),
        ("meta['lang'] = 'de' OR meta.deep['x/y']", [1, 4]),
        ("meta IS NOT NULL AND meta.lang IS NULL", [2]),
        ("meta->>'lang' = 'fr'", [4]),
        ("meta.lang.upper() = 'EN'", [0]),
        ("'a' IN tags", [0]),
        ("len([t FOR t IN tags IF lower(t) = 'b']) > 0", [0, 3]),
        ("id % 10 = 5", [0]),
        ("\"a.b\" = 'it''s'", [3]),
        ("title LIKE '\ufffd%'", [2]),
        ("absent = 1 OR score = -4", [4]),
        ("true", [0, 1, 2, 3, 4]),
    ],
)
def test_json_fields_are_judged_alike_in_any_company(condition, expected):
    test, table = Condition(condition).test, as_json(ROWS)
    assert test(table).mask.nonzero()[0].tolist() == expected
    assert [i for i in range(len(ROWS)) if test(table.slice(i, 1)).mask[0]] == expected


def test_typed_columns():
    noon = datetime.datetime(2020, 1, 1, 23, tzinfo=datetime.UTC)
    table = pa.table({"at": [noon, None], "meta": [{"n": 1}, {"n": 2}], "x": [0.5, float("inf")]})
    assert chosen("\"at\"::DATE = '2020-01-01'", table) == [0]
    assert chosen("meta.n = 2 AND x > 1", table) == [1]
    assert chosen("meta.absent = 1 OR meta.n = 1", table) == [0]


def test_a_csv_cell_is_a_number_where_it_is_used_as_one():
    schema = pa.schema(pa.field(n, pa.string(), metadata={"csv": "1"}) for n in ("score", "title"))
    table = pa.table([["10", "2.6", "", "3"], ["1984", "b", "c", ""]], schema=schema)
    assert chosen("score >= 3", table) == [0, 3]
    assert chosen("score = 3 OR title LIKE '19%'", table) == [0, 3]
    assert chosen("score IS NULL OR title IS NULL", table) == [2, 3]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("id % 2 = 1", [0, 2]),
        (f"id = {2**60 + 1}", [0]),
        ("up > down", [0, 2]),
        ("up BETWEEN down AND 10", [0, 2]),
        ("edited > created", [1]),
        ("up > 0 AND isfinite(up)", [0, 1, 2]),
    ],
)
def test_csv_numbers_are_neither_rounded_nor_ordered_as_text(condition, expected):
    cells = {
        "id": [str(2**60 + 1), str(2**60 + 2), " +007", ""],
        "up": ["10", "9", "2.5", ""],
        "down": ["9", "10", "-3", "1"],
        "created": ["2024-01-02"] * 4,
        "edited": ["2024-01-01", "2024-10-01", "", ""],
    }
    schema = pa.schema(pa.field(name, pa.string(), metadata={"csv": "1"}) for name in cells)
    assert chosen(condition, pa.table(cells, schema=schema)) == expected


def test_the_fields_that_were_found_are_told():
    condition = Condition("scor > 1 OR meta.lnag = 'en' OR id = 4")
    assert condition.fields == ["scor", "meta.lnag", "id"]
    found = condition.test(as_json(ROWS)).found
    assert {"id", "meta.lang"} <= found
    assert not found & {"scor", "meta.lnag"}


@pytest.mark.parametrize(
    ("condition", "absent", "handled"),
    [
        ("score >= 3", "score", False),
        ("NOT score < 3 AND lang IS NOT NULL", "score", False),
        ("lower(meta.lang) IN ('en', 'de')", "meta.lang", False),
        ("score IS NULL OR score >= 3", "score", True),
        ("score IS NOT NULL AND score >= 3", "score", True),
        ("meta IS NOT NULL AND meta.lang = 'en'", "meta.lang", True),
        ("lang IS DISTINCT FROM 'en'", "lang", True),
        ("ifnull(score, 0) >= 3", "score", True),
        ("coalesce(score, Score) >= 3", "score", True),
        ("coalesce(score, Score) >= 3", "score Score", False),
        ("score >= 3 OR source = 'wiki'", "score", True),
        ("score >= 3 OR score < 1", "score", False),
        ("CASE WHEN score >= 3 THEN true ELSE false END", "score", False),
        ("CASE WHEN source = 'web' THEN score >= 3 ELSE true END", "score", True),
    ],
)
def test_whether_a_condition_handles_absence(condition, absent, handled):
    assert Condition(condition).handles_absence(*absent.split()) == handled


def test_a_value_of_another_type_is_an_error_at_its_row():
    table = as_json([{"score": score} for score in [1, 2, 3, 4, 5, "6", 7, "x"]])
    with pytest.raises(RowError, match="TRY_CAST") as caught:
        chosen("score >= 3", table)
    assert caught.value.row == 5
    assert chosen("TRY_CAST(score AS DOUBLE) > 5", table) == [5, 6]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("score >=", "syntax error"),
        ("", "where"),
        ("score", "not true or false"),
        ("score > 1, score < 3", "more than one"),
        ("true) OR (true", "syntax error"),
        ("true; SELECT 1", "syntax error"),
        ("random() < 0.5", "from one run to the next"),
        ("RANDOM() < 0.5", "from one run to the next"),
        ("now() > '2020-01-01'", "from one run to the next"),
        ("ago(INTERVAL 1 DAY) > '2020-01-01'", "from one run to the next"),
        ("score > avg(score)", "not a function of one document"),
        ("unnest(tags) = 'a'", "not a function of one document"),
        ("row_number() OVER () < 3", "window is not allowed"),
        ("score IN (SELECT 1 FROM read_csv('scores.csv'))", "subquery is not allowed"),
        ("COLUMNS(*) > 1", "is not allowed"),
        ("score > ?", "parameter is not allowed"),
        ("NOT " * 600 + "true", "where"),
    ],
)
def test_refusals(condition, message):
    with pytest.raises(InputError, match=message):
        chosen(condition, as_json(ROWS))


def test_the_database_reaches_no_file_even_past_the_parser(tmp_path):
    import duckdb

    (tmp_path / "scores.csv").write_text("a\n1\n")
    connection = Condition("true")._connection
    with pytest.raises(duckdb.Error, match="disabled"):
        connection.sql(f"FROM read_csv('{tmp_path}/scores.csv')").fetchall()
    with pytest.raises(duckdb.Error, match="locked"):
        connection.execute("SET enable_external_access = true").fetchall()

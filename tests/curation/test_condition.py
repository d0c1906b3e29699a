import datetime
import json

import pyarrow as pa
import pytest

from tokenshard.errors import InputError
from tokenshard.ops.sql.condition import Condition, RowError
from tokenshard.ops.sql.database import connect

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
    return Condition(condition).test(table).chosen.nonzero()[0].tolist()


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
    assert test(table).chosen.nonzero()[0].tolist() == expected
    assert [i for i in range(len(ROWS)) if test(table.slice(i, 1)).chosen[0]] == expected


def as_json_text(**columns):
    schema = pa.schema(pa.field(n, pa.large_string(), metadata={"json": "1"}) for n in columns)
    return pa.table(columns, schema=schema)


def as_csv(**columns):
    schema = pa.schema(pa.field(name, pa.string(), metadata={"csv": "1"}) for name in columns)
    return pa.table(columns, schema=schema)


SPANS = [
    {
        "at": 1700000000000,
        "n": 2,
        "id": 2**64 - 1,
        "others": [{"x": 1, "y": "a"}],
        "spans": [{"score": 2, "x": 1}, {"y": "b"}],
    },
    {"at": 1500000000000, "n": 1, "id": 2**62, "spans": [{"score": 0.5, "Score": 9}], "xs": [4]},
    {"spans": [], "xs": []},
    {"spans": None, "xs": [float("nan"), 1]},
    {},
]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ('year(epoch_ms("at")) = 2023', [0]),
        ("epoch_ms(\"at\" * 1) > DATE '2020-01-01' AND id % 10 = 5", [0]),
        ('epoch_ms("at") IS NULL', [2, 3, 4]),
        ("len(range(n)) = 2", [0]),
        ("substr('abc', n, 1) = 'a' AND [7, 8][n] = 7", [1]),
        ("id * 4 > 0", [0, 1]),
        ("spans[1].score > 1", [0]),
        ("spans[1].score IS NULL", [2, 3, 4]),
        ("spans[2].y = 'b' OR xs[1] > 3", [0, 1]),
        ("list_max(xs) > 3", [1]),
        ("len(list_filter(spans, lambda s: s.score > 1)) > 0", [0]),
        ("len([s FOR s IN spans IF s.y = 'b']) > 0", [0]),
        ("[s.x = 1 AND (s ->> 'y') = 'a' FOR s IN others][1]", [0]),
        ("list_filter(spans, lambda s: s.score < 1)::VARCHAR LIKE '%Score%'", [1]),
        ("(spans[1] ->> 'Score') = '9'", [1]),
        ("list_sum(list_transform(spans, lambda s: s.score * n)) = 4", [0]),
        ('extract(year FROM to_timestamp("at" / 1000)) = 2017', [1]),
        ("trim(n::VARCHAR) LIKE '2!%%' ESCAPE '!' OR n BETWEEN 0.5 AND 1e0", [1]),
    ],
)
def test_whole_numbers_and_lists_work_in_functions_and_may_be_absent(condition, expected):
    test, table = Condition(condition).test, as_json(SPANS)
    assert test(table).chosen.nonzero()[0].tolist() == expected
    assert [i for i in range(len(SPANS)) if test(table.slice(i, 1)).chosen[0]] == expected


@pytest.mark.parametrize("form", [as_json, pa.Table.from_pylist])
def test_fields_that_differ_in_case_are_different_fields(form):
    rows = [{"score": 4, "Score": None}, {"score": None, "Score": 5}, {"score": 1, "Score": 9}]
    table = form([row | {"meta": row, "Meta": {"score": 7}} for row in rows])
    assert chosen("coalesce(score, Score) >= 3", table) == [0, 1]
    assert chosen("coalesce(meta.Score, meta.score) >= 5", table) == [1, 2]
    assert chosen("Meta.score - meta.score = 3", table) == [0]
    assert chosen("SCORE > 0 OR meta.SCORE > 0", table) == []


@pytest.mark.parametrize(
    "condition", ["m.a.b = 2", "(m -> 'a' ->> 'b') = '2'", "m.c[1].d = 2", "[m][1].a.b = 2"]
)
def test_a_repeated_key_has_its_last_value(condition):
    text = '{"a": {"b": 0}, "a": {"b": 1, "b": 2}, "c": [{"d": 1, "d": 2}]}'
    assert chosen(condition, as_json_text(m=[text, '{"a": {"b": 2, "b": 1}}'])) == [0]


def test_nan_is_null():
    scores = [float("nan"), 4.0, float("inf")]
    rows = [{"score": each, "meta": {"score": each}, "all": [each]} for each in scores]
    for table in (as_json(rows), pa.Table.from_pylist(rows)):
        for name in ("score", "meta.score", 'list_max("all")'):
            assert chosen(f"{name} >= 3", table) == [1, 2]
            assert chosen(f"{name} IS NULL", table) == [0]
    cells = as_csv(score=["NaN", "4", "nan"], n=["0", "1", "1"])
    assert chosen("score >= 3", cells) == chosen("score::DOUBLE >= 3", cells) == [1]
    assert chosen("n / n > 0.5", cells) == [1, 2]


def test_objects_whose_keys_vary_are_tested_together(monkeypatch):
    queries = []
    monkeypatch.setattr(
        "tokenshard.ops.sql.condition.connect", lambda: queries.append(1) or connect()
    )
    objects = [{f"key{i}": i, "n": i} for i in range(200)]
    table = as_json([{"meta": each, "spans": [each]} for each in objects])
    condition = "json_exists(meta, 'key7') OR meta.n = 8 OR spans[1].n = 9 OR len(spans) > 1"
    assert chosen(condition, table) == [7, 8, 9]
    assert len(queries) == 2


def test_views_maps_and_json_columns():
    table = pa.table(
        {
            "lang": pa.array(["en", "de", None], pa.string_view()),
            "raw": pa.array([b"a", b"b", b"b"], pa.binary_view()),
            "map": pa.array([{"k": 1}, {"K": 1}, None], pa.map_(pa.string(), pa.int8())),
            "meta": pa.array(['{"n": 1}', '{"n": 2.5}', None], pa.json_()),
        }
    )
    assert chosen("lang = 'en' OR (raw = 'b' AND meta.n > 2)", table) == [0, 1]
    assert chosen("map.k = 1", table) == [0]


def test_commas_in_csv_numbers():
    table = as_csv(score=["3,5", "4", "1,5", "0,875", "1.234,5", "1,234.5", "2,000,000", ""])
    for name in ("score", "TRY_CAST(score AS DOUBLE)", "coalesce(score, 0)"):
        assert chosen(f"{name} >= 3", table) == [0, 1, 4, 5, 6]
        assert chosen(f"{name} = 1234.5", table) == [4, 5]
    assert chosen("score = '3,5'", table) == [0]
    either = as_csv(score=["3,5", "1,125"])
    with pytest.raises(RowError, match=r"1,125 may be a decimal comma.*\n.*replace") as caught:
        chosen("score >= 3", either)
    assert caught.value.row == 1
    assert chosen("replace(score, ',', '.')::DOUBLE >= 3", either) == [0]


@pytest.mark.parametrize(
    ("condition", "remedy", "corrected"),
    [
        ("day > DATE '2020-01-01'", "FIELD::TIMESTAMP", "day::TIMESTAMP > DATE '2020-01-01'"),
        ("year(day) = 2021", "type that the function takes", "year(day::TIMESTAMP) = 2021"),
        ("n LIKE '9%'", "FIELD::VARCHAR", "n::VARCHAR LIKE '9%'"),
        ("n * n * n > 0", "FIELD::DOUBLE", "n::DOUBLE * n * n > 0"),
        ("(meta -> 'lang') = 'en'", "->>", "(meta ->> 'lang') = 'en'"),
    ],
)
def test_the_advice_fits_the_error(condition, remedy, corrected):
    table = as_json([{"day": "2021-02-03", "n": 2**63, "meta": {"lang": "en"}}])
    with pytest.raises(RowError, match=f"\n.*{remedy}"):
        chosen(condition, table)
    assert chosen(corrected, table) == [0]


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
    assert Condition(condition).expression.handles_absence(absent.split()) == handled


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
        ("lenght(title) > 1", "Did you mean 'length'"),
        ("tags[1].a = tags[1].A OR [t.a = t.A FOR t IN tags][1]", "differ only in case"),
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
    connection = connect()
    with pytest.raises(duckdb.Error, match="disabled"):
        connection.sql(f"FROM read_csv('{tmp_path}/scores.csv')").fetchall()
    with pytest.raises(duckdb.Error, match="locked"):
        connection.execute("SET enable_external_access = true").fetchall()

"""What is held out if no setting says, and that it is never trained on."""

import json

import pyarrow.parquet as pq
import pytest
from support.blends import by_default, texts, without
from support.documents import jsonl, write

from tokenshard.errors import InputError
from tokenshard.formats import FORMATS
from tokenshard.verification.checks import verify

TRAIN, VALIDATION, TEST = texts("t", 200), texts("v", 20), texts("x", 20)
OWN = {"own": {"kind": "bpe", "vocab_size": 270}}


def named_files(pattern):
    splits = {"train": [*TRAIN, VALIDATION[0], TEST[0]], "validation": VALIDATION, "test": TEST}
    return {pattern.format(split): jsonl(documents) for split, documents in splits.items()}


def save(project, files):
    for name, content in files.items():
        write(project.folder / "web" / name, content)


@pytest.mark.parametrize("pattern", ["{}.jsonl", "{}/000.jsonl", "data/{}-00000-of-00001.jsonl"])
def test_named_splits_are_kept_apart(project, capsys, pattern):
    save(project, named_files(pattern))
    assert project.build() == (TRAIN, VALIDATION)
    assert "its test split is left out" in capsys.readouterr().err
    assert project.sample("own", tokenizers=OWN) == TRAIN


@pytest.mark.parametrize("path", ["hf://org/web", "hf://org/web/data"])
def test_so_are_those_of_a_repository(project, hub, path):
    hub.commit("org/web", named_files("data/{}-00000-of-00001.jsonl"))
    assert project.build(docs=path) == (TRAIN, VALIDATION)


def test_verify_finds_a_remote_subset_and_its_validation(project, hub, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    hub.commit("org/web", named_files("en/{}.jsonl") | {"fr/train.jsonl": jsonl(texts("f", 9))})
    project.build(docs="hf://org/web", subset="en")
    statuses = {each.check: each.status for each in verify(project.data, "hf://org/web")}
    assert set(statuses.values()) == {"ok"}, statuses


@pytest.mark.parametrize(
    "config", [{"include": ["test*"]}, {"split": "test"}, {"docs": "web/test.jsonl"}]
)
def test_a_setting_overrides_the_names(project, config):
    save(project, named_files("{}.jsonl"))
    assert project.build(**config) == (without(TEST, by_default(TEST)), by_default(TEST))


def test_what_where_leaves_out_of_named_validation_is_still_not_trained_on(project):
    save(project, named_files("{}.jsonl"))
    project.source("other", [*texts("o", 20), VALIDATION[0]])
    web = {"name": "web", "path": "web", "where": "text NOT LIKE 'v0 %'"}
    project.phases(({"datasets": [web, {"name": "other", "path": "other"}]}, 3000))
    project.make()
    assert project.documents("val")[:19] == VALIDATION[1:]
    assert VALIDATION[0] not in project.documents("p1/train")


def test_an_empty_document_is_no_copy_of_a_held_out_one(project):
    save(project, {"train.jsonl": jsonl([*TRAIN, ""]), "val.jsonl": jsonl(["", *VALIDATION])})
    assert project.build() == ([*TRAIN, ""], ["", *VALIDATION])


def test_the_remedy_for_an_unknown_format_keeps_the_splits_apart(project):
    splits = {"train": TRAIN, "valid": VALIDATION, "test": TEST}
    save(project, {f"wiki.{name}.raw": "\n".join(own).encode() for name, own in splits.items()})
    with pytest.raises(InputError, match=r"such as /\*\*/\*\.raw, and give .* `read_as`"):
        project.build(text_separator="\n")
    built = project.build(docs="web/**/*.raw", read_as="text", text_separator="\n")
    assert built == (TRAIN, VALIDATION)


@pytest.mark.parametrize("val_from", ["held", "web/c.jsonl"])
def test_include_need_not_all_apply_to_val_from(project, val_from):
    files = {"a.jsonl": TRAIN[:9], "b.jsonl": TRAIN[9:], "c.jsonl": VALIDATION}
    save(project, {name: jsonl(own) for name, own in files.items()})
    write(project.folder / "held/a.jsonl", jsonl(VALIDATION))
    assert project.build(include=["a*", "b*"], val_from=val_from) == (TRAIN, VALIDATION)


@pytest.mark.parametrize(("name", "content"), [("test", b'{"prompt": "a"}'), ("validation", b"")])
def test_a_fault_in_a_named_split_has_a_remedy(project, name, content):
    save(project, {"train.jsonl": jsonl(TRAIN), f"{name}.jsonl": content})
    with pytest.raises(InputError, match=f"files named as {name}.* set `split` to train"):
        project.build()
    assert project.build(split="train") == (without(TRAIN, by_default(TRAIN)), by_default(TRAIN))


def test_token_shards_keep_their_validation(project):
    project.source("web", TRAIN)
    expected = project.build(num_val_docs=50, data_dir="data")
    project.data = project.folder / "again"
    config = {"docs": f"data/{project.DATASET}", "docs_tokenizer": "byte260", "data_dir": "again"}
    assert project.build(**config) == expected == (TRAIN[50:], TRAIN[:50])


def test_each_files_sidecar_holds(project):
    project.source("web", TRAIN[:100], TRAIN[100:], TEST)
    for name, docs in (("0000", 5), ("0001", 7)):
        write(project.folder / f"web/{name}.source_manifest.json", b'{"docs_val": %d}' % docs)
    assert project.build() == (TRAIN[5:100] + TRAIN[107:] + TEST, TRAIN[:5] + TRAIN[100:107])


def test_copies_of_a_valid_list_are_dropped_from_every_source_and_listed(project):
    project.source("web", TRAIN + VALIDATION[:15])
    project.source("other", VALIDATION[10:] + TEST)
    project.source("held", VALIDATION)
    train, valid = ([{"name": n, "path": n} for n in own] for own in (["web", "other"], ["held"]))
    project.blend["max_epochs"] = 20
    project.phases(({"train": train, "valid": valid}, 12_000))
    project.make()
    assert set(project.documents("p1/train")[:-1]) == {*TRAIN, *TEST}
    rows = pq.read_table(project.data / "blends/mix/dropped.parquet").to_pylist()
    assert {row["reason"] for row in rows} == {"held_out"}
    assert [row["matched_line"] for row in rows] == [*range(1, 16), *range(11, 21)]


def test_a_row_that_is_held_out_is_so_in_each_of_its_fields(project):
    rows = ({"text": text, "title": f"T{n}"} for n, text in enumerate(TRAIN))
    save(project, {"a.jsonl": "\n".join(map(json.dumps, rows)).encode()})
    entries = [{"name": field, "path": "web", "text_field": field} for field in ("text", "title")]
    project.phases(({"datasets": entries[:1]}, 100))
    project.make()
    project.phases(({"datasets": entries[:1]}, 100), ({"datasets": entries[1:]}, 2000))
    project.make(range_size=500)  # So the second field's spans differ from the first's.
    held = {f"T{TRAIN.index(text)}" for text in by_default(TRAIN)} | {*project.documents("val")}
    assert set(project.documents("p2/train")[:-1]) == {f"T{n}" for n in range(200)} - held


@pytest.mark.parametrize("name", FORMATS)
def test_appending_a_phase_changes_no_file_of_an_earlier_one(project, name):
    project.source("web", TRAIN)
    project.source("new", TEST + TRAIN[:50])
    project.make(format=name)
    before = {name: data for name, data in project.contents().items() if "/p1/" in name}
    project.phases(({"web": 1}, 1000), ({"new": 1, "web": 1}, 1000))
    project.make(format=name)
    assert {name: data for name, data in project.contents().items() if "/p1/" in name} == before


@pytest.mark.parametrize(("docs", "held"), [(1, 0), (2, 1), (1400, None), (120_000, 1000)])
def test_a_source_gives_a_hundredth_and_at_most_a_thousand(project, docs, held):
    project.source("web", documents := [str(number) for number in range(docs)])
    project.phases(({"web": 1}, 2))
    project.make()
    if held is None:
        assert project.documents("val") == by_default(documents)
        assert 7 <= len(project.documents("val")) <= 21
    else:
        assert len(project.documents("val")) == held


def test_a_stricter_view_in_a_later_phase_shares_the_validation(project):
    project.source("web", documents := texts("d", 1000))
    project.phases(({"web": 1}, 20_000))
    project.make()
    before = project.contents()
    view = {"datasets": [{"name": "late", "path": "web", "where": "length(text) > 20"}]}
    project.phases(({"web": 1}, 20_000), (view, 5000))
    project.make()
    assert all(project.contents()[name] == before[name] for name in before if "/p1/" in name)
    held = by_default(documents)
    assert project.documents("val") == held + [text for text in held if len(text) > 20]


def test_a_later_valid_list_may_have_only_what_no_phase_has_opened(project):
    project.source("web", TRAIN, TEST + VALIDATION)
    project.source("held", VALIDATION)
    project.blend.update(shuffle="none", val_docs=0)
    late = {"train": [{"name": "web", "path": "web"}], "valid": [{"name": "v", "path": "held"}]}
    first_file = sum(len(text) + 1 for text in TRAIN)
    project.phases(({"web": 1}, first_file), (late, 1000))
    project.make()
    assert project.documents("val") == VALIDATION
    assert not set(project.documents("p2/train")) & set(VALIDATION)
    project.phases(({"web": 1}, first_file + 1), (late, 1000))
    with pytest.raises(
        InputError, match="20 of its documents are in the files of an earlier phase"
    ):
        project.make()


def test_validation_may_not_take_a_tenth_of_the_text_but_a_tokenizer_needs_none(project):
    books = {f"{name}.txt": f"{name} and so on.\n".encode() * 40_000 for name in "ab"}
    save(project, books)
    with pytest.raises(InputError, match=r"(?s)would take 50% of the text.*text_separator"):
        project.build()
    assert "".join(project.sample("own", tokenizers=OWN)).encode() == b"".join(books.values())


def test_nor_may_it_take_one_of_many_large_text_files(project):
    languages = {f"{n:02}.txt": f"{n:02} and so on.\n".encode() * 72_000 for n in range(12)}
    save(project, languages)
    with pytest.raises(InputError, match=r"(?s)would take 8% of the text.*text_separator"):
        project.build()
    assert "".join(project.sample("own", tokenizers=OWN)).encode() == b"".join(languages.values())


def test_a_source_too_short_for_megatron_is_named(project, capsys):
    project.source("web", TRAIN)
    project.source("long", [text * 3000 for text in TEST])
    project.phases(({"web": 1, "long": 1}, 1000))
    project.make(format="megatron")
    [warning] = [
        line for line in capsys.readouterr().err.splitlines() if "blend.json suits" in line
    ]
    assert f"at most {sum(len(text) + 1 for text in by_default(TRAIN)) - 1} tokens" in warning
    assert ("web" in warning, "_long" in warning) == (True, False)
    assert len(json.loads((project.data / "blends/mix/p1/blend.json").read_text())["valid"]) == 2

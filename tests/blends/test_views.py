"""Length buckets, views of the same files, and `dedup_against`."""

import json
from collections import Counter
from contextlib import chdir

import pyarrow.parquet as pq
import pytest
from support.blends import decoded, lowest, texts
from support.documents import jsonl, write

from tokenshard.errors import InputError
from tokenshard.layout import token_files
from tokenshard.sources import groups
from tokenshard.steps.preview import Preview
from tokenshard.units import format_size
from tokenshard.verification.checks import verify

WEB = texts("w", 300)
LONG, SHORT = {"min_tokens": 25}, {"max_tokens": 24}
BEST, GOOD = {"where": "score = 1"}, {"where": "score = 0"}


def views(*keys):
    return {"datasets": [{"name": f"v{n}", "path": "web"} | own for n, own in enumerate(keys)]}


def tokens(documents):
    return sum(len(text) + 1 for text in documents)


def scored(project, documents):
    rows = (json.dumps({"text": text, "score": n % 2}) + "\n" for n, text in enumerate(documents))
    write(project.folder / "web/0.jsonl", "".join(rows).encode())


def dropped(project):
    return pq.read_table(project.data / "blends/mix/dropped.parquet").to_pylist()


def epochs(project):
    return [[each["epochs"] for each in phase["sources"]] for phase in project.entry()["phases"]]


@pytest.mark.parametrize("added", [{}, {"add_eos": True}, {"add_bos": False, "add_eos": False}])
def test_a_bucket_goes_by_tokens_without_delimiters(project, monkeypatch, added):
    monkeypatch.setattr(token_files, "_BLOCK_TOKENS", 32)
    project.source("web", WEB[:100], WEB[100:])
    project.blend.update(added, shuffle="none")
    project.phases((views({"min_tokens": 20, "max_tokens": 30}), "all"))
    project.make()
    fitting = [text for text in WEB if 20 <= len(text) <= 30]
    held = lowest(fitting)
    for prefix, expected in ("val", held), ("p1/train", [t for t in fitting if t not in held]):
        ids = project.tokens(f"blends/mix/{prefix}_*.bin")
        assert bytes(each - 4 for each in ids if each >= 4).decode() == "".join(expected)
    [source] = project.entry()["curation"]["sources"]
    assert (source["min_tokens"], source["max_tokens"]) == (20, 30)
    assert source["dropped"]["length"]["docs"] == len(WEB) - len(fitting)
    assert {(row["reason"], row["matched_line"]) for row in dropped(project)} == {("length", None)}
    assert epochs(project) == [[1]]
    assert "damaged" not in {finding.status for finding in verify(project.data)}


def test_a_second_bucket_encodes_nothing_and_has_validation_of_its_own(project, encoded):
    project.source("web", WEB[:100], WEB[100:])
    project.phases((views(SHORT), 1000))
    project.make()
    assert sum(chunk.docs for chunk in encoded) == len(WEB)
    encoded.clear()
    project.phases((views(SHORT), 1000), (views(LONG), 1000))
    project.make()
    assert not encoded
    assert [len(text) >= 25 for text in project.documents("val")] == [False] * 3 + [True] * 3
    assert all(len(text) >= 25 for text in project.documents("p2/train")[:-1])


def test_a_small_budget_encodes_little_and_in_jobs(project, encoded, monkeypatch):
    monkeypatch.setattr(groups, "WINDOW_BYTES", 2000)
    monkeypatch.setattr(groups, "BLOCK_BYTES", 1000)
    project.source("web", *(texts(f"f{n}-", 35) for n in range(300)))
    project.blend["val_docs"] = 0
    project.phases((views({"min_tokens": 45}), 3000))
    rules = project.make()
    assert 0 < sum(chunk.docs for chunk in encoded) < 35 * 300 / 4
    assert rules.count("encode") >= rules.count("layout") > 1
    assert rules.count("layout") < 6


def test_a_dataset_with_a_trained_tokenizer_holds_out_long_documents_that_it_never_saw(project):
    documents = texts("w", 3000)
    project.source("web", documents)
    own = {"kind": "bpe", "vocab_size": 280, "train_bytes": 20_000}
    project.config |= {"docs": "web", "corpus": "c", "tokenizers": {"own": own}, "min_tokens": 25}
    project.blend["phases"] = [{"name": "p", "blend": "unused.json", "tokens": 1}]
    project.make("datasets/c_own", num_val_docs=20)
    folder = project.data / "datasets/c_own"
    [path] = folder.glob("origins/*val*")
    held = [documents[line - 1] for line in pq.read_table(path)["line"].to_pylist()]
    project.config["num_val_docs"] = 20
    assert len(held) == 20 and not set(held) & set(project.sample("own"))
    ids = list(project.tokens("datasets/c_own/*.bin"))
    starts = [n for n, each in enumerate(ids) if each == ids[0]]
    assert min(b - a - 1 for a, b in zip(starts, [*starts[1:], len(ids)], strict=True)) == 25


def test_a_bucket_without_documents_or_with_crossed_limits_is_refused(project):
    project.source("web", WEB)
    project.blend["val_docs"] = None
    for keys, cause in ({"min_tokens": 999}, "Check `min_tokens`"), (LONG | SHORT, "below min_"):
        project.phases((views(keys), 100))
        with pytest.raises(InputError, match=cause):
            project.make()


@pytest.mark.parametrize("shuffle", ["none", "window"])
def test_a_later_view_takes_what_is_unused_and_then_runs_out(project, shuffle):
    scored(project, documents := [f"{n:09d}" for n in range(200)])
    project.blend.update(val_docs=0, max_epochs=1, shuffle=shuffle)
    project.phases((views({}), 1000))
    project.make()
    unused = set(documents[1::2]) - set(project.documents("p1/train"))
    project.phases((views({}), 1000), (views(BEST), tokens(unused)))
    project.make()
    assert sorted(project.documents("p2/train")) == sorted(unused)
    assert epochs(project) == [[0.5], [1]]
    project.phases((views({}), 1000), (views(BEST), tokens(unused) + 100))
    with pytest.raises(InputError, match="runs out in the phase p2"):
        project.make()
    project.blend["max_epochs"] = 2
    project.make()
    assert set(project.documents("p2/train")[:-10]) == unused
    assert epochs(project) == [[0.5], [1.1]]
    project.blend["max_epochs"] = 1.05
    with pytest.raises(InputError, match="runs out in the phase p2"):
        project.make()


def test_the_views_of_one_phase_share_out_their_documents(project):
    scored(project, documents := [f"{n:09d}" for n in range(200)])
    project.blend.update(val_docs=0, max_epochs=1)
    project.phases((views({"weight": 3}, BEST | {"weight": 2}), 2000))
    project.make()
    assert sorted(project.documents("p1/train")) == documents
    assert epochs(project) == [[1, 1]]


def test_all_of_a_view_is_taken_once_if_no_document_then_passes_max_epochs(project):
    scored(project, WEB)
    project.blend.update(val_docs=0, max_epochs=2)
    project.phases((views({}), 1000), (views(BEST), "all"), (views(BEST), 500))
    project.make()
    assert sorted(project.documents("p2/train")) == sorted(WEB[1::2])
    taken = Counter(text for n in "123" for text in project.documents(f"p{n}/train")[:-1])
    assert max(taken.values()) == 2
    project.blend["max_epochs"] = 1
    with pytest.raises(InputError, match="runs out in the phase p2"):
        project.make()


@pytest.mark.parametrize("dedup", ["exact", "near"])
@pytest.mark.parametrize("together", [False, True])
def test_dedup_holds_across_views(project, dedup, together):
    distinct = [f"{n:09d}" for n in range(101)]
    scored(project, distinct * 2)  # Each text has both scores.
    project.blend.update(val_docs=0, dedup=dedup, max_epochs=1)
    if together:
        project.phases((views(GOOD | {"weight": 51}, BEST | {"weight": 50}), 1010))
        project.make()
        assert sorted(project.documents("p1/train")) == distinct
    else:
        project.phases((views(GOOD), 500), (views(BEST), 500))
        with pytest.raises(InputError, match="no document is left"):
            project.make()


@pytest.mark.parametrize("dedup", ["none", "near"])
@pytest.mark.parametrize("against", ["before", ["old"], [{"path": "other", "text_field": "body"}]])
def test_dedup_against_drops_what_another_source_has(project, dedup, against):
    old, new = texts("o", 20), texts("n", 20)
    project.source("old", old)
    write(project.folder / "other/0.jsonl", jsonl(old).replace(b'"text"', b'"body"'))
    project.source("web", [*new, *old[:5], old[5].upper(), new[0]])
    project.blend.update(val_docs=0, shuffle="none")
    first = {"datasets": [{"name": "before", "path": "old"}]}
    project.phases((first, "all"), (views({"dedup": dedup, "dedup_against": against}), "all"))
    project.make()
    assert project.documents("p1/train") == old
    assert project.documents("p2/train") == new + [old[5].upper(), new[0]] * (dedup == "none")
    rows = dropped(project)[:5]
    assert [(row["line"], row["matched_line"]) for row in rows] == [
        (21 + n, 1 + n) for n in range(5)
    ]
    assert all(row["matched_file"].startswith("dedup_against:o") for row in rows)


def test_docs_follow_a_change_to_what_they_must_not_repeat(project):
    project.source("web", WEB)
    project.phases(({"web": 1}, 1))
    project.config |= {"docs": "web", "corpus": "c", "num_val_docs": 0, "dedup_against": "old"}
    for count in 10, 20:
        project.source("old", WEB[:count])
        project.make("datasets/c_byte260")
        assert decoded(project.tokens("datasets/c_byte260/*train*.bin")) == WEB[count:]


def test_a_valid_list_obeys_its_lengths(project):
    project.source("web", WEB)
    project.source("held", held := texts("h", 30))
    project.blend["val_docs"] = None
    content = {"train": views({})["datasets"], "valid": [{"name": "h", "path": "held"} | LONG]}
    project.phases((content, 100))
    project.make()
    assert project.documents("val") == [text for text in held if len(text) >= 25]
    assert len(dropped(project)) == sum(len(text) < 25 for text in held)
    content["valid"][0]["min_tokens"] = 999
    project.phases((content, 100))
    with pytest.raises(InputError, match="none of these documents is within"):
        project.make()


def test_the_plan_sees_that_a_later_view_runs_out(project):
    scored(project, [f"{n:09d}" for n in range(200)])
    project.blend.update(val_docs=0, max_epochs=1)
    project.phases((views({}), 1500), (views(BEST), 500))
    with chdir(project.folder):
        list((preview := Preview.of_blend(project.new_build(), "mix")).lines())
    [fault] = preview.faults
    assert "runs out in the phase p2. In all, about 1.25 epochs" in fault


def test_an_entry_cannot_be_against_itself(project):
    project.phases((views({"dedup_against": "v0"}), 100))
    with pytest.raises(InputError, match="names this entry itself"):
        project.make()


def test_the_plan_allows_for_lengths_views_and_downloads(project, hub):
    project.source("web", WEB)
    hub.commit("org/old", {"0.jsonl": b"x" * 5000})
    project.blend["val_docs"] = 0
    project.phases((views(LONG, {"dedup_against": "hf://org/old"}), 2000))
    with chdir(project.folder):
        plan = "\n".join(Preview.of_blend(project.new_build(), "mix").lines())
    [row] = (line for line in plan.splitlines() if line.startswith("  v0"))
    assert row.split()[4] == f"{1000 / tokens(t for t in WEB if len(t) >= 25):.3g}"
    assert f"v1: `dedup_against` reads all of 1 file, with {format_size(5000)} still" in plan
    assert f"Still to download, with validation: {format_size(5000)}." in plan
    assert "views of the same files" in plan
    assert not hub.downloads()

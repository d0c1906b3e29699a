"""The keys in whole builds, against what the plain rules keep."""

import json
import random
from contextlib import chdir

import pyarrow.parquet as pq
import pytest
from support.blends import BlendProject, decoded, lowest, text_hash
from support.curation import ITEMS, made_up_rows

from tokenshard.curation import reference
from tokenshard.errors import InputError
from tokenshard.steps.preview import Preview
from tokenshard.verification.checks import verify

DATASET = "datasets/c_byte260"
ROWS = made_up_rows(random.Random(1), 240)
NAMES = [f"{number}.jsonl" for number in range(6)]
FILES = {name: ROWS[40 * number : 40 * number + 40] for number, name in enumerate(NAMES)}
QUESTIONS = {"path": "items.jsonl", "text_field": "question"}
KEYS = {"where": "score >= 2", "dedup": "near", "decontaminate": [QUESTIONS]}
BANDS = {row["text"]: reference.bands(row["text"]) for row in ROWS}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def texts(rows):
    return [row["text"] for row in rows]


def survivors(held, training, items=ITEMS):
    copies = reference.copies([text, *BANDS[text]] for text in texts(held + training))
    matched = reference.matched_items(items, texts(training))
    return [row for i, row in enumerate(training) if matched[i] < 0 and len(held) + i not in copies]


def tokens(rows):
    return sum(len(text) + 1 for text in texts(rows))


@pytest.fixture
def project(tmp_path):
    project = BlendProject(
        tmp_path, docs="web", corpus="c", prefix="c", variants=["byte260"], shard_size=5000
    )
    (tmp_path / "web").mkdir()
    for name, rows in FILES.items():
        (tmp_path / "web" / name).write_bytes(lines(rows))
    (tmp_path / "items.jsonl").write_bytes(lines({"question": item} for item in ITEMS))
    project.phases(({"web": 1}, 100))
    project.config["num_val_docs"] = 10
    return project


def split(project, name):
    return decoded(project.tokens(f"{DATASET}/c_{name}_*.bin"))


def dropped(project, folder=DATASET):
    return pq.read_table(project.data / folder / "dropped.parquet").to_pylist()


def shards(project):
    return {name: stamp for name, stamp in project.stamps().items() if name.endswith(".bin")}


def statuses(project, docs=None):
    return {(finding.check, finding.status) for finding in verify(project.data, docs)}


def entries(**named):
    return {"datasets": [{"name": name, "path": "web"} | keys for name, keys in named.items()]}


def test_a_corpus_is_curated_and_accounted_for(project):
    project.make(DATASET, **KEYS)
    chosen = [row for row in ROWS if row["score"] >= 2]
    kept = survivors(chosen[:10], chosen[10:])
    assert (split(project, "val"), split(project, "train")) == (texts(chosen[:10]), texts(kept))

    listed = dropped(project)
    gone = [row for row in ROWS if row not in chosen[:10] + kept]
    assert [FILES[row["file"]][row["line"] - 1] for row in listed] == gone
    assert [row["tokens"] for row in listed] == [tokens([row]) for row in gone]
    [entry] = project.manifest()["datasets"]
    [source] = entry["curation"]["sources"]
    for reason, counts in source["dropped"].items():
        rows = [row for row in listed if row["reason"] == reason]
        assert bool(rows) == (reason != "length")
        assert counts == {"docs": len(rows), "tokens": sum(row["tokens"] for row in rows)}
    items = entry["curation"]["items"]
    assert (items["count"], items["ignored"]) == (3, 1)
    assert {item["line"] for item in items["most_matched"]} == {1, 2}
    assert project.manifest()["num_docs"] == len(ROWS)

    found = statuses(project, str(project.folder / "web"))
    assert {("sample", "ok"), ("dropped", "ok"), ("overlap", "ok")} <= found
    assert not [check for check, status in found if status == "damaged"]
    assert project.make(DATASET, **KEYS) == []
    before = project.contents()
    (project.data / DATASET / "dropped.parquet").unlink()
    assert ("dropped", "damaged") in statuses(project)
    assert "shard" not in project.make(DATASET, **KEYS)
    assert project.contents() == before


@pytest.mark.parametrize("shuffle", ["none", "window"])
def test_ranges_and_threads_change_no_byte(project, shuffle):
    config = KEYS | {"decontaminate": [QUESTIONS, "validation"], "max_train_tokens": 9000}
    config["shuffle"] = shuffle
    project.make(DATASET, **config)
    expected = project.contents()
    assert (dropped(project)[-1]["file"] < NAMES[-1]) == (shuffle == "none")
    project.data = project.folder / "other"
    rules = project.make(DATASET, data_dir="other", range_size=2000, threads=1, **config)
    assert rules.count("examine") > 5
    assert {"index_items", "judge"} <= set(rules)
    assert project.contents() == expected


def test_a_change_of_keys_reuses_signatures_and_turning_them_off_restores_the_shards(project):
    project.make(DATASET)
    plain = project.contents()
    project.make(DATASET, dedup="near")
    signatures = {path: path.stat().st_ino for path in project.data.glob(".build/**/*.bands*")}
    assert len(signatures) == len(FILES)
    project.make(DATASET, **KEYS)
    assert {p: p.stat().st_ino for p in project.data.glob(".build/**/*.bands*")} == signatures
    before = shards(project)
    (project.folder / "web/0.jsonl").touch()
    project.make(DATASET, **KEYS)
    assert shards(project) == before
    (project.folder / "items.jsonl").write_bytes(lines([{"question": ITEMS[1]}]))
    project.make(DATASET, **KEYS)
    assert ITEMS[0].upper() in "".join(split(project, "train"))
    project.make(DATASET)
    assert project.contents() == plain


def test_a_capped_corpus_fetches_only_what_it_needs(project, hub):
    hub.commit("org/web", {name: lines(rows) for name, rows in FILES.items()})
    hub.commit("org/quiz", {"test.jsonl": (project.folder / "items.jsonl").read_bytes()})
    project.config["shuffle"] = "none"
    project.make(DATASET, max_train_tokens=4000, **KEYS)
    expected = split(project, "train")
    remote = KEYS | {"decontaminate": [QUESTIONS | {"path": "hf://org/quiz/test.jsonl"}]}
    project.make(DATASET, docs="hf://org/web", max_train_tokens=4000, **remote)
    assert split(project, "train") == expected
    fetched = hub.downloads()
    assert len(fetched) == 3
    project.make(DATASET, docs="hf://org/web", max_train_tokens=4000, **remote | {"dedup": "exact"})
    assert hub.downloads() == fetched


def test_a_tokenizer_is_trained_on_what_is_kept(project):
    chosen = [row for row in ROWS if row["score"] >= 2]
    (project.folder / "kept.jsonl").write_bytes(
        lines(chosen[:10] + survivors(chosen[:10], chosen[10:]))
    )
    project.config["tokenizers"] = {"own": {"kind": "bpe", "vocab_size": 400}}
    models = []
    for config in (KEYS, {"docs": "kept.jsonl"}, {}):
        project.make("datasets/c_own", **config)
        models.append(next(project.data.glob("tokenizers/**/tokenizer.json")).read_bytes())
    assert models[0] == models[1] != models[2]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"where": "scor > 1"},
            r"no document has the field 'scor' \(they have 'id', .*\n.*'score'",
        ),
        ({"where": "score > 9"}, "chooses no document"),
        ({"where": "id < 5"}, "only 5 documents that `where` chooses"),
        ({"where": "score >"}, "syntax error"),
        ({"decontaminate": "absent.jsonl"}, "decontaminate: absent.jsonl"),
        ({"decontaminate": "items.jsonl"}, "items.jsonl:1: no field 'text'"),
        ({"dedup": "exact", "shards_from": "published", "docs": None}, "cannot change ready"),
    ],
)
def test_mistakes_are_named(project, config, message):
    with pytest.raises(InputError, match=message):
        project.make(DATASET, **config)
    assert not shards(project)


def test_a_blend_meets_its_budget_with_what_is_kept(project):
    chosen = [row for row in ROWS if row["score"] >= 2]
    validation = lowest(texts(chosen))
    held = [next(row for row in chosen if row["text"] == text) for text in validation]
    kept = survivors(held, [row for row in chosen if row not in held])
    project.phases(({"web": 1}, tokens(kept)))
    project.make(**KEYS)
    assert project.documents("val") == validation
    assert sorted(project.documents("p1/train")) == sorted(texts(kept))
    assert project.entry()["phases"][0]["sources"][0]["epochs"] == 1
    assert len(dropped(project, "blends/mix")) == len(ROWS) - 3 - len(kept)
    assert ("dropped", "ok") in statuses(project)
    expected = project.contents()
    project.data = project.folder / "other"
    project.make(data_dir="other", range_size=2000, **KEYS)
    assert project.contents() == expected


def test_entries_weigh_the_same_files_by_score_and_share_what_is_held_out(project):
    rows = [{"text": f"{i % 5} {i:03}", "score": i % 5} for i in range(240)]
    for number, name in enumerate(NAMES):
        (project.folder / "web" / name).write_bytes(lines(rows[40 * number :][:40]))
    first = entries(best={"where": "score = 4", "weight": 1}, good={"weight": 3})
    project.phases((first, 480), (entries(rest={"where": None}), 6 * 234))
    project.blend["where"] = "score IN (2, 3)"
    project.make(where="false")
    views = ([text for text in texts(rows) if text[0] in scores] for scores in ("4", "23"))
    held = [text for view in views for text in lowest(view)]
    late = [text for text in lowest(texts(rows)) if text in held or text[0] in "01"]
    assert project.documents("val") == held + late
    held += late
    project.blend["phases"][1]["tokens"] = 6 * (240 - len(set(held)))
    project.make(where="false")
    mixed = project.documents("p1/train")
    assert sum(text[0] == "4" for text in mixed) == 20
    assert sum(text[0] in "23" for text in mixed) == 60
    assert not set(mixed) & set(held)
    unused, later = sorted(set(texts(rows)) - {*held, *mixed}), project.documents("p2/train")
    assert sorted(later[: len(unused)]) == unused
    assert len(set(later[len(unused) :]) - set(held)) == len(mixed)
    assert [source["name"] for source in project.entry()["curation"]["sources"]][:2] == [
        "best",
        "good",
    ]


def test_a_blend_fetches_only_what_it_needs_and_plan_allows_for_what_is_dropped(project, hub):
    def plan():
        with chdir(project.folder):
            return "\n".join(Preview.of_blend(project.new_build(), "mix").lines())

    hub.commit("org/web", {f"train/{name}": lines(rows) for name, rows in FILES.items()})
    keys = {"where": "score >= 4", "dedup": "exact"}
    project.phases((entries(web=keys), 3000))
    assert "`where` chooses 4" in plan() or "`where` chooses 3" in plan()
    assert "no copies across sources" in plan()
    assert not project.data.exists()
    project.blend.update(val_docs=0, shuffle="file")
    project.phases((entries(web=keys | {"path": "hf://org/web"}), 3000))
    assert "not known yet" in plan()
    project.make()
    assert len(project.tokens("blends/mix/p1/*.bin")) == 3000
    assert len(hub.downloads()) == 2
    assert "of the text in 1 file" in plan()


def test_a_sample_takes_the_top_levels_keys_and_no_held_out_document(project):
    project.phases((entries(web={"where": "score = 5"}), 100))
    project.blend_file("sample.json", entries(web={"dedup": "exact"}))
    project.config |= {"where": "score >= 4", "decontaminate": [QUESTIONS]}
    project.config["tokenizers"] = {
        "own": {"kind": "bpe", "vocab_size": 300, "train_on": "sample.json"}
    }
    project.blend["tokenizer"] = "own"
    sample = project.sample("own")
    chosen = [row for row in ROWS if row["score"] >= 4]
    held = texts(chosen[:10]) + lowest([row["text"] for row in ROWS if row["score"] == 5])
    allowed = [text for text in set(texts(chosen)) - set(held) if text_hash(text) >= 2**64 // 100]
    clean = [
        t
        for t, item in zip(allowed, reference.matched_items(ITEMS, allowed), strict=True)
        if item < 0
    ]
    assert sorted(sample) == sorted(clean)


def test_snakemake_runs_the_tasks_and_the_report_shows_the_counts(project):
    jobs = project.run("all", "data/report.html", range_size=20_000, **KEYS).jobs
    assert {"examine", "judge"} <= set(jobs)
    page = (project.data / "report.html").read_text()
    assert 'id="curation"' in page
    assert "score &gt;= 2" in page
    assert "needs the documents" not in page


def test_a_source_of_which_nothing_is_chosen_names_its_condition(project):
    with pytest.raises(InputError, match=r"\(web\): where: 'score > 99' chooses no document"):
        project.make(where="score > 99")


def test_a_source_that_is_all_contaminated_names_that_key(project):
    (project.folder / "web/long.txt").write_text(ITEMS[0])
    project.phases((entries(web={"include": ["long.txt"]}), 100))
    project.blend["val_docs"] = 0
    with pytest.raises(InputError, match="Check `decontaminate`, or hold out fewer"):
        project.make(decontaminate=[QUESTIONS])

"""Which sources are one, and what several blends share."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import pytest
from support.blends import lowest, texts
from support.documents import jsonl

from tokenshard.documents import locations
from tokenshard.documents.locations.choice import Choice
from tokenshard.errors import InputError
from tokenshard.steps.preview import Preview
from tokenshard.steps.samples import DrawSample


def named(path, **keys):
    return {"datasets": [{"name": "s", "path": str(path), **keys}]}


def test_a_place_is_one_source_however_it_is_spelt(project):
    (project.folder / "link").symlink_to(project.folder)
    project.phases(*[(named("a"), 500)] * 4)
    project.make()
    expected = project.contents()
    spellings = ["./a/", project.folder / "a", "b/../a", "link/a"]
    project.phases(*((named(path), 500) for path in spellings))
    project.make()
    assert project.contents() == expected


def test_two_sources_of_the_same_files_are_refused_before_any_download(project, hub):
    hub.commit("org/web", {"train.jsonl": jsonl(texts("w", 99))})
    project.phases((named("hf://org/web"), 100), (named("hf://org/web", split="train"), 100))
    with pytest.raises(InputError, match=r"p2.json: .* the very files of p1.json"):
        project.make()
    assert hub.downloads() == []
    project.phases((named("a"), 100), (named("a/*.jsonl"), 100))
    with pytest.raises(InputError, match="the very files of"):
        project.make()
    with chdir(project.folder):
        plan = Preview.of_blend(project.new_build(), "mix")
        list(plan.lines())
    assert ["the very files of" in fault for fault in plan.faults] == [True]


def test_two_sources_that_share_a_file_are_warned_of(project, capsys):
    project.phases((named("a"), 100), (named("a/0002.jsonl"), 100))
    project.make()
    assert "it shares 1 file with p1.json" in capsys.readouterr().err


def test_a_source_never_holds_what_is_built(project):
    project.phases((named("a"), 100))
    with pytest.raises(InputError, match=r"\(s\): a: these documents include what is built"):
        project.make(data_dir="a/out")
    assert not (project.folder / "a/out").exists()


def test_a_new_listing_reaches_every_blend_and_sample(project, hub):
    def make_all():
        for name in ("mix", "twin"):
            project.make(f"blends/{name}")
        return project.make(lambda build: [build.get(DrawSample, "bpe300")])

    hub.commit("org/web", {"a.jsonl": jsonl(texts("old", 99))})
    project.phases((named("hf://org/web"), 300))
    project.config["blends"]["twin"] = project.blend
    project.config["tokenizers"] = {"bpe300": {"train_on": "p1.json"}}
    make_all()
    hub.commit("org/web", {"a.jsonl": jsonl(texts("new", 99))})
    assert make_all() == []
    shutil.rmtree(project.data / ".build/sources/listings")
    assert make_all() == ["list_sources", "draw_sample"]
    assert project.documents("val") == lowest(texts("new", 99))
    assert project.tokens("blends/twin/**/*.bin") == project.tokens("blends/mix/**/*.bin")


def test_deleted_downloads_are_fetched_again(project, hub):
    hub.commit("org/web", {"a.jsonl": jsonl(texts("w", 99))})
    project.phases((named("hf://org/web"), 300))
    project.config["tokenizers"] = {
        "own": {"kind": "bpe", "vocab_size": 270, "train_on": "p1.json"}
    }
    project.blend["tokenizer"] = "own"
    project.make()
    expected = project.contents()
    for folder in (".build/sources/downloads", ".build/spool", "blends"):
        shutil.rmtree(project.data / folder)
    assert project.make()[:4] == ["plan", "fetch", "plan", "encode"]
    assert project.contents() == expected
    assert hub.downloads() == ["a.jsonl"] * 2


def test_jobs_that_want_one_file_at_once_download_it_once(hub, tmp_path):
    content = jsonl(texts("w", 40_000))
    hub.commit("org/web", {"a.jsonl": content})
    [file] = locations.list_files(Choice("hf://org/web"))
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(locations.fetch, [file] * 4, [tmp_path / "a.jsonl"] * 4))
    assert [path.read_bytes() for path in paths] == [content] * 4
    assert hub.downloads() == ["a.jsonl"]


def test_the_byte_counts_are_a_target(project):
    project.phases((named("a"), 100))
    project.make("blends/mix/bytes_000000.bin", val_bytes=True)
    assert sum(project.tokens("blends/mix/bytes_*.bin")) == len("".join(lowest(texts("a", 300))))

import base64
import re
import shutil
from xml.etree import ElementTree

import pytest
from support import sentencepiece
from support.audit import without_lone_space
from support.blends import BlendProject, texts
from support.documents import jsonl, write
from support.training import prose

from tokenshard.errors import InputError
from tokenshard.report.step import built_first

MARKUP = "<script>alert(1)</script>"
NAME = "_<b>$\\frac{$ 猫"


def blend_project(folder, **config):
    project = BlendProject(folder, **config)
    project.source("a", [f"{MARKUP} {text}" for text in texts("a", 200)])
    project.source("b", texts("b", 200))
    entries = [{"name": NAME, "path": "a", "weight": 3}, {"name": "b", "path": "b"}]
    project.phases(({"datasets": entries}, 4000))
    return project


def page_of(project):
    return (project.data / "report.html").read_text()


def plots_in(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in images]


def test_one_command_builds_the_data_and_a_page_that_needs_nothing_else(tmp_path):
    write(tmp_path / "docs.jsonl", jsonl(f"{MARKUP}\n{text}" for text in prose(3, docs=30)))
    tokenizers = {"own": {"model": sentencepiece.save(without_lone_space(), tmp_path)}}
    config = {"docs": "docs.jsonl", "num_val_docs": 5, "shard_size": 10**6}
    project = blend_project(tmp_path, variants=["own"], tokenizers=tokenizers, **config)
    assert project.run("data/report.html", project.TARGET).jobs[-1] == "write_report"

    page = page_of(project)
    for section in ("tokenizers", "lengths", "blends", "audit", "stages"):
        assert f'id="{section}"' in page
    for fact in ("no lone ▁", "U+000A line feed", "75.00%", "&lt;b&gt;"):
        assert fact in page
    assert not re.search(r"<script|<b>|(src|href)=\"(?!data:|#)|decoded", page)
    assert len(plots_in(page)) == 5
    assert NAME in plots_in(page)[0]

    assert project.run("data/report.html").jobs == []
    project.run("--report", "workflow.html")
    assert "More is denser" in (tmp_path / "workflow.html").read_text()


def test_it_follows_the_manifest_and_needs_no_documents(tmp_path):
    project = blend_project(tmp_path)
    project.make()
    assert project.make("report.html") == ["write_report"]
    project.blend["phases"][0]["tokens"] = 3000
    project.make()
    assert project.make("report.html") == ["write_report"]
    assert project.make("report.html") == []

    for folder in (project.data / ".build", tmp_path / "a"):
        shutil.rmtree(folder)
    project.make("report.html")
    assert "needs the documents" in page_of(project)
    assert "b, decoded" in page_of(project)


def test_someone_elses_page_is_not_replaced(tmp_path):
    project = blend_project(tmp_path)
    project.make()
    write(project.data / "report.html", b"mine")
    with pytest.raises(InputError, match="no record of building"):
        project.make("report.html")


def test_only_an_empty_report_builds_what_nobody_asked_for(tmp_path):
    def first(*asked, **config):
        return built_first(project.new_build(data_dir=project.data, **config), list(asked))

    project, default = blend_project(tmp_path), ("datasets", "fineweb10B_sp1024")
    mix, other = ("blends", "mix"), ("datasets", "fineweb10B_gpt2")
    assert first(blends={}) == first(docs="docs.jsonl", blends={}) == [default]
    assert first() == first(docs="docs.jsonl") == [mix]
    assert first(other) == first(other, docs="docs.jsonl") == [other]
    assert first(other, docs="docs.jsonl", variants=["sp1024"]) == [default, other]
    write(project.data / "manifest.json", b"{}")
    assert first(blends={}) == first(docs="docs.jsonl") == first(shards_from="published") == []
    project.data.joinpath(*default).mkdir(parents=True)
    assert first(docs="docs.jsonl") == [default]


def test_many_sources_keep_their_whole_names(tmp_path):
    names = [
        f"nemotron-pretraining-{n}-high-quality-synthetic-rephrased-and-translated"
        for n in range(25)
    ]
    project = BlendProject(tmp_path, shard_size=10**6)
    for name in names:
        project.source(name, texts(name[21:24], 12))
    project.phases((dict.fromkeys(names, 1), 10_000))
    project.make()
    project.make("report.html")
    plots = ["".join(plot.split()) for plot in plots_in(page_of(project))]
    assert sum(all(name in plot for name in names) for plot in plots) == 2


def test_many_sources_are_ranked_by_bytes_per_token(tmp_path):
    tokenizers = {"bpe300": {"train_on": "p1.json", "train_bytes": 10_000}}
    project = BlendProject(tmp_path, shard_size=10**6, tokenizers=tokenizers)
    project.blend["tokenizer"] = "bpe300"
    names = [f"source-{n:02}" for n in range(14)]
    for name in names:
        project.source(name, [f"{n} {'the and ' * int(name[-2:])}" for n in range(12)])
    project.phases((dict.fromkeys(names, 1), 500))
    project.make()
    project.make("report.html")
    ranked = re.findall(r"source-\d\d", plots_in(page_of(project))[0])
    assert sorted(ranked) == names and ranked[-1] == "source-00" and ranked[0] > "source-06"

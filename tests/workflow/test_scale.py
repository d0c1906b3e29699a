"""The work that a build does grows with what has changed, and no faster than the job."""

import gzip
import hashlib
import json
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from support.blends import decoded, texts
from support.documents import jsonl, write
from support.steps import complete
from support.workflow import Project

from tokenshard.config.settings import Settings
from tokenshard.documents import compression, content
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError
from tokenshard.files import combined_sha256
from tokenshard.layout import folders
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.files import SourceFile

DATASET = "datasets/fineweb10B_byte260"
FILES = {f"{n:03d}.jsonl": jsonl(texts(f"f{n}-", 10)) for n in range(40)}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def opened(monkeypatch):
    """The names of the files of documents that are scanned or read."""
    names = set()

    def watch(kind, method):
        real = getattr(kind, method)

        def watched(self, *arguments):
            names.add(getattr(self, "file", self).path.name)
            return real(self, *arguments)

        monkeypatch.setattr(kind, method, watched)

    watch(SourceFile, "scan")
    watch(Chunk, "part")
    return names


def refused():
    return pytest.raises(InputError, match="from other documents, and a data folder holds one")


def write_files():
    for name, data in FILES.items():
        write(Path("in", name), data)


def test_one_more_file_opens_only_itself_and_those_of_the_last_shard(project, opened):
    write_files()
    config = {"docs": "in", "num_val_docs": 5, "shard_size": 1500, "range_size": "2K"}
    assert complete(DATASET, **config).count("encode") > 3
    before, last = project.stamps(), max(project.data.glob("datasets/*/*_train_*")).name
    [plan] = project.data.glob(f".build/plans/datasets/*/{last}.json")
    in_last_shard = set(re.findall(r"\d+\.jsonl", plan.read_text()))
    opened.clear()
    write(Path("in/040.jsonl"), jsonl(texts("new", 10)))
    complete(DATASET, **config)
    assert {"039.jsonl", "040.jsonl"} <= opened <= {"040.jsonl", *in_last_shard}
    changed = {Path(name).name for name in before if project.stamps()[name] != before[name]}
    assert changed == {last, last.replace(".bin", ".origins.parquet"), "manifest.json"}
    complete(DATASET, **config, data_dir="afresh")
    assert project.contents() == Project(project.folder, data_dir="afresh").contents()


@pytest.mark.parametrize(
    ("mebibytes", "count"),
    [(1, 1), (128, 1), (144, 2), (384, 4), (1600, 16), (8192, 16), (10240, 20), (2**20, 1024)],
)
def test_ranges_are_equal_and_a_few_are_a_power_of_two(project, mebibytes, count):
    cache = SourceCache(Build(Settings()))
    ranges = cache.in_ranges([2**20] * mebibytes, size=int)
    assert [len(each) for each in ranges] == [mebibytes // count] * count


@pytest.mark.parametrize(
    ("cores", "mebibytes", "count"),
    [(2, 128, 1), (2, 2048, 2), (2, 7200, 4), (3, 7200, 6), (16, 384, 3), (16, 48 * 1024, 32)],
)
def test_on_one_machine_each_core_gets_the_same_few_ranges(
    project, monkeypatch, cores, mebibytes, count
):
    monkeypatch.setenv("TOKENSHARD_LOCAL_CORES", str(cores))
    ranges = SourceCache(Build(Settings())).in_ranges([2**20] * mebibytes, size=int)
    assert [len(each) for each in ranges] == [mebibytes // count] * count


def test_a_small_cap_fetches_only_the_files_that_it_needs(project, hub):
    hub.commit("org/web", FILES)
    write_files()
    config = {"num_val_docs": 12, "max_train_tokens": 1000, "shard_size": 700, "shuffle": "none"}
    complete(DATASET, docs="hf://org/web", **config)
    manifest = project.manifest()
    assert len(hub.downloads()) <= len(manifest["docs_meta"]["files"]) + 1 < 10
    assert (manifest["num_docs"], manifest["docs_meta"]["docs_sha256"]) == (None, None)
    complete(DATASET, docs="in", data_dir="local", **config)
    local = Project(project.folder, data_dir="local").manifest()
    assert manifest["datasets"][0]["files"] == local["datasets"][0]["files"]

    config |= {"docs": "hf://org/web", "tokenizers": {"bpe270": {"train_docs": 15}}}
    before = len(hub.downloads())
    complete("tokenizers/bpe270", **config)
    assert len(hub.downloads()) <= before + 8
    rules = complete("datasets/fineweb10B_bpe270", **config | {"max_train_tokens": None})
    assert "train_tokenizer" not in rules
    assert sorted(hub.downloads()) == list(FILES)
    assert project.manifest()["docs_meta"]["docs_sha256"] == local["docs_meta"]["docs_sha256"]


@pytest.mark.parametrize(
    ("first", "kept"),
    [("in", True), ("hf://org/web", True)]
    + [(other, False) for other in ("other.jsonl", "hf://org/other", "in/00?.jsonl")],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_capped_corpus_shares_a_manifest_only_with_itself(project, hub, first, kept, order):
    hub.commit("org/web", FILES)
    hub.commit("org/other", {name: jsonl(texts(f"o{name}", 10)) for name in FILES})
    write_files()
    write(Path("other.jsonl"), jsonl(texts("other", 100)))
    builds = [("a", first, 300), ("b", "hf://org/web", 1000)][::order]
    for corpus, docs, cap in builds:
        config = {"corpus": corpus, "docs": docs, "max_train_tokens": cap, "num_val_docs": 2}
        with nullcontext() if kept or corpus == builds[0][0] else refused():
            complete(f"datasets/{corpus}_byte260", **config)
    assert len(project.manifest()["datasets"]) == 1 + kept


@pytest.mark.parametrize("caps", [(None, 300, None), (300, None, 300), (300, 600, None)])
def test_another_corpus_must_await_the_removal_of_a_copied_folders_datasets(project, hub, caps):
    hub.commit("org/web", FILES)
    hub.commit("org/other", {name: jsonl(texts(f"o{name}", 10)) for name in FILES})
    write_files()
    Path("b.json").write_text(json.dumps({"datasets": [{"name": "s", "path": "in"}]}))
    phases = [{"name": "p", "blend": "b.json", "tokens": 500}]
    blends = {"mix": {"tokenizer": "byte260", "val_docs": 3, "phases": phases}}
    complete("blends/mix", blends=blends)
    for corpus, repo, cap in zip("abc", ("web", "web", "other"), caps, strict=True):
        config = {"docs": f"hf://org/{repo}", "max_train_tokens": cap, "num_val_docs": 2}
        if repo == "other":
            shutil.rmtree("data/.build")
            for earlier in "ab":
                with refused():
                    complete("datasets/c_byte260", corpus=corpus, **config)
                shutil.rmtree(f"data/datasets/{earlier}_byte260")
        complete(f"datasets/{corpus}_byte260", corpus=corpus, **config)
    manifest = project.manifest()
    assert [each["name"] for each in manifest["datasets"] + manifest["blends"]] == [
        "c_byte260",
        "mix",
    ]


@pytest.mark.parametrize(("stated", "fetched"), [(False, 8), (True, 40)])
def test_a_stated_hash_needs_every_file_and_the_default_validation_eight(
    project, hub, stated, fetched
):
    hub.commit("org/web", FILES)
    sha256 = combined_sha256([hashlib.sha256(data).hexdigest() for data in FILES.values()])
    complete(
        DATASET, docs="hf://org/web", max_train_tokens=100, docs_sha256=sha256 * stated or None
    )
    assert len(hub.downloads()) == len({*hub.downloads()}) == fetched


def test_an_archive_is_encoded_by_one_job_and_decompressed_twice(project, monkeypatch):
    documents, sizes, unpacked = texts("a", 30_000), [], content.unpacked

    def counted(*arguments):
        for piece in unpacked(*arguments):
            sizes.append(len(piece))
            yield piece

    monkeypatch.setattr(content, "unpacked", counted)
    monkeypatch.setattr(compression, "_PIECE", 1024)
    write(Path("docs.jsonl.gz"), gzip.compress(jsonl(documents)))
    config = {"docs": "docs.jsonl.gz", "num_val_docs": 5, "range_size": "32K"}
    rules = complete(DATASET, **config, parse_special=False)  # Unset, it reads the first blocks.
    assert rules.count("encode") == 1
    assert len(list(project.data.rglob("*.offsets"))) > 20
    assert decoded(project.tokens("datasets/*/*_train_*.bin")) == documents[5:]
    assert 2 <= sum(sizes) / len(jsonl(documents)) < 2.2  # Validation's chunk is read once more.


def test_too_many_shards_are_refused_before_encoding_with_a_size_that_works(project, monkeypatch):
    monkeypatch.setattr(folders, "MAX_SHARDS", 10)
    write_files()
    with pytest.raises(InputError, match=r"about 1\d\d shards") as refusal:
        complete(DATASET, docs="in", shard_size=100)
    assert not list(project.data.rglob("*.tokens"))
    complete(DATASET, docs="in", shard_size=re.search(r"such as ([\d_]+)", str(refusal.value))[1])
    assert 5 <= len(list(project.data.glob("datasets/*/*.bin"))) <= 10


def test_a_shards_job_reads_its_plan_alone_and_imports_little(project):
    write_files()
    complete(f"{DATASET}/fineweb_val_000000.bin", docs="in", shard_size=5000)
    plan = f"data/.build/plans/{DATASET}/fineweb_train_000001.bin.json"
    program = (
        "import json, sys; opened = []\n"
        "sys.addaudithook(lambda event, args: event == 'open' and opened.append(str(args[0])))\n"
        f"from tokenshard.engine import job; job.main([{plan!r}, 'log', '1'])\n"
        "print(json.dumps([opened, list(sys.modules)]))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    paths, modules = json.loads(done.stdout)
    records = {path for path in paths if path.endswith(".json") and "/files/" not in path}
    assert records == {plan}
    assert not {"pydantic", "tokenshard.tokenizers", "pyarrow", "huggingface_hub"} & {*modules}
    assert Path("data", DATASET, "fineweb_train_000001.bin").exists()


def test_the_manual_draws_every_rule():
    root = Path(__file__).parents[2]
    rules = "".join(path.read_text() for path in root.glob("rules/*.smk"))
    graph = (root / "docs/architecture.md").read_text().split("```")[1]
    drawn = set(re.findall(r"\w+", graph)) - {"mermaid", "flowchart", "TD", "on", "request"}
    named = re.findall(r"^(?:rule|use rule \w+ as|checkpoint) (\w+)", rules, re.MULTILINE)
    assert drawn == set(named) - {"any_task"}

"""Files that are encoded while they are scanned, and downloads that are read in waves."""

import gzip
import hashlib
from collections import Counter

import pytest
from support.blends import BlendProject, by_default, decoded, texts, without
from support.documents import jsonl, write

from tokenshard.documents import jsonl as jsonl_reader
from tokenshard.engine import storage
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Issued
from tokenshard.errors import InputError
from tokenshard.parallel import LOCAL_CORES
from tokenshard.sources import cache

DATASET = "datasets/fineweb10B_byte260"
FILES = [texts(label, 400, 40) for label in "abcd"]
FILES[3] += FILES[0]  # Copies of whatever is held out of it.
EVERY = [text for documents in FILES for text in documents]


@pytest.fixture
def project(tmp_path):
    project = BlendProject(tmp_path, docs="docs", shard_size=50_000, range_size=80_000)
    project.config["blends"] = {}
    project.source("docs", *FILES)
    return project


def shards(project, folder="data"):
    paths = (project.folder / folder / DATASET).rglob("*")
    return {path.name: path.read_bytes() for path in paths if path.suffix not in ("", ".json")}


def test_each_document_is_parsed_once_and_the_right_ones_are_written(project, monkeypatch):
    parsed, parse = Counter(), jsonl_reader.parse_lines

    def counting(*arguments):
        parsed.update((found := parse(*arguments)).batch.texts())
        return found

    monkeypatch.setattr(jsonl_reader, "parse_lines", counting)
    rules = project.make(DATASET, parse_special=False)
    assert parsed == Counter(EVERY)
    assert "scan" not in rules
    held = by_default(EVERY)
    assert decoded(project.tokens(f"{DATASET}/*_val_*.bin")) == held
    assert decoded(project.tokens(f"{DATASET}/*_train_*.bin")) == without(EVERY, held)


@pytest.mark.parametrize(
    "config",
    [
        {"format": "megatron"},
        {"format": "olmo", "add_bos": True, "num_val_docs": 900},
        {"shuffle": "full", "add_bos": False},
        {"shuffle": "file", "num_val_docs": 500, "val_bytes": True},
    ],
)
def test_one_pass_and_two_give_the_same_files(project, config):
    write(project.folder / "docs/more.jsonl.gz", gzip.compress(jsonl(texts("z", 900))))
    hashes = (hashlib.sha256(p.read_bytes()) for p in sorted(project.folder.glob("docs/*")))
    stated = hashlib.sha256("".join(f"{each.hexdigest()}\n" for each in hashes).encode())
    assert "scan" not in project.make(DATASET, **config)
    assert "scan" in project.make(DATASET, **config, data_dir="two", docs_sha256=stated.hexdigest())
    assert len(shards(project)) > 4
    assert shards(project) == shards(project, "two")


def test_a_wrong_hash_is_found_before_any_encoding(project):
    with pytest.raises(InputError, match="docs_sha256"):
        project.make(DATASET, docs_sha256="a" * 64)
    assert not project.spooled()


def test_a_bad_line_leaves_no_tokens_of_its_file_and_the_others_are_not_read_again(project):
    write(project.folder / "docs/0003.jsonl", jsonl(FILES[3]) + b"{\n")
    with pytest.raises(InputError, match=r"0003\.jsonl:801"):
        project.make(DATASET, parse_special=False)
    assert not list(project.data.rglob("*partial"))
    write(project.folder / "docs/0003.jsonl", jsonl(FILES[3]))
    assert project.make(DATASET, parse_special=False).count("encode") == 1
    assert decoded(project.tokens(f"{DATASET}/*_train_*.bin")) == without(EVERY, by_default(EVERY))


def test_a_file_larger_than_a_range_is_scanned_first_and_shared_out(project):
    rules = project.make(DATASET, range_size=10_000)
    assert rules.index("scan") < rules.index("encode")
    assert rules.count("encode") > 2 * len(FILES)


def test_a_touched_file_is_not_encoded(project):
    project.make(DATASET)
    (project.folder / "docs/0001.jsonl").touch()
    assert set(project.make(DATASET)) <= {"checksum", "scan"}


@pytest.mark.parametrize(
    ("config", "reading"), [({}, "encode"), ({"shuffle": "full", "train_shards": 1}, "scan")]
)
def test_a_download_is_read_in_waves(project, hub, monkeypatch, config, reading):
    monkeypatch.setattr(cache, "_LEAST_WAVE_BYTES", 1)
    files = {f"{number:02d}.jsonl": jsonl(EVERY[number::32]) for number in range(32)}
    hub.commit("org/web", files)
    for name, content in files.items():
        write(project.folder / "local" / name, content)
    config |= {"num_val_docs": 20, "range_size": 20_000}
    assert project.make(DATASET, docs="hf://org/web", **config).count("fetch") >= 3
    saved = (storage.load(p, dict) for p in project.data.glob(".build/steps/plan/**/*.json"))
    issued = (each.get("request") or each["result"]["issued"] for each in saved)
    ledger = Ledger(project.data)
    tasks = [task for each in issued for task in storage.typed(each, Issued).tasks(ledger)]
    waits = {tuple(work.rule for work in task.after) for task in tasks if task.rule == reading}
    assert {("fetch",), ("fetch", "fetch")} <= waits
    assert {rule for each in waits for rule in each} == {"fetch"}
    assert sorted(hub.downloads()) == sorted(files)
    project.make(DATASET, docs="local", data_dir="two", **config)
    assert shards(project) == shards(project, "two")


def test_snakemake_reads_a_download_once(project, hub):
    hub.commit("org/web", {f"{n:02d}.jsonl": jsonl(EVERY[n::10]) for n in range(10)})
    outcome = project.run(f"data/{DATASET}", docs="hf://org/web", num_val_docs=0, range_size=None)
    assert (outcome.jobs.count("fetch"), outcome.jobs.count("scan")) == (2, 0)
    assert sorted(decoded(project.tokens(f"{DATASET}/*_train_*.bin"))) == sorted(EVERY)


def test_special_tokens_in_a_download_and_a_bad_val_from_stop_it_before_any_encoding(project, hub):
    marked = [f"{text}<s>" for text in FILES[0]]
    hub.commit("org/web", {f"{n}.jsonl": jsonl(marked[n::3]) for n in range(3)})
    with pytest.raises(InputError, match="parse_special"):
        project.make(DATASET, docs="hf://org/web")
    write(project.folder / "held.jsonl", b"{\n")
    with pytest.raises(InputError, match=r"held\.jsonl:1"):
        project.make(DATASET, val_from="held.jsonl")
    assert not project.spooled()


@pytest.mark.parametrize(
    ("files", "cores", "jobs", "threads"),
    [(8, 2, 4, 1), (3, 2, 1, 2), (9, 8, 2, 4), (12, 16, 4, 4)],
)
def test_files_that_divide_badly_get_threads(project, monkeypatch, files, cores, jobs, threads):
    monkeypatch.setenv(LOCAL_CORES, str(cores))
    sizes, sources = [10**9] * files, cache.SourceCache(project.new_build(range_size=None))
    ranges, found = sources.whole_files(sizes, sizes, int, 8)
    assert (len(ranges), found) == (jobs, threads)

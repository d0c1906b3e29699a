import gzip
import json
import lzma
from pathlib import Path

import pytest
from support import s3 as loopback_s3
from support.documents import jsonl, write

from tokenshard.documents import Reading
from tokenshard.documents.locations import (
    DocumentFile,
    cached_path,
    fetch,
    list_files,
    list_splits,
    open_documents,
)
from tokenshard.documents.locations.choice import Choice
from tokenshard.engine import storage
from tokenshard.errors import InputError

TREE = {
    "README.md": b"Notes.",
    ".hidden/x.jsonl": jsonl(["hidden"]),
    "High-Quality/b.jsonl": jsonl(["b"]),
    "High-Quality/a.JSONL.GZ": gzip.compress(jsonl(["a"])),
    "High-Quality/a.source_manifest.json": b"{}",
    "High-Quality-Synthetic/2024/c é.ndjson": jsonl(["c"]),
}
CARD = """---
configs:
- config_name: 3
  data_files: three/*.jsonl
- config_name: no
  default: true
  data_files:
  - split: train
    path: [data/no/a*, data/extra.jsonl]
  - split: validation
    path: data/no/held/**.jsonl
- config_name: by-folder
  data_dir: data/no
---
# A dataset
"""
CARD_FILES = ["three/x.jsonl", "data/no/a1.jsonl", "data/no/held/test.jsonl", "data/extra.jsonl"]


@pytest.fixture
def s3(monkeypatch, tmp_path):
    with loopback_s3.serving(monkeypatch, tmp_path) as server:
        yield server


@pytest.fixture(params=["local", "hub", "s3"])
def place(request, tmp_path, monkeypatch):
    """Puts files in one kind of storage, and returns their location."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def put(files):
        if request.param == "hub":
            request.getfixturevalue("hub").commit("org/corpus", files)
            return "hf://org/corpus"
        if request.param == "s3":
            request.getfixturevalue("s3").objects |= {f"in/{k}": v for k, v in files.items()}
            return "s3://bucket/in"
        for name, content in files.items():
            write(tmp_path / "my [docs]" / name, content)
        return str(tmp_path / "my [docs]")

    return put


def find_files(location):
    return [Path(file.location) for file in list_files(Choice(location))]


def distinct(names):
    """Return files of these names, each with a content of its own."""
    return {name: jsonl([name]) for name in names.split()}


def splits(*args, **options):
    return " ".join(
        f"{f.name.rpartition('/')[2]}:{f.split}" for f in list_splits(Choice(*args, **options))
    )


def base_names(*args, **options):
    return [file.name.rpartition("/")[2] for file in list_files(Choice(*args, **options))]


@pytest.mark.parametrize(
    ("tail", "texts"),
    [
        ("", "cab"),
        ("/High-Quality", "ab"),
        ("/High-Quality/", "ab"),
        ("/High-Quality/b.jsonl", "b"),
        ("/*/*.jsonl", "b"),
        ("/**/*.ndjson", "c"),
        ("/High-*-S*", "c"),
    ],
)
def test_files_folders_and_globs(place, tail, texts, capsys):
    assert list(open_documents(place(TREE) + tail).texts()) == list(texts)
    assert "Warning" not in capsys.readouterr().err


def test_a_subset_is_a_whole_name(place):
    location = place(TREE)
    assert base_names(location, "High-Quality") == ["a.JSONL.GZ", "b.jsonl"]
    with pytest.raises(InputError, match=r"no subset 'High'.\n.*High-Quality, High-Quality-Synth"):
        list_files(Choice(location, "High"))


def test_subsets_and_splits_by_file_name(place):
    stems = ["en-train-00000-of-00001", "en-test-00000-of-00001", "en-GB-train-00000", "contest"]
    location = place({f"data/{stem}.jsonl": jsonl([stem]) for stem in stems})
    assert base_names(location, "en", "train") == ["en-train-00000-of-00001.jsonl"]
    assert base_names(location, None, "test") == ["en-test-00000-of-00001.jsonl"]
    assert base_names(location, "contest", "train") == ["contest.jsonl"]
    with pytest.raises(InputError, match=r"no split 'valid'.\nChoose from: test, train\."):
        list_files(Choice(location, "en", "valid"))
    with pytest.raises(InputError, match=r"Choose from: contest, en, en-GB\."):
        list_files(Choice(location, "fr"))


def test_unknown_files_are_named(place, capsys):
    location = place({"a.jsonl": jsonl(["a"]), "more/b.xml": b"<b/>"})
    assert base_names(location) == ["a.jsonl"]
    assert "left out, being of another format: more/b.xml" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"no files of documents, only .*b\.xml"):
        list_files(Choice(location + "/more"))
    with pytest.raises(InputError, match=r"absent: no "):
        list_files(Choice(location + "/absent"))


def test_records_round_trip_and_follow_content(place, tmp_path):
    location = place({"a.jsonl": jsonl(["old"])})
    [old] = list_files(Choice(location))
    assert storage.typed(json.loads(json.dumps(storage.plain(old))), DocumentFile) == old
    assert fetch(old, cached_path(old, tmp_path)).read_bytes() == jsonl(["old"])
    [new] = list_files(Choice(place({"a.jsonl": jsonl(["newer"])})))
    assert (new.size, new.local) == (len(jsonl(["newer"])), "://" not in location)
    assert fetch(new, cached_path(new, tmp_path)).read_bytes() == jsonl(["newer"])


def test_a_named_file_has_no_other_split(place):
    location = place({"data.jsonl": jsonl(["a"])}) + "/data.jsonl"
    assert len(list_files(Choice(location, split="train"))) == 1
    with pytest.raises(InputError, match="no split 'test'"):
        list_files(Choice(location, split="test"))


def test_the_card_defines_subsets_and_splits(hub):
    hub.commit("org/corpus", {"README.md": CARD} | {name: jsonl([name]) for name in CARD_FILES})
    assert base_names("hf://org/corpus", "3") == ["x.jsonl"]
    assert base_names("hf://org/corpus") == ["extra.jsonl", "a1.jsonl"]
    assert base_names("hf://org/corpus", "no", "valid") == ["test.jsonl"]
    assert base_names("hf://org/corpus", "by-folder") == ["a1.jsonl"]
    assert splits("hf://org/corpus") == "extra.jsonl:train a1.jsonl:train test.jsonl:validation"
    assert splits("hf://org/corpus/data/no") == "a1.jsonl:train test.jsonl:test"
    with pytest.raises(InputError, match=r"no subset 'three'.\nChoose from: 3, by-folder, no\."):
        list_files(Choice("hf://org/corpus", "three"))
    with pytest.raises(InputError, match=r"no split 'test'.\nChoose from: train, validation\."):
        list_files(Choice("hf://org/corpus", "no", "test"))
    assert set(hub.downloads()) == {"README.md"}


@pytest.mark.parametrize(
    ("card", "message"),
    [
        (CARD.replace("default: true", ""), "several subsets and no default"),
        ("---\nconfigs: [\n---\n", "cannot be read"),
        ("---\nconfigs:\n- data_files: x\n---\n", "cannot be read"),
    ],
)
def test_a_card_that_does_not_decide(hub, card, message):
    hub.commit("org/corpus", {"README.md": card, "a.jsonl": jsonl(["a"])})
    with pytest.raises(InputError, match=message):
        list_files(Choice("hf://org/corpus"))


def test_revisions(hub):
    first = hub.commit("org/corpus", {"a.jsonl": jsonl(["a"])})
    hub.commit("org/corpus", {"b.jsonl": jsonl(["b"])})
    assert [file.name for file in list_splits(Choice("hf://org/corpus"), first)] == ["a.jsonl"]
    assert [file.name for file in list_splits(Choice("hf://org/corpus@main"), first)] == [
        "a.jsonl",
        "b.jsonl",
    ]


def test_s3_resumes_and_notices_a_change(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenshard.documents.locations.buckets._CHUNK", 100)
    s3.objects["a.jsonl"] = content = jsonl(["a" * 200])
    [file] = list_files(Choice("s3://bucket/a.jsonl"))

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tokenshard.console.Progress.advance", interrupt)
        fetch(file, tmp_path / "a.jsonl")
    assert not (tmp_path / "a.jsonl").exists()
    assert fetch(file, tmp_path / "a.jsonl").read_bytes() == content
    assert [start for _, start in s3.downloads] == [0, 100, 200]

    s3.objects["a.jsonl"] = jsonl(["b" * 200])
    with pytest.raises(InputError, match="changed since it was listed"):
        fetch(file, tmp_path / "again.jsonl")


def test_s3_refusals(s3):
    with pytest.raises(InputError, match="s3://private/x: access denied"):
        list_files(Choice("s3://private/x"))
    with pytest.raises(InputError, match="s3://absent/x: no "):
        list_files(Choice("s3://absent/x"))


def test_other_addresses_are_refused():
    with pytest.raises(InputError, match="starts with hf://"):
        list_files(Choice("ftp://127.0.0.1/a.jsonl"))


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    write(tmp_path / "elsewhere/a.jsonl", b"")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "docs/loop").symlink_to(tmp_path / "docs")
    assert find_files(str(tmp_path / "docs")) == [tmp_path / "docs/linked/a.jsonl"]


def test_a_link_that_leads_back_up_repeats_nothing(tmp_path):
    write(tmp_path / "g[1]/a/a.jsonl", jsonl(["a"]))
    (tmp_path / "g[1]/a/up").symlink_to("..")
    for location in ("g[1]", "g[1]/**/*.jsonl", "g[1]/**"):
        assert find_files(f"{tmp_path}/{location}") == [tmp_path / "g[1]/a/a.jsonl"]


def test_a_glob_opens_only_the_folders_that_it_can_reach(tmp_path):
    write(wanted := tmp_path / "web-1/.h/deep/part1.jsonl", jsonl(["a"]))
    (tmp_path / "other").mkdir()
    (tmp_path / "other/self").symlink_to("self")
    assert find_files(f"{tmp_path}/web-*/.h/**/part**.jsonl") == [wanted]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("more.jsonl test.jsonl train.jsonl valid.jsonl", "train test train validation"),
        ("test/0.parquet train/0.parquet train/test_cases.parquet", "test train train"),
        ("Dev.csv Train.csv", "validation train"),
        ("train_test/test.txt train_test/train.txt z/a.txt", "test train train"),
        ("dev/test.jsonl dev/train.jsonl", "test train"),
        ("contest.jsonl train.jsonl", "train train"),
        ("a.jsonl test.jsonl val-00000-of-00001.jsonl", "train test validation"),
        ("a.jsonl test/more.jsonl test_cases.jsonl", "train train train"),
        ("notes.txt test.txt", "train train"),
        ("test.jsonl validation.jsonl", "train train"),
    ],
)
def test_named_splits_are_held_out_beside_training_files(place, files, expected):
    location = place({f"in/{name}": data for name, data in distinct(files).items()}) + "/in"
    for where in location, f"{location}/**/*.*":
        assert [file.split for file in list_splits(Choice(where))] == expected.split()
    assert {file.split for file in list_splits(Choice(location, include=["*"]))} == {"train"}


def test_a_split_can_be_asked_for(place, capsys):
    location = place(distinct("train.jsonl Test.jsonl val.jsonl"))
    assert base_names(f"{location}/*") == ["train.jsonl"]
    assert "reading the train split, without Test.jsonl, val.jsonl.\n" in capsys.readouterr().err
    assert splits(f"{location}/*", split="test") == "Test.jsonl:train"
    assert splits(f"{location}/val.jsonl") == "val.jsonl:train"


@pytest.mark.parametrize(
    ("files", "cause", "pattern"),
    [
        ("p0.jsonl p0.jsonl.xz", r"p0\.jsonl and \S*p0\.jsonl\.xz may hold the same", "*.jsonl"),
        ("a.csv b.csv c.csv note.txt", "several formats", "*.csv"),
        ("a.txt b.xml c.xml", "would be left out", "*.xml"),
    ],
)
def test_an_ambiguous_folder_needs_include(place, files, cause, pattern):
    location = place({f"in/{name}": data for name, data in distinct(files).items()}) + "/in"
    with pytest.raises(InputError, match=cause) as refusal:
        list_files(Choice(location))
    assert f'`include`, such as ["{pattern}"]' in str(refusal.value)
    assert base_names(location, include=[pattern]) == [
        name for name in files.split() if name.endswith(pattern[1:])
    ]


def test_the_remedy_for_a_mix_keeps_the_splits_apart(tmp_path):
    for name, data in distinct("train.jsonl test.jsonl train.csv test.csv").items():
        write(tmp_path / name, data)
    with pytest.raises(InputError, match=r"a glob, such as /\*\*/\*\.jsonl\."):
        list_files(Choice(str(tmp_path)))
    assert base_names(f"{tmp_path}/**/*.jsonl") == ["train.jsonl"]


def test_every_compression_counts_alike(place):
    files = {"a.jsonl": jsonl(["a"]), "b.jsonl.xz": lzma.compress(jsonl(["b"]))}
    assert list(open_documents(place(files)).texts()) == ["a", "b"]


def test_the_same_content_is_read_once(place, capsys):
    one, other = (jsonl(["a" * 20_000 + middle + "a" * 20_000]) for middle in "xy")
    location = place({"a.jsonl": one, "b.jsonl": other, "copy/a.jsonl": one})
    assert [file.name for file in list_files(Choice(location))] == ["a.jsonl", "b.jsonl"]
    assert "the same as another file: copy/a.jsonl" in capsys.readouterr().err


@pytest.mark.parametrize("reading", [Reading(), Reading(include=("wiki_*",))])
def test_json_lines_need_no_suffix(place, reading):
    location = place(
        {"AA/wiki_00": jsonl(["a", "b"]), "AB/wiki_00.gz": gzip.compress(jsonl(["c"]))}
    )
    assert list(open_documents(f"{location}/AA", reading).texts()) == ["a", "b"]
    assert list(open_documents(location, reading).texts()) == ["a", "b", "c"]


def test_read_as_names_the_format(tmp_path):
    write(tmp_path / "a.dat", b"text\na\n")
    with pytest.raises(InputError, match="no files of documents"):
        open_documents(str(tmp_path))
    assert list(open_documents(str(tmp_path), Reading(read_as="csv")).texts()) == ["a"]


def test_faults_of_a_whole_location(tmp_path):
    write(tmp_path / "a.txt", b"one\n")
    write(tmp_path / "b.txt", b"two\n###\nthree")
    assert len(list(open_documents(str(tmp_path), Reading(text_separator="###")).texts())) == 3
    with pytest.raises(InputError, match="the separator '---' occurs in no file"):
        open_documents(str(tmp_path), Reading(text_separator="---"))
    with pytest.raises(InputError, match="no document holds any text"):
        open_documents(str(write(tmp_path / "c.jsonl", jsonl(["", ""]))))


def test_a_folder_of_source_code_needs_include(place):
    code = {f"src/m{n:03}.py": b"pass  # %d\r\n" % n for n in range(110)}
    location = place(code | {"notes.txt": b"a", "README.md": b"Hi.", "manifest.json": b"{}"})
    with pytest.raises(InputError, match=r"would be left out.*\n.*`include`"):
        list_files(Choice(location))
    assert len(list_files(Choice(location, include=["*.py"]))) == 110
    assert len(list_files(Choice(location, include=["src/"]))) == 110
    reading = Reading(include=("src/m00[01].py", "*.md"))
    assert list(open_documents(location, reading).texts()) == ["Hi.", "pass  # 0\n", "pass  # 1\n"]
    with pytest.raises(InputError, match=r"'\*\.json', which matches no file"):
        list_files(Choice(location, include=["*.py", "*.json"]))
    for where in location, f"{location}/notes.txt":
        with pytest.raises(InputError, match=r"no file matches `include` \(\*\.rs\)"):
            list_files(Choice(where, include=["*.rs"]))
    assert base_names(place({"notes.txt": b"a" * 2000})) == ["notes.txt"]


def test_the_remedy_for_a_file_in_two_forms_loses_no_other_file(tmp_path):
    for name in "a.jsonl", "a.jsonl.gz", "b.jsonl.gz":
        write(tmp_path / name, jsonl([name]))
    with pytest.raises(InputError, match=r'such as \["\*\.jsonl\.gz"\]'):
        list_files(Choice(str(tmp_path)))
    write(tmp_path / "c.jsonl", jsonl(["c"]))
    with pytest.raises(InputError, match="Move one of them away"):
        list_files(Choice(str(tmp_path)))


def test_folders_that_datasets_saved(place, tmp_path):
    import datasets

    texts = {"train": ["one", "two"], "test": ["held"], "stale": ["old"]}
    saved = {name: datasets.Dataset.from_dict({"text": each}) for name, each in texts.items()}
    folder = tmp_path / "saved"
    datasets.DatasetDict(saved).save_to_disk(folder)
    del saved["stale"]
    datasets.DatasetDict(saved).save_to_disk(folder, num_shards={"train": 2, "test": 1})
    datasets.load_from_disk(str(folder / "train")).map(lambda row: {"text": "cached"})
    write(folder / "train/export.jsonl", jsonl(["one", "two"]))
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    location = place(files)
    for tail in "", "/train":
        assert list(open_documents(location + tail).texts()) == ["one", "two"]
    assert [file.split for file in list_splits(Choice(location))] == ["test", "train", "train"]
    assert list(open_documents(f"{location}/test").texts()) == ["held"]
    assert list(open_documents(location, split="test").texts()) == ["held"]
    assert list(open_documents(f"{location}/train/*2.arrow").texts()) == ["one", "two"]

    (folder / "train/data-00000-of-00002.arrow").unlink()
    with pytest.raises(InputError, match=r"incomplete: it lacks train/data-00000-of-00002"):
        list_files(Choice(str(folder)))
    assert base_names(f"{folder}/train", include=["*2.arrow"]) == ["data-00001-of-00002.arrow"]


def test_the_cache_of_datasets(tmp_path):
    from datasets.packaged_modules.json.json import Json

    texts = {"train": ["one", "two"], "validation": ["held"], "unlabelled": ["other"]}
    files = {name: str(write(tmp_path / f"{name}.jsonl", jsonl(texts[name]))) for name in texts}
    cache = str(tmp_path / "cache")
    builder = Json(cache_dir=cache, data_files=files)
    builder.download_and_prepare()
    builder.as_dataset("train").map(lambda row: {"text": "cached"})
    assert splits(cache) == "json-train.arrow:train json-validation.arrow:validation"
    assert list(open_documents(cache, split="unlabelled").texts()) == ["other"]

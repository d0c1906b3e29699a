"""CaseOps datasets: built, rebuilt, published, downloaded and checked."""

import json
import shutil

import numpy as np
import pytest
from support import caseops, pinned_text
from support.exports import put
from support.hub import sha256
from support.rebuilding import only_keys_of, rebuild
from support.steps import complete

from tokenshard import load_tokenizer, open_dataset, read_shard
from tokenshard.cli.inspect import inspect
from tokenshard.errors import InputError
from tokenshard.published.publishing import publish
from tokenshard.tokenizers import transforms
from tokenshard.verification.checks import verify

TEXTS = ["The NASA iPhone", *dict.fromkeys(map(str.strip, pinned_text.documents(40)))]
DOCS = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS)
SETTINGS = {"shard_size": 5000, "num_val_docs": 4, "parse_special": False}
FOLDER, MODEL = "datasets/fineweb10B_sp400_caseops", "tokenizers/fineweb_400_bpe_caseops.model"
SIDECAR = f"{FOLDER}/fineweb_val_bytes_000000.bin"


@pytest.fixture(autouse=True)
def documents(hub):
    put(hub, {"docs_selected.jsonl": DOCS})


def complaints(project):
    found = verify(project.data)
    lines = (f"{each.status}: {each.message}" for each in found)
    # Origins are neither published nor downloaded.
    return [x for x in lines if x.startswith(("warning", "damaged")) and "Origins" not in x]


def first_text(project, capsys, folder=FOLDER):
    capsys.readouterr()
    inspect(project.data / folder / "fineweb_val_000000.bin", as_json=True)
    return json.loads(capsys.readouterr().out)["sample"].removeprefix("<|endoftext|>")[:15]


@pytest.fixture
def foreign(project, build):
    """The files of an export as parameter-golf leaves it: no hashes, and no companion file."""
    build("sp400_caseops", max_train_shards=1, **SETTINGS)
    files, manifest = project.contents(), project.manifest()
    del files[f"{MODEL}.transform"], manifest["libraries"], manifest["format_version"]
    for entry in (*manifest["datasets"], *manifest["tokenizers"]):
        for name in entry.pop("files"):
            if name in files and not name.endswith((".bin", ".model", ".vocab")):
                del files[name]
    manifest["datasets"][0]["stats"]["tokens_train"] += 7  # It counts all of the cut document.
    del manifest["datasets"][0]["validation_bytes"], manifest["datasets"][0]["origins"]
    shutil.rmtree(project.data)
    return files | {"manifest.json": json.dumps(manifest).encode()}


def write(project, files):
    for name, content in files.items():
        (project.data / name).parent.mkdir(parents=True, exist_ok=True)
        (project.data / name).write_bytes(content)


def test_the_exporters_fixture_is_reproduced(hub, project, fixtures):
    expected = fixtures / "expected" / "caseops"
    put(hub, {path.name: path for path in (fixtures / "corpus").iterdir()})
    specs = json.loads((expected / "tokenizer_specs.json").read_text())
    reuse = [f"8192={fixtures}/tokenizers/fineweb_8192_caseops.model"]
    rebuild(specs, reuse=reuse, shard_size=200_000)
    contents = project.contents()
    sums = [f"{sha256(contents[name])}  {name}" for name in contents if name.endswith(".bin")]
    assert sums == (expected / "SHA256SUMS").read_text().splitlines()
    vocab = "fineweb_1024_bpe_caseops.vocab"
    assert contents[f"tokenizers/{vocab}"] == (expected / vocab).read_bytes()
    manifest = json.loads((expected / "manifest.json").read_text())
    # Ours names the copy of the reused model, where theirs names the file that was given.
    for spec in (manifest["tokenizer_specs"][1], manifest["tokenizers"][1]["source_spec"]):
        spec["reuse_model_path"] = manifest["tokenizers"][1]["model_path"]
    assert only_keys_of(manifest, project.manifest()) == manifest
    assert not complaints(project)


def test_the_name_alone_gives_a_caseops_dataset(project, capsys):
    project.run(f"data/{FOLDER}", **SETTINGS)
    tokenizer = load_tokenizer(project.data / MODEL)
    assert tokenizer.plain.encode("".join(tokenizer.transform.markers)).tolist() == [4, 5, 6, 7]
    assert first_text(project, capsys) == TEXTS[0]
    [dataset], size = project.manifest()["datasets"], len("".join(TEXTS[:4]).encode())
    assert dataset["val_bytes_glob"] == f"{FOLDER}/fineweb_val_bytes_*.bin"
    assert read_shard(project.data / SIDECAR).sum() == size
    assert dataset["validation_bytes"] == {"text": size, "pieces": size}
    assert not complaints(project)
    assert not complete(FOLDER, **SETTINGS)
    shutil.copytree(project.data / FOLDER, project.folder / "copy")
    for folder in (project.data / FOLDER, project.folder / "copy"):
        assert len(open_dataset(folder, split="val")) == dataset["stats"]["tokens_val"]


def test_a_model_under_that_name_is_refused_until_the_transform_is_set(project, build):
    path = caseops.saved_model(project.folder)
    transforms.companion(path).unlink()
    with pytest.raises(InputError, match=rf"^{path}: this model has the markers of caseops"):
        build("sp400_caseops", tokenizers={"sp400_caseops": {"model": str(path)}}, **SETTINGS)
    entry = {"model": str(path), "text_transform": "identity"}
    build("sp400_caseops", tokenizers={"sp400_caseops": entry}, **SETTINGS)
    assert any("has the markers" in message for message in complaints(project))
    plain = project.contents()
    assert SIDECAR not in plain

    marked = entry | {"text_transform": "caseops"}
    build("sp400_caseops", tokenizers={"sp400_caseops": marked}, **SETTINGS)
    assert SIDECAR in project.contents()
    assert not complaints(project)
    build("sp400_caseops", tokenizers={"sp400_caseops": entry}, **SETTINGS)
    assert project.contents() == plain


@pytest.mark.parametrize("entry", [{"model": "byte260"}, {"kind": "bpe", "vocab_size": 300}])
def test_other_kinds_have_true_counts_and_no_sidecar(project, build, capsys, entry):
    tokenizers = {"mine": entry | {"text_transform": "caseops"}}
    build("mine", tokenizers=tokenizers, val_bytes=True, **SETTINGS)
    assert not list(project.data.glob("datasets/*/*_val_bytes_*"))
    assert sum(project.tokens("datasets/*/fineweb_bytes_*")) == len("".join(TEXTS[:4]).encode())
    assert first_text(project, capsys, "datasets/fineweb10B_mine") == TEXTS[0]
    assert not any(message.startswith("damaged") for message in complaints(project))


def test_a_cap_beyond_the_documents_is_no_error(project):
    rebuild([{"kind": "byte", "_note": "kept"}], max_train_shards=99, **SETTINGS)
    assert project.manifest()["datasets"][0]["stats"]["docs_total"] == len(TEXTS)


def test_what_is_published_comes_back_with_its_sidecars(hub, project, build, download, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    build("sp400_caseops", **SETTINGS)
    built = project.contents()
    publish(project.data, "me/mine", "datasets", public=False, with_docs=False)
    shutil.rmtree(project.data)
    download("sp400_caseops", repo_id="me/mine")
    for name in (SIDECAR, MODEL, f"{MODEL}.transform"):
        assert project.contents()[name] == built[name]
    assert not complaints(project)


def test_anothers_export_is_downloaded_with_sidecars_and_transform(
    hub, project, foreign, download, build, capsys
):
    put(hub, foreign, repo="their/export")
    download("sp400_caseops", repo_id="their/export")
    assert project.contents()[SIDECAR] == foreign[SIDECAR]
    assert load_tokenizer(project.data / MODEL).transform.name == "caseops"
    assert not complaints(project)
    assert not complete(FOLDER, shards_from="published", repo_id="their/export")
    (project.data / f"{MODEL}.transform").unlink()
    download("sp400_caseops", repo_id="their/export")
    assert (project.data / f"{MODEL}.transform").exists()

    shutil.rmtree(project.data)
    tokenizers = {"sp400_caseops": {"model": "published"}}
    build("sp400_caseops", repo_id="their/export", tokenizers=tokenizers, **SETTINGS)
    for name in (SIDECAR, f"{FOLDER}/fineweb_train_000000.bin"):
        assert project.contents()[name] == foreign[name]


def test_anothers_folder_is_verified_inspected_and_published(
    hub, project, foreign, capsys, monkeypatch
):
    write(project, foreign)
    assert not complaints(project)
    assert first_text(project, capsys) == TEXTS[0]
    inspect(project.data / SIDECAR, as_json=True)
    assert json.loads(capsys.readouterr().out)["text_bytes"] == len("".join(TEXTS[:4]).encode())
    monkeypatch.setenv("HF_TOKEN", hub.token)
    publish(project.data, "me/mine", "datasets", public=False, with_docs=False)
    assert list(hub.repo("me/mine").commits.values())[-1][f"datasets/{SIDECAR}"] == foreign[SIDECAR]

    counts = np.frombuffer(foreign[SIDECAR], "<u2").copy()
    counts[515] += 1
    for content, cause in [
        (counts.tobytes(), "not those of the documents"),
        (foreign[f"{FOLDER}/fineweb_val_000000.bin"], "gives bytes to a delimiter"),
        (foreign[f"{FOLDER}/fineweb_train_000000.bin"], "5,000 counts for"),
        (foreign[SIDECAR][:-2], "fineweb_val_bytes_000000.bin"),
    ]:
        write(project, {SIDECAR: content})
        assert any(each.startswith("damaged") and cause in each for each in complaints(project))
    (project.data / SIDECAR).unlink()
    assert "damaged: Missing: fineweb_val_bytes_000000.bin" in complaints(project)[0]
    with pytest.raises(InputError, match="missing"):
        publish(project.data, "me/mine", "datasets", public=False, with_docs=False)


def test_an_export_with_another_transform_is_fetched_but_never_decoded(
    hub, project, foreign, download, capsys
):
    manifest = foreign["manifest.json"].replace(b"lossless_caps_caseops_v1", b"lossless_caps_v7")
    put(hub, foreign | {"manifest.json": manifest}, repo="their/export")
    download("sp400_caseops", repo_id="their/export")
    assert "'lossless_caps_v7', which is not implemented" in capsys.readouterr().err
    with pytest.raises(InputError, match="lossless_caps_v7"):
        load_tokenizer(project.data / MODEL)
    [complaint] = complaints(project)
    assert complaint.startswith("warning: The text transform 'lossless_caps_v7'")

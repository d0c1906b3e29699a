import json
import shutil
from pathlib import Path

import pytest
from support.documents import jsonl, write
from support.exports import FOLDER, REPO, export, put, tokenshard
from support.hub import sha256
from support.steps import complete
from support.training import prose

from tokenshard.config.settings import Settings
from tokenshard.engine.locks import claim_data_folder
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError
from tokenshard.published import publishing
from tokenshard.published.card import MARK, _text
from tokenshard.published.privacy import without_private
from tokenshard.published.publishing import publish
from tokenshard.steps.training import tokenizer_step
from tokenshard.verification.checks import verify

DOCS = "".join(json.dumps({"text": text}) + "\n" for text in prose(0))
SETTINGS = {"shard_size": 8000, "num_val_docs": 5}


@pytest.fixture(autouse=True)
def documents(hub, monkeypatch):
    put(hub, {"docs_selected.jsonl": DOCS})
    monkeypatch.setenv("HF_TOKEN", hub.token)


def upload(project):
    return publish(project.data, "me/mine", "datasets", public=False, with_docs=False)


def assert_every_commit_is_whole(hub):
    for files in hub.repo("me/mine").commits.values():
        listed = json.loads(files.get("datasets/manifest.json", '{"datasets": []}'))
        for entry in [*listed["datasets"], *listed.get("tokenizers", ())]:
            assert {n: sha256(files[f"datasets/{n}"]) for n in entry["files"]} == entry["files"]


def test_what_is_published_comes_back_and_its_tokenizer_gives_the_same_ids(
    hub, project, build, download
):
    build("sp400", **SETTINGS)
    built = project.contents()
    built = {name: built[name] for name in built if not name.startswith("tokenizers/sp400/")}
    outcome = tokenshard(project.folder, "publish", "--repo-id", "me/mine", "--with-docs")
    assert outcome.code == 0
    assert len(outcome.output.splitlines()) < 5
    repo = hub.repo("me/mine")
    assert repo.private
    assert {name: repo.files()[f"datasets/{name}"] for name in built} == built
    assert b"tokenshard download --variant sp400" in repo.files()["README.md"]

    del built["manifest.json"]
    shutil.rmtree(project.data)
    download("sp400", repo_id="me/mine")
    assert built.items() - project.contents().items() == {("docs_selected.jsonl", DOCS.encode())}
    shutil.rmtree(project.data)
    build("sp400", repo_id="me/mine", tokenizers={"sp400": {"model": "published"}}, **SETTINGS)
    assert built.items() < project.contents().items()
    assert project.manifest()["tokenizers"][0]["published"]["commit"] == repo.refs["main"]
    with pytest.raises(InputError, match=r"which has: sp400.\nTo train it here"):
        build("sp500", repo_id="me/mine", tokenizers={"sp500": {"model": "published"}})


def test_published_shards_take_the_place_of_built_ones(hub, project, build, download):
    build("byte260", **SETTINGS, train_shards=2)
    upload(project)
    published = project.contents()
    build("byte260", shard_size=3000)
    download("byte260", repo_id="me/mine")
    assert published.keys() == project.files().keys()
    assert {n for n, c in project.contents().items() if c != published[n]} == {"manifest.json"}
    with pytest.raises(InputError, match="was downloaded"):
        build("byte260", shard_size=3000)


def test_a_downloaded_tokenizer_serves_builds_too(hub, project, build, download):
    """As for a blend beside published shards. Neither use may make the other stale."""
    build("sp400", **SETTINGS)
    upload(project)
    shutil.rmtree(project.data)
    settings = Settings(repo_id="me/mine", shards_from="published")
    complete(lambda run: tokenizer_step(run, "sp400").tasks, **settings.model_dump())
    download("sp400", repo_id="me/mine")
    assert tokenizer_step(Build(settings), "sp400").done


def test_no_commit_advertises_a_missing_shard(hub, project, build, monkeypatch):
    monkeypatch.setattr(publishing, "_FILES_IN_COMMIT", 2)
    build("byte260", **SETTINGS)
    last = max(project.data.glob("datasets/*/*_train_*"))
    hub.fail(
        project.manifest()["datasets"][0]["files"][str(last.relative_to(project.data))],
        method="PUT",
        status=400,
    )
    with pytest.raises(InputError, match="upload failed"):
        upload(project)
    assert "datasets/manifest.json" not in hub.repo("me/mine").files()
    upload(project)
    build("byte260", shard_size=7000, train_shards=2)
    upload(project)
    assert_every_commit_is_whole(hub)
    assert [
        Path(name).name for name in sorted(hub.repo("me/mine").files()) if "_train_" in name
    ] == [
        f"fineweb_train_00000{number}{suffix}"
        for suffix in (".bin", ".origins.parquet")
        for number in (0, 1)
    ]
    commits = len(hub.repo("me/mine").commits)
    upload(project)
    assert len(hub.repo("me/mine").commits) == commits


def test_publishing_part_of_a_download_does_not_remove_the_rest(hub, project, build, download):
    build("byte260", **SETTINGS, train_shards=2)
    upload(project)
    before = hub.repo("me/mine").files()
    shutil.rmtree(project.data)
    download("byte260", repo_id="me/mine", train_shards=1)
    with pytest.raises(InputError, match="--train-shards 2"):
        upload(project)
    assert hub.repo("me/mine").files() == before


def test_shards_are_never_published_beside_other_documents(hub, project, build):
    def publish_with_docs():
        publish(project.data, "me/mine", "datasets", public=False, with_docs=True)

    put(hub, {"docs_selected.source_manifest.json": json.dumps({"docs_val": 5})})
    build("byte260", **SETTINGS)
    publish_with_docs()
    upload(project)
    before = hub.repo("me/mine").files()
    assert "datasets/docs_selected.source_manifest.json" in before

    (project.data / "docs_selected.source_manifest.json").unlink()
    (docs := project.data / "docs_selected.jsonl").write_text(DOCS * 2)
    build("byte260", **SETTINGS, docs=str(docs))
    with pytest.raises(InputError, match="not the documents of this data folder's shards"):
        upload(project)
    assert hub.repo("me/mine").files() == before
    publish_with_docs()
    assert "datasets/docs_selected.source_manifest.json" not in hub.repo("me/mine").files()
    assert hub.repo("me/mine").files()["datasets/docs_selected.jsonl"] == docs.read_bytes()


def test_datasets_that_the_original_never_fetched_are_left_out(hub, project):
    files = export()
    listed = json.loads(files["manifest.json"])
    listed["datasets"].append(listed["datasets"][0] | {"name": "fineweb10B_absent"})
    for name, content in (files | {"manifest.json": json.dumps(listed).encode()}).items():
        write(project.data / name, content)
    upload(project)
    uploaded = json.loads(hub.repo("me/mine").files()["datasets/manifest.json"])
    assert [dataset["path"] for dataset in uploaded["datasets"]] == [FOLDER]


def test_a_download_whose_tokenizer_is_json_has_a_report(hub, project, build, download):
    build("byte260", **SETTINGS)
    upload(project)
    shutil.rmtree(project.data)
    download("byte260", repo_id="me/mine")
    complete("report.html")
    assert "pure_byte_260" in (project.data / "report.html").read_text()


def test_a_damaged_folder_is_not_uploaded(hub, project, build):
    build("byte260", **SETTINGS)
    shard = min(project.data.glob("datasets/*/*.bin"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"\1")
    with pytest.raises(InputError, match="SHA-256 is not the one in the manifest"):
        upload(project)
    shard.unlink()
    with pytest.raises(InputError, match="it is missing"):
        upload(project)
    assert list(hub.repos) == [("dataset", REPO)]


def test_a_build_and_an_upload_exclude_each_other(hub, project, build, monkeypatch):
    build("byte260", **SETTINGS)
    running = Build(Settings(data_dir=project.data))
    with claim_data_folder(running.root), pytest.raises(InputError, match="another run"):
        upload(project)
    assert list(hub.repos) == [("dataset", REPO)]

    monkeypatch.setattr(
        publishing, "write_card", lambda *_: claim_data_folder(running.root).__enter__()
    )
    with pytest.raises(InputError, match="another run"):
        upload(project)


def test_public_on_request_and_a_card_of_ones_own_is_kept(hub, project, build):
    build("byte260", **SETTINGS)
    publish(project.data, "me/mine", "", public=True, with_docs=False)
    repo = hub.repo("me/mine")
    assert not repo.private
    assert "manifest.json" in repo.files()
    edited = repo.files()["README.md"].replace(MARK.encode(), b"Mine.")
    hub.commit("me/mine", {"README.md": edited})
    commits = len(repo.commits)
    build("byte260", shard_size=7000, num_val_docs=5)
    with pytest.raises(InputError, match="is a public repository, so nothing was uploaded"):
        upload(project)
    assert len(repo.commits) == commits
    publish(project.data, "me/mine", "", public=True, with_docs=False)
    assert repo.files()["README.md"] == edited


def test_names_stay_text_in_the_card():
    assert _text("sp_bpe <b>|\n[a]") == "sp_bpe &#60;b&#62;&#124; &#91;a&#93;"


def test_paths_are_removed_wherever_they_occur_and_text_is_kept(tmp_path):
    text = {"text_separator": "/*/", "url": "hf://org/tmp/a", "where": "url LIKE '/wiki/a/%'"}
    private = {"a": [{"_b": 1, "/c/d e/f": "~/g/h"}], "i": f"see {tmp_path}/j.json, first"}
    assert without_private(text | private) == text | {"a": [{"f": "h"}], "i": "see j.json, first"}


def own_build(target, texts):
    write(Path("mine.jsonl"), jsonl(texts))
    complete(target, docs="mine.jsonl", corpus=Path(target).name.partition("_")[0], **SETTINGS)


def test_a_second_folder_leaves_the_first_ones_datasets_listed(hub, project, build, download):
    build("sp400", **SETTINGS)
    upload(project)
    first = project.manifest()
    shutil.rmtree(project.data)
    own_build("datasets/fineweb10B_byte260", prose(1))
    upload(project)
    assert_every_commit_is_whole(hub)
    before = hub.repo("me/mine").files()
    assert all(name.encode() in before["README.md"] for name in ("sp400", "byte260"))

    shutil.rmtree(project.data)
    own_build("datasets/other_sp400", prose(1))
    with pytest.raises(InputError, match=r"fineweb10B_sp400 .* another sp_bpe_400"):
        upload(project)
    assert hub.repo("me/mine").files() == before

    shutil.rmtree(project.data)
    download("sp400", repo_id="me/mine")
    assert project.manifest()["datasets"][0]["files"] == first["datasets"][0]["files"]
    assert project.manifest()["docs_meta"] == first["docs_meta"]


@pytest.mark.parametrize("target", ["datasets/fineweb10B_sp400", "datasets/mine_sp400"])
def test_a_download_leaves_what_was_built_from_ones_own_documents(project, build, download, target):
    build("sp400", **SETTINGS)
    upload(project)
    shutil.rmtree(project.data)
    own_build(target, prose(1))
    before = project.stamps()
    with pytest.raises(InputError, match="built here, so a download will not replace it"):
        download("sp400", repo_id="me/mine")
    assert project.stamps() == before


def test_a_download_and_ones_own_dataset_are_listed_side_by_side(project, build, download):
    build("sp400", **SETTINGS)
    upload(project)
    shutil.rmtree(project.data)
    own_build("datasets/mine_byte260", prose(1))
    download("sp400", repo_id="me/mine")
    own_build("datasets/mine_byte260", prose(2))
    assert [each["name"] for each in project.manifest()["datasets"]] == [
        "mine_byte260",
        "fineweb10B_sp400",
    ]
    assert "damaged" not in {each.status for each in verify(project.data, "mine.jsonl")}


def test_a_tokenizer_trained_on_the_published_documents_gives_way(project, build, download):
    build("sp400", **SETTINGS)
    upload(project)
    model = project.data / "tokenizers/fineweb_400_bpe.model"
    published = model.read_bytes()
    build("sp400", tokenizers={"sp400": {"train_docs": 100}}, **SETTINGS)
    assert model.read_bytes() != published
    download("sp400", repo_id="me/mine")
    assert model.read_bytes() == published

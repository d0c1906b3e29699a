"""What a build writes."""

import gzip
import hashlib
import json
import os

import numpy as np
import pytest
import sentencepiece
from support.bytelevel import write_tokenizer
from support.documents import jsonl, write, write_parquet
from support.workflow import Project
from tokenizers import Tokenizer

from tokenshard import read_shard
from tokenshard.formats import open_shard

DATASET = "datasets/fineweb10B_sp400"


def reference(project, texts):
    model = project.data / "tokenizers/fineweb_400_bpe.model"
    return sentencepiece.SentencePieceProcessor(model_file=str(model)).encode(texts)


def delimited(documents, delimiter=1):
    return [token for ids in documents for token in [delimiter, *ids]]


def shards(project):
    return {name: data for name, data in project.contents().items() if name.endswith(".bin")}


def test_shards_hold_the_librarys_ids(original, texts):
    documents = reference(original, texts)
    assert original.tokens(f"{DATASET}/*_val_*") == delimited(documents[:10])
    assert original.tokens(f"{DATASET}/*_train_*") == delimited(documents[10:])
    sizes = [len(read_shard(path)) for path in sorted(original.data.glob(f"{DATASET}/*_train_*"))]
    assert sizes[:-1] == [6000, 6000]
    assert not list(original.data.rglob("*.tokens"))


def test_the_manifest_has_counts_hashes_and_the_sample(original, texts):
    manifest = original.manifest()
    (dataset,), (tokenizer,) = manifest["datasets"], manifest["tokenizers"]
    contents = original.contents()
    text = contents.pop("manifest.json").decode()
    for name in ("tokenizer.json", "tokenizer.model", "tokenizer_config.json"):
        del contents[f"tokenizers/sp400/{name}"]  # These are for transformers, and may be edited.
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}
    assert dataset["files"] | dataset["origins"] | tokenizer["files"] == hashes
    assert manifest["docs_meta"]["docs_sha256"] == hashlib.sha256(jsonl(texts)).hexdigest()
    assert (dataset["stats"]["docs_val"], dataset["stats"]["docs_train"]) == (10, len(texts) - 10)
    assert tokenizer["training"]["sample"]["text_bytes"] == len("".join(texts[10:]).encode())
    assert str(original.folder) not in text


def test_cores_ranges_and_folder_change_no_byte(project, original):
    project.data = project.folder / "other d\u00e4ta"
    outcome = project.run(
        f"./other d\u00e4ta/{DATASET}/", cores=1, range_size="8K", data_dir=project.data
    )
    assert outcome.jobs.count("encode") > 3
    assert project.contents() == original.contents()


def test_validation_and_text_beyond_an_exports_sample_are_not_trained_on(project, texts):
    write(project.folder / "docs.source_manifest.json", b"{}")
    limit = len("".join(texts[10:150]).encode())
    project.config["tokenizers"] = {"sp400": {"train_bytes": limit}}
    project.run("data/tokenizers/fineweb_400_bpe.model")
    before = project.contents()
    assert [name.removeprefix("tokenizers/") for name in before] == [
        *("fineweb_400_bpe.model", "fineweb_400_bpe.vocab"),
        *("sp400/tokenizer.json", "sp400/tokenizer.model", "sp400/tokenizer_config.json"),
    ]
    other = ["zzzz qqqq " * 200]
    write(project.folder / "docs.jsonl", jsonl(other * 10 + texts[10:150] + other * 10))
    assert project.run("data/tokenizers/fineweb_400_bpe.vocab").jobs == ["checksum", "draw_sample"]
    assert project.contents() == before


def test_a_cap_cuts_inside_a_document_and_little_beyond_it_is_encoded(project, texts):
    outcome = project.run(
        variants=["byte260"], max_train_tokens=5000, range_size="4K", shuffle="none"
    )
    stream = delimited([byte + 4 for byte in text.encode()] for text in texts[10:])
    assert project.tokens("datasets/*/*_train_*") == stream[:5000]
    assert project.manifest()["datasets"][0]["stats"]["docs_train"] == stream[:5000].count(1)
    assert outcome.jobs.count("encode") <= 4 < len(stream) // 4096


def test_one_shard_is_a_target(built, original):
    for path in built.data.glob(f"{DATASET}/*.bin"):
        path.unlink()
    name = f"{DATASET}/fineweb_train_000001.bin"
    built.run(built.data / name)
    assert shards(built) == {name: original.contents()[name]}


def test_a_folder_of_mixed_files_is_one_corpus(built, original, texts):
    write(built.folder / "in/a.jsonl", jsonl(texts[:4]))
    write(built.folder / "in/b.jsonl.gz", gzip.compress(jsonl(texts[4:90])))
    write_parquet(built.folder / "in/c.parquet", texts[90:])
    built.run(docs="in", include="*")
    assert shards(built) == shards(original)


def test_skipped_lines_are_listed_and_counted(built, original, texts):
    write(built.folder / "bad.jsonl", jsonl(texts[:3]) + b"{oops\n" + jsonl(texts[3:]))
    assert "bad.jsonl:4: skipped" in built.run(docs="bad.jsonl", on_bad_doc="skip").output
    assert built.manifest()["docs_meta"]["docs_skipped"] == 1
    assert shards(built) == shards(original)


def test_megatron_files_hold_whole_documents(built, texts):
    built.run(format="megatron")
    found = [open_shard(path) for path in sorted(built.data.glob(f"{DATASET}/*_train_*.idx"))]
    documents = [[*ids, 2] for ids in reference(built, texts[10:])]
    assert [n for shard in found for n in np.diff(shard.bounds())] == [
        len(ids) for ids in documents
    ]
    assert [n for shard in found for n in shard.ids()] == [n for ids in documents for n in ids]
    blend = json.loads((built.data / DATASET / "blend.json").read_text())["train"]
    total = sum(len(shard.ids()) for shard in found)
    assert list(map(float, blend[::2])) == [len(shard.ids()) / total for shard in found]
    assert all(os.path.exists(f"{prefix}.idx") for prefix in blend[1::2])  # noqa: PTH110


def test_token_shards_are_documents_again(project, original, texts):
    model = write_tokenizer(project.folder / "tokenizer.json")
    project.run(variants=["mine"], tokenizers={"mine": {"model": model}})
    library = Tokenizer.from_file(str(model))
    documents = [library.encode(text).ids for text in texts[10:]]
    end = library.token_to_id("<|endoftext|>")
    assert project.tokens("datasets/*/*_train_*") == delimited(documents, end)

    again = Project(project.folder / "again", **project.config)
    docs = project.data / "datasets/fineweb10B_mine"
    environment = os.environ | {"MATCHED_FINEWEB_GPT2_DECODE_BATCH_SIZE": "7"}
    outcome = again.run(docs=docs, docs_tokenizer=model, env=environment)
    assert "loses text" not in outcome.output
    assert shards(again) == shards(original)


def test_trained_variants_share_their_word_counts(project, texts):
    assert "count_words" in project.run("data/tokenizers/superbpe500/tokenizer.json").jobs
    outcome = project.run(variants=["superbpe600"], tokenizers={"superbpe600": {"transition": 200}})
    assert "count_words" not in outcome.jobs
    library = Tokenizer.from_file(str(project.data / "tokenizers/superbpe600/tokenizer.json"))
    documents = [library.encode(text).ids for text in texts[10:]]
    assert project.tokens("datasets/*/*_train_*") == delimited(documents, 599)


@pytest.mark.parametrize("docs", [None, "hf://org/corpus/datasets/docs_selected.jsonl"])
def test_documents_come_from_the_hub_at_one_commit(project, hub, texts, docs):
    sidecar = {"docs_val": 20, "docs_sha256": hashlib.sha256(jsonl(texts)).hexdigest()}
    files = {"jsonl": jsonl(texts), "source_manifest.json": json.dumps(sidecar)}
    commit = hub.commit("org/corpus", {f"datasets/docs_selected.{k}": v for k, v in files.items()})
    project.config |= {
        "docs": docs,
        "repo_id": "org/corpus",
        "variants": ["byte260"],
        "shard_size": 10**6,
    }
    assert "validation text will be trained on" in project.run().output
    assert project.manifest()["docs_meta"]["commit"] == commit
    assert project.manifest()["docs_meta"]["source_sidecar"] == sidecar
    hub.close()
    for path in project.data.rglob("docs_selected.jsonl"):
        path.touch()
    assert project.run().jobs == ([] if docs else ["checksum"])


def test_parameter_golfs_shards_are_reproduced(tmp_path, fixtures):
    model = fixtures / "tokenizers/fineweb_8192_bpe.model"
    project = Project(tmp_path, docs=fixtures / "corpus/docs_selected.jsonl", shard_size=200_000)
    project.run(
        variants=["byte260", "sp1024", "sp8192"],
        tokenizers={"sp1024": {"train_on_val": True}, "sp8192": {"model": model}},
    )
    lines = (fixtures / "expected/parameter_golf/SHA256SUMS").read_text().splitlines()
    found = {name: hashlib.sha256(data).hexdigest() for name, data in shards(project).items()}
    assert found == {name: sha256 for sha256, name in map(str.split, lines)}

"""What the workflow leaves under tokenizers/, and which of a folder's files it reads."""

import json
import shutil
from pathlib import Path

import pytest
from support.bytelevel import write_tokenizer
from support.model_files import assert_same_ids, auto_tokenizer, write_pair, write_tekken
from support.steps import complete
from support.training import prose, write_documents

from tokenshard import load_tokenizer
from tokenshard.errors import InputError
from tokenshard.tokenizers import Options, folders, load, locate
from tokenshard.verification.checks import verify


@pytest.fixture
def build(project, monkeypatch):
    monkeypatch.chdir(project.folder)

    def build(variant, target="datasets/fineweb10B_{}", entry=None, **config):
        tokenizers = {variant: entry} if entry else {}
        config = project.config | {"variants": [variant], "tokenizers": tokenizers} | config
        return complete(target.format(variant), **config)

    return build


@pytest.mark.parametrize(
    ("variant", "entry"),
    [
        ("sp400", None),
        ("superbpe400", {"special_tokens": ["<s>", "</s>", "<e>"], "end_token": "<e>"}),
        ("mine", {"kind": "sentencepiece", "vocab_size": 400}),
    ],
)
def test_transformers_loads_a_trained_tokenizer(variant, entry, build, project, texts):
    build(variant, entry=entry)
    [listed] = project.manifest()["tokenizers"]
    model = project.data / (listed.get("model_path") or listed["path"])
    folder = project.data / "tokenizers" / variant
    theirs = auto_tokenizer(folder)
    assert_same_ids(load_tokenizer(model), theirs, texts)
    assert (theirs.bos_token_id, theirs.eos_token_id) == (listed["bos_id"], listed["eos_id"])
    assert theirs.pad_token_id is not None
    assert (folder / "tiktoken_config.json").exists() == (variant == "superbpe400")
    assert locate(folder).read_bytes() == model.read_bytes()


@pytest.mark.parametrize(
    ("variant", "entry", "said"),
    [
        ("bpe400", {"pattern": "qwen2"}, "tiktoken, llama.cpp with the pre-tokenizer `qwen2`."),
        ("sp400", None, "from: tokenshard, transformers. llama.cpp may give others"),
        ("bpe400", {"text_transform": "caseops"}, "None of transformers"),
        ("boundless400", None, "None of transformers"),
    ],
)
def test_training_ends_by_naming_the_engines(variant, entry, said, build, project, capsys):
    build(variant, "tokenizers/{}", entry)
    last = capsys.readouterr().err.splitlines()[-1]
    assert f"tokenizers/{variant}: " in last
    assert said in last
    if entry and "text_transform" in entry:
        with pytest.raises(ValueError, match="load this with tokenshard"):
            auto_tokenizer(project.data / "tokenizers" / variant)


def test_the_folder_comes_back_alone_and_a_users_edits_stay(build, project, capsys):
    build("sp400")
    folder, before = project.data / "tokenizers/sp400", project.contents()
    shutil.rmtree(folder)
    assert build("sp400", "tokenizers/{}/tokenizer_config.json") == ["save_tokenizer"]
    assert project.contents() == before

    (folder / folders.CONFIG).write_text('{"chat_template": "mine"}')
    assert build("sp400") == []
    build("sp400", "tokenizers/{}", {"train_docs": 50})
    assert "tokenizer_config.json is not as tokenshard wrote it" in capsys.readouterr().err
    assert (folder / folders.CONFIG).read_text() == '{"chat_template": "mine"}'
    retrained = (project.data / "tokenizers/fineweb_400_bpe.model").read_bytes()
    assert (folder / "tokenizer.model").read_bytes() == retrained
    assert retrained != before["tokenizers/fineweb_400_bpe.model"]


def test_a_misspelt_end_token_stops_the_build_before_any_counting(build, project):
    with pytest.raises(InputError, match="not among the special tokens"):
        build("bpe400", entry={"end_token": "<|endoftxt|>"})
    assert not (project.data / ".build/counts").exists()


def test_a_ready_made_model_leaves_no_folder_of_the_one_trained_before(build, project):
    build("sp400", "tokenizers/{}")
    model = shutil.copy(project.data / "tokenizers/fineweb_400_bpe.model", "mine.model")
    build("sp400", "tokenizers/fineweb_400_bpe.model", {"model": model})
    assert not list(project.data.glob("tokenizers/sp400/*"))


def test_a_size_that_the_model_contradicts_stops_the_build(build, project):
    build("mine", entry=(entry := {"model": str(write_tokenizer(project.folder / "t.json"))}))
    before = project.contents()
    with pytest.raises(InputError, match="has 857 tokens, not 900"):
        build("mine", entry=entry | {"vocab_size": 900})
    assert project.contents() == before


@pytest.mark.parametrize("variant", ["sp400", "mine"])
def test_chosen_tokens_are_read_back(variant, build, project):
    build(
        variant,
        entry={"kind": "sentencepiece", "vocab_size": 400, "delimiter": "<pad>", "end_token": 3},
    )
    [listed] = project.manifest()["tokenizers"]
    for path in (listed["model_path"], f"tokenizers/{variant}"):
        tokenizer = load_tokenizer(project.data / path)
        assert (tokenizer.bos_id, tokenizer.eos_id) == (0, 3)
    assert project.tokens("datasets/*/*train*.bin")[0] == 0


def test_only_parameter_golfs_exports_take_its_lossy_recipe(build, project):
    text, docs = "a\n  b ▁\n", write_documents(Path("own.jsonl"), [*prose(1), "a ▁ b"] * 2)
    for data_dir in ("own", "export"):
        build("sp400", docs=str(docs), data_dir=data_dir, num_val_docs=2, val_bytes=True)
        tokenizer = load_tokenizer(f"{data_dir}/tokenizers/sp400")
        assert tokenizer.decode(tokenizer.encode(text)) == (text if data_dir == "own" else "a b")
        assert [
            each for each in verify(Path(data_dir), str(docs)) if each.status == "damaged"
        ] == []
        Path("own.source_manifest.json").write_text('{"num_docs": 402, "docs_val": 2}')


@pytest.mark.parametrize("form", ["pair", "tekken", "ranks"])
def test_each_shipped_form_builds(form, build, project, texts):
    (folder := Path("model")).mkdir()
    entry = {"model": "model"}
    if form == "ranks":
        build("bpe400", "tokenizers/{}")
        shutil.copy("data/tokenizers/bpe400/tokenizer.tiktoken", folder / "tiktoken.model")
        entry |= {"pattern": "cl100k", "normalizer": "nfc"}
    else:
        write_pair(folder) if form == "pair" else write_tekken(folder / "tekken.json")
    build("mine", entry=entry)
    tokenizer = load(folder, Options(**{k: v for k, v in entry.items() if k != "model"}))
    expected = [n for ids in tokenizer.encode_batch(texts[10:]) for n in [tokenizer.bos_id, *ids]]
    assert project.tokens("datasets/*/*train*.bin") == expected
    if form == "pair":  # The other file of the pair counts too.
        merges = folder / "merges.txt"
        merges.write_bytes(b"\n".join(merges.read_bytes().split(b"\n")[:20]))
        assert "fetch_tokenizer" in build("mine", entry=entry)


def test_a_models_config_is_kept_and_declares_the_chosen_end_token(build, project, hub):
    model = write_tokenizer(project.folder / "tokenizer.json").read_bytes()
    config = json.dumps({"eos_token": "<|endoftext|>", "chat_template": "theirs"}).encode()
    hub.commit("org/model", {"tokenizer.json": model, folders.CONFIG: config}, "model")
    build("mine", "tokenizers/{}", {"model": "hf://org/model", "end_token": "!"})
    kept = json.loads((project.data / "tokenizers/mine" / folders.CONFIG).read_text())
    assert kept == {"eos_token": "!", "chat_template": "theirs"}

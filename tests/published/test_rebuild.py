import json

import pytest
from support.exports import put, tokenshard
from support.hub import sha256
from support.rebuilding import only_keys_of, prepared
from support.steps import complete
from support.training import prose

from tokenshard.errors import InputError
from tokenshard.published.rebuilding import TokenizerConfig

DOCS = "".join(json.dumps({"text": text}) + "\n" for text in prose(0))


def test_the_originals_export_is_reproduced(hub, project, fixtures):
    expected = fixtures / "expected" / "parameter_golf"
    put(hub, {path.name: path for path in (fixtures / "corpus").iterdir()})
    (project.folder / "config").mkdir()
    (project.folder / "config" / "config.yaml").write_text("prefix: not_for_rebuild")
    outcome = tokenshard(
        project.folder,
        *("rebuild", "--output-root", "data", "--chunk-tokens", 200_000),
        *("--tokenizer-config", expected / "tokenizer_specs.json"),
        *("--reuse-sp-model", f"8192={fixtures}/tokenizers/fineweb_8192_bpe.model"),
    )
    assert outcome.code == 0, outcome.output
    contents = project.contents()
    sums = [f"{sha256(contents[name])}  {name}" for name in contents if name.endswith(".bin")]
    assert sums == (expected / "SHA256SUMS").read_text().splitlines()
    for name in ("fineweb_1024_bpe.vocab", "fineweb_pure_byte_260.json"):
        assert contents[f"tokenizers/{name}"] == (expected / name).read_bytes()
    manifest = json.loads((expected / "manifest.json").read_text())
    assert only_keys_of(manifest, project.manifest()) == manifest
    assert project.manifest()["tokenizer_specs"] == manifest["tokenizer_specs"]
    assert len(json.loads(contents["tokenizer_config.export.json"])["tokenizers"]) == 3


def test_every_key_of_an_entry(hub, project):
    put(hub, {"docs_selected.jsonl": DOCS})
    specs = [
        {"builder": "x:build_pure_byte_tokenizer", "dataset_suffix": "a", "filename": "raw.txt"},
        {
            "name": "mine",
            "kind": "sentencepiece_bpe",
            "dataset_suffix": "sp1024",
            "vocab_size": "400",
            "model_prefix": "sub/mine",
            "tokenizer_train_docs": 100,
            "trainer_overrides": {"user_defined_symbols": ["<mine>"], "vocab_size": 390},
        },
    ]
    config = prepared(specs, num_val_docs=3, max_train_tokens="1K")
    for name in config["variants"]:
        complete(f"datasets/fineweb10B_{name}", **config)
    manifest = project.manifest()
    raw, mine = manifest["tokenizers"]
    assert manifest["tokenizer_specs"] == specs
    assert (raw["name"], raw["path"]) == ("pure_byte_260", "tokenizers/raw.txt")
    assert (mine["name"], mine["vocab_size"]) == ("mine", 390)
    assert b"<mine>\t" in project.contents()["tokenizers/sub/mine.vocab"]
    leading = [json.loads(line)["text"] for line in DOCS.splitlines()[:100]]
    assert mine["training"]["sample"]["text_bytes"] == len("".join(leading).encode())
    stats = manifest["datasets"][1]["stats"]
    assert (stats["docs_val"], stats["tokens_train"]) == (3, 1000)


@pytest.mark.parametrize("key", [None, "tokenizers", "tokenizer_specs"])
def test_forms_and_defaults(hub, project, key):
    put(hub, {"docs_selected.jsonl": DOCS})
    specs = [
        {"dataset_suffix": "byte260"},
        {"kind": "pure_byte", "dataset_suffix": "other"},
        {"builder": "build_sentencepiece_tokenizer", "vocab_size": 500, "tokenizer_train_docs": 5},
    ]
    config = prepared({key: specs} if key else specs, skip_byte=True, train_docs=9)
    assert (config["variants"], config["train_shards"]) == (["sp500"], "all")
    assert (config["num_val_docs"], config["tokenizers"]["sp500"]["train_docs"]) == (50_000, 9)


def test_with_no_config_it_is_the_originals_own(project):
    assert list(TokenizerConfig(None).entries()) == ["sp1024"]
    project.data.mkdir()
    (project.data / "tokenizer_specs.json").write_text('[{"vocab_size": 4096}]')
    assert list(TokenizerConfig(None).entries()) == ["sp4096"]


@pytest.mark.parametrize(
    ("specs", "flags", "cause"),
    [
        ({}, {}, "no list of tokenizers"),
        ([{"name": "x"}], {}, "what kind of tokenizer 'x' is"),
        ([{"kind": "sentencepiece"}], {}, "vocab_size"),
        ([{"kind": "byte"}], {"skip_byte": True}, "leaves no tokenizer"),
        ([{"vocab_size": 400}] * 2, {}, "two datasets are called sp400"),
        ([{"vocab_size": 400, "name": n, "dataset_suffix": n} for n in "ab"], {}, "model_prefix"),
        ([{"vocab_size": 400, "model_prefix": "../../x"}], {}, "does not stay inside"),
        ([{"kind": "byte", "dataset_suffix": "../x"}], {}, "dataset_suffix"),
        ([{"vocab_size": 400, "text_transfrom": "x"}], {}, "'text_transfrom' is not implemented"),
        ([{"vocab_size": 400, "text_transform": "lossless_caps_v7"}], {}, "'lossless_caps_v7'"),
        ([{"kind": "byte", "text_transform": "lossless_caps_v2"}], {}, "no text_transform"),
        ([{"vocab_size": 400}], {"reuse": ["a.model"]}, "VOCAB=MODEL"),
        ([{"vocab_size": 400}], {"reuse": ["400=absent.model"]}, "no such tokenizer"),
        ([{"vocab_size": 400}], {"reuse": ["500=a.model"]}, "--reuse-sp-model 500"),
    ],
)
def test_mistakes_are_found_before_any_download(hub, project, specs, flags, cause):
    with pytest.raises(InputError, match=cause):
        prepared(specs, **flags)
    assert not hub.requests
    assert not project.data.exists()


def test_a_later_run_spares_the_model_and_config_of_an_earlier_one(hub, project):
    put(hub, {"docs_selected.jsonl": DOCS})
    config = prepared([{"vocab_size": 400}], num_val_docs=3)
    complete("datasets/fineweb10B_sp400", **config)
    before = project.contents()
    with pytest.raises(InputError, match="no option 'bogus'"):
        prepared([{"vocab_size": 400, "trainer_overrides": {"bogus": 1}}], num_val_docs=3)
    assert project.contents() == before

    spec = {"name": "v2", "dataset_suffix": "v2", "vocab_size": 400, "tokenizer_train_docs": 50}
    with pytest.raises(InputError, match=r"v2 would replace the model of .*_sp400"):
        complete("datasets/fineweb10B_v2", **prepared([spec], num_val_docs=3))
    assert dict(before.items() - project.contents().items()).keys() == {
        "tokenizer_config.export.json"
    }

    complete(
        "datasets/fineweb10B_sp400",
        **prepared([spec | {"dataset_suffix": "sp400"}], num_val_docs=3),
    )
    assert [each["name"] for each in project.manifest()["tokenizers"]] == ["v2"]

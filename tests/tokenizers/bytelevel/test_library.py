import os
import subprocess
import sys

import pytest
from support.bytelevel import awkward_texts, encode, hub_tokenizer, write_tokenizer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tokenshard.errors import InputError
from tokenshard.tokenizers import load_tokenizer

TEXTS = awkward_texts(200)
SPECIAL = ["[UNK]", "[START]", "[END]"]


def train(model, trainer, path):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        "[START] $A [END]", special_tokens=[("[START]", 1), ("[END]", 2)]
    )
    tokenizer.enable_truncation(5)
    tokenizer.enable_padding(length=50)
    tokenizer.save(str(path))
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram", "BPE"])
def test_other_models_go_to_the_library(kind, tmp_path):
    unknown = {"unk_token": "[UNK]"}
    model = models.Unigram() if kind == "Unigram" else getattr(models, kind)(**unknown)
    trainer = getattr(trainers, f"{kind}Trainer".replace("BPE", "Bpe"))(
        vocab_size=300, special_tokens=SPECIAL, **(unknown if kind == "Unigram" else {})
    )
    reference = train(model, trainer, tmp_path / "tokenizer.json")
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.kind == f"tokenizers_{kind.lower()}"
    assert ("Lowercase" if kind == "BPE" else kind) in tokenizer.library_reason
    assert (tokenizer.bos_id, tokenizer.eos_id) == (1, 2)
    assert tokenizer.vocab_size == len(tokenizer.token_bytes()) == reference.get_vocab_size()
    texts = [*TEXTS, "a [START] b"]
    ids = encode(tokenizer, texts)
    assert ids == [reference.encode(text, add_special_tokens=False).ids for text in texts]
    assert 1 not in ids[-1]


@pytest.mark.parametrize("kind", ["Unigram", "WordPiece", "WordLevel"])
def test_a_model_that_matches_its_special_tokens_leaves_them_as_text(kind, tmp_path):
    def saved(end):
        pieces = ["<unk>", end, "a", "<", "/", "s", ">", "##/", "##s", "##>"]
        if kind == "Unigram":
            model = models.Unigram([(piece, -1.0) for piece in pieces], 0)
        else:
            model = getattr(models, kind)({p: n for n, p in enumerate(pieces)}, unk_token="<unk>")
        tokenizer = Tokenizer(model)
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer.add_special_tokens(pieces[:2])
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        return tokenizer

    texts = ["a </s> a", "a", "b"]
    expected = [saved("<other>").encode(text).ids for text in texts]
    saved("</s>")
    assert encode(load_tokenizer(tmp_path), texts) == expected
    assert 1 not in expected[0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"behavior": "MergedWithNext"}, "MergedWithNext"), ({"pattern": {"Regex": r"\h+"}}, "regex")],
)
def test_unusual_splits_go_to_the_library(change, reason, tmp_path):
    def edit(document):
        document["pre_tokenizer"]["pretokenizers"][0] |= change

    tokenizer = load_tokenizer(write_tokenizer(tmp_path / "tokenizer.json", edit=edit))
    assert reason in tokenizer.library_reason
    spelled = tokenizer.token_bytes()
    for text, ids in zip(TEXTS, encode(tokenizer, TEXTS), strict=True):
        assert b"".join(spelled[index] for index in ids).decode() == tokenizer.decode(ids) == text


def test_dropout_is_ignored(tmp_path, capsys):
    plain = load_tokenizer(write_tokenizer(tmp_path / "plain.json"))
    path = write_tokenizer(tmp_path / "a.json", edit=lambda json: json["model"].update(dropout=0.5))
    tokenizer = load_tokenizer(path)
    assert "dropout is ignored" in capsys.readouterr().err
    assert encode(tokenizer, TEXTS) == tokenizer.reference_encode(TEXTS) == encode(plain, TEXTS)


def test_a_subword_prefix_that_the_merges_lack_is_refused(tmp_path):
    def edit(document):
        document["model"]["continuing_subword_prefix"] = "("

    with pytest.raises(InputError, match="lacks the continuing_subword_prefix"):
        load_tokenizer(write_tokenizer(tmp_path / "tokenizer.json", edit=edit))


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    path = write_tokenizer(
        tmp_path / "tokenizer.json", edit=lambda json: json.update(normalizer={"type": "NFKC"})
    )
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match=r"(?s)NFKC normalizer.*tokenshard\[tokenizers\]"):
        load_tokenizer(path)


@pytest.mark.parametrize("repo_id", ["google-t5/t5-small", "google-bert/bert-base-uncased"])
def test_both_versions_of_the_library_agree(repo_id):
    if not (folder := os.environ.get("TOKENIZERS_1_PATH")):
        pytest.skip("set TOKENIZERS_1_PATH to a folder in which tokenizers 1.0 is installed")
    script = """if True:
        import sys, tokenizers
        from tokenshard.tokenizers import load_tokenizer
        tokenizer = load_tokenizer(sys.argv[1])
        ids = tokenizer.encode("Hello, wide wörld! </s> [SEP] 123")
        print(tokenizers.__version__[0], tokenizer.vocab_size, ids, tokenizer.decode(ids))
    """
    command = [sys.executable, "-c", script, hub_tokenizer(repo_id)]
    old = subprocess.check_output(command)
    new = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})
    assert (old[:1], new) == (b"0", b"1" + old[1:])

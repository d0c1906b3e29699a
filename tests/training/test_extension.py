"""`extend`: what stays of the old tokenizer, judged by the tokenizers library."""

import json

import pytest
import tokenizers
from support.model_files import write_pair
from support.training import prose, train
from tokenizers import AddedToken, normalizers, pre_tokenizers, processors

from tokenshard.errors import InputError
from tokenshard.tokenizers import load_tokenizer
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns

OLD = prose(1, docs=60)
GREEK = str.maketrans("abdeiklmnost", "αβδεικλμνοστ")
NEW = [f"{text.translate(GREEK)}<think>e\u0301 qqq" for text in prose(2, docs=60)]
TEMPLATE = "{% for m in messages %}<|start|>{{ m.content }}{% endfor %}"


def model(folder, prefix_space=False, ignore_merges=False):
    """As models ship: added tokens beyond the vocabulary, a normalizer, and a chat template."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    split = pre_tokenizers.Split(tokenizers.Regex(patterns.LLAMA3), "isolated")
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space, use_regex=prefix_space)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [byte_level] if prefix_space else [split, byte_level]
    )
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(OLD, trainer)
    document = json.loads(tokenizer.to_str())
    document["model"]["vocab"]["qq"] = 400  # No merge makes it.
    document["model"]["ignore_merges"] = ignore_merges
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(document))
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|start|> $A", special_tokens=[("<|start|>", 401)]
    )
    (folder := folder / "model").mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<|end|>"}')
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def library(path):
    return tokenizers.Tokenizer.from_file(str(path))


@pytest.mark.parametrize("options", [{}, {"prefix_space": True}, {"ignore_merges": True}])
def test_bpe_leaves_a_drop_in_replacement(tmp_path, options):
    folder = model(tmp_path, **options)
    trained = train(tmp_path, NEW, kind="bpe", vocab_size=604, extend=str(folder))
    before, after = (
        json.loads(p.read_bytes()) for p in (folder / "tokenizer.json", trained.files[0])
    )
    assert before | {"model": None} == after | {"model": None}
    assert after["model"]["merges"][:144] == before["model"]["merges"]
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        assert trained.files[0].with_name(name).read_bytes() == (folder / name).read_bytes()

    old, new = library(folder / "tokenizer.json"), library(trained.files[0])
    assert old.get_vocab().items() <= new.get_vocab().items()
    assert sorted(new.get_vocab().values()) == list(range(604))
    after["model"]["ignore_merges"] = False
    by_merges = tokenizers.Tokenizer.from_str(json.dumps(after)).model
    for index in range(404, 604):
        assert [token.id for token in by_merges.tokenize(new.id_to_token(index))] == [index]
        assert "think" not in new.id_to_token(index)

    ours, unchanged = load_tokenizer(trained.files[0]), 0
    for text in [*NEW[:5], *" ".join(OLD[:9]).split(), "qqq<think>qq"]:
        ids = new.encode(text).ids
        assert ours.encode(text).tolist() == ids[1:]
        if max(ids) < 404:
            assert ids == old.encode(text).ids
            unchanged += 1
    assert unchanged > 100
    assert len(new.encode(NEW[0]).ids) < len(old.encode(NEW[0]).ids) / 2


def test_extending_goes_on_as_one_longer_training_would(tmp_path):
    short, long = (
        train(tmp_path, OLD, kind="bpe", vocab_size=size, special_tokens=[]).files
        for size in (350, 500)
    )
    extended = train(tmp_path, OLD, kind="bpe", vocab_size=500, extend=str(short[0])).files
    for ours, expected in zip(extended, long[:3], strict=True):
        assert ours.read_bytes() == expected.read_bytes()


def test_special_tokens_that_are_asked_for_come_last(tmp_path):
    settings = {"extend": str(model(tmp_path)), "special_tokens": ["<|end|>", "<|new|>"]}
    new = library(train(tmp_path, NEW, kind="bpe", vocab_size=420, **settings).files[0])
    assert new.encode("<|end|><|new|>").ids == [401, 402, 419]


def test_superbpe_says_what_it_drops(tmp_path, capsys):
    settings = {"kind": "superbpe", "vocab_size": 420, "extend": str(model(tmp_path))}
    train(tmp_path, NEW, **settings)
    said = capsys.readouterr().err
    for part in ("pre-tokenizer", "post-processor", "NFC", "added tokens", "chat template"):
        assert part in said
    kept = train(tmp_path, NEW, **settings, normalizer="nfc").files[0]
    assert "NFC" not in capsys.readouterr().err
    assert tokenizer_json.read(kept).nfc


@pytest.mark.parametrize("file", [0, 1], ids=["tokenizer.json", "merges.txt"])
def test_a_transition_inherits_only_so_many_merges(tmp_path, file):
    settings = {"kind": "superbpe", "vocab_size": 450}
    longer = train(tmp_path, OLD, **settings, transition=190).files[file]
    direct = train(tmp_path, OLD, **settings, transition=100).files[0]
    ours = train(tmp_path, OLD, **settings, transition=100, extend=str(longer)).files[0]
    assert ours.read_bytes() == direct.read_bytes()
    with pytest.raises(InputError, match="beyond its 193 merges"):
        train(tmp_path, OLD, kind="superbpe", vocab_size=500, transition=194, extend=str(longer))


@pytest.mark.parametrize("kind", ["bpe", "superbpe"])
def test_a_vocab_json_beside_the_merges_gives_the_ids(tmp_path, kind):
    settings = {"special_tokens": ["<s>", "<|endoftext|>"], "special_tokens_first": True}
    _, merges, vocab, _ = train(tmp_path, OLD, kind="bpe", vocab_size=400, **settings).files
    trained = train(tmp_path, NEW, kind=kind, vocab_size=450, extend=str(merges))
    before, after = (json.loads(path.read_bytes()) for path in (vocab, trained.files[2]))
    assert before.items() <= after.items()
    assert sorted(after.values()) == list(range(450))


def test_files_without_a_pattern_are_refused_with_a_remedy_that_works(tmp_path):
    pair = write_pair(tmp_path, config={"tokenizer_class": "CLIPTokenizer"})
    ranks = train(tmp_path, OLD, kind="bpe", vocab_size=300).files[-1]
    for kind, base in (("bpe", pair), ("bpe", ranks), ("superbpe", ranks)):
        with pytest.raises(InputError, match=r"no pattern.*\nSet `extend` to the model's token"):
            train(tmp_path, NEW, kind=kind, vocab_size=2000, extend=str(base))

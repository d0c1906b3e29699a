import base64
import json
import random
import threading

import pytest
import tiktoken
import tiktoken.load
from support.bytelevel import (
    EVERY_CHARACTER,
    assert_exact,
    awkward_texts,
    encode,
    hub_tokenizer,
    learned_merges,
    openai_ranks,
    write_tokenizer,
)
from support.workflow import Project
from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

from tokenshard import read_shard
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import Options, export, load, load_tokenizer
from tokenshard.tokenizers.bytelevel.model_files import _ranks, rank_file, ranked
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary

TEXTS = awkward_texts(600)


@pytest.fixture
def own_ranks(tmp_path):
    path = tmp_path / "own.tiktoken"
    rank_file.write(Vocabulary.from_merges(learned_merges(patterns.LLAMA3)), path)
    return path


@pytest.mark.parametrize("name", ["cl100k", "o200k"])
def test_built_in_names_equal_tiktoken_and_load_offline(
    name, tiktoken_cache, tmp_path, monkeypatch
):
    tiktoken_cache(name)
    settings = ENCODING_CONSTRUCTORS[f"{name}_base"]()
    reference = tiktoken.Encoding(**settings)
    [path] = export(name, tmp_path / "kept")
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    tokenizer = load_tokenizer(path)

    assert tokenizer.vocabulary.splits == (settings["pat_str"],)
    assert tokenizer.vocabulary.special_tokens == settings["special_tokens"]
    assert tokenizer.vocab_size == reference.n_vocab
    assert tokenizer.bos_id == tokenizer.eos_id == reference.eot_token
    assert tokenizer.library_reason is None
    texts = [*TEXTS, "".join(EVERY_CHARACTER), *(unit * 3000 for unit in "a \n^中0")]
    assert encode(tokenizer, texts) == list(map(reference.encode_ordinary, texts))


def test_a_known_rank_file_may_have_been_saved_again(tmp_path):
    ranks = openai_ranks("cl100k").replace(b"\n", b"\r\n").replace(b" 7\r\n", b" 7\r\n\r\n")
    (tmp_path / "ranks").write_bytes(b"\xef\xbb\xbf" + ranks.rstrip())
    assert load_tokenizer(tmp_path / "ranks").vocabulary.splits == (patterns.CL100K,)


def test_real_text(fixtures, tmp_path):
    (tmp_path / "any name").write_bytes(openai_ranks("o200k"))
    lines = (fixtures / "corpus" / "docs_selected.jsonl").read_bytes().splitlines()
    assert_exact(load_tokenizer(tmp_path / "any name"), [json.loads(x)["text"] for x in lines])


def test_gpt2_falls_back_to_the_hub(tmp_path, capsys):
    from_json = load_tokenizer(hub_tokenizer("openai-community/gpt2"))
    [path] = export("gpt2", tmp_path)
    assert "taking hf://openai-community/gpt2" in capsys.readouterr().err
    tokenizer = load_tokenizer(path)
    assert (tokenizer.vocab_size, tokenizer.bos_id) == (50257, 50256)
    assert tokenizer.encode("Hello, world!").tolist() == [15496, 11, 995, 0]
    assert_exact(tokenizer, TEXTS)
    assert encode(tokenizer, TEXTS) == from_json.reference_encode(TEXTS)


def test_another_vocabulary_on_the_hub_is_not_taken_for_gpt2(hub, tmp_path):
    files = {"tokenizer.json": write_tokenizer(tmp_path / "other.json").read_bytes()}
    hub.commit("openai-community/gpt2", files, repo_type="model")
    with pytest.raises(InputError, match="is not GPT-2's"):
        load_tokenizer("gpt2")


def test_no_host_can_be_reached(hub):
    with pytest.raises(InputError, match=r"(?s)could not fetch.*TIKTOKEN_CACHE_DIR"):
        load_tokenizer("o200k")
    with pytest.raises(InputError, match="the Hub failed too"):
        load_tokenizer("gpt2")


def test_a_host_that_never_answers(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(tiktoken.load, "read_file", lambda url: released.wait())
    monkeypatch.setattr(ranked, "_PATIENCE", 0.05)
    with pytest.raises(InputError, match="TimeoutError"):
        load_tokenizer("cl100k")
    released.set()


def test_an_unknown_rank_file_needs_a_pattern(own_ranks):
    with pytest.raises(InputError, match=r"(?s)holds no pattern.*set `pattern`"):
        load_tokenizer(own_ranks)


def test_only_a_rank_file_takes_a_pattern(tmp_path):
    with pytest.raises(InputError, match="has its own pattern"):
        ranked.export(write_tokenizer(tmp_path / "tokenizer.json"), tmp_path, "gpt2")


def test_the_workflow_passes_the_settings_on(own_ranks, tmp_path):
    docs = tmp_path / "docs.jsonl"
    docs.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS[:50]))
    entry = {"model": own_ranks, "pattern": "cl100k", "special_tokens": ["<a>", "<|bos|>"]}
    project = Project(tmp_path / "project", docs=docs, num_val_docs=0, variants=["mine"])
    project.run(tokenizers={"mine": entry})
    tokenizer = load_tokenizer(project.data / "tokenizers" / "mine" / "own.tiktoken.json")
    expected = [[857, *ids] for ids in tokenizer.reference_encode(TEXTS[:50])]
    [shard] = project.data.glob("datasets/*/*train*.bin")
    assert read_shard(shard).tolist() == [index for ids in expected for index in ids]


@pytest.mark.parametrize("pattern", [patterns.LLAMA3, "cl100k"])
def test_a_bundle_holds_the_settings(own_ranks, tmp_path, pattern):
    [path] = ranked.export(own_ranks, tmp_path / "kept", pattern, ["<a>", "<b>"])
    own_ranks.unlink()
    tokenizer = load_tokenizer(export(path, tmp_path / "again")[0], delimiter="<b>")
    assert tokenizer.bos_id == tokenizer.vocab_size - 1
    assert tokenizer.library_reason is None
    assert_exact(tokenizer, TEXTS)


def test_other_patterns_go_to_tiktoken_and_what_it_drops_is_counted(own_ranks, tmp_path):
    tokenizer = load_tokenizer(ranked.export(own_ranks, tmp_path, r"\p{L}+")[0])
    assert "no scanner" in tokenizer.library_reason
    encoded = tokenizer.encode_batch(Batch.from_texts(["the — the", "", "12"]))
    assert encoded.dropped_bytes == 7
    assert tokenizer.decode_batch(encoded).texts() == ["thethe", "", ""]
    with pytest.raises(InputError, match="tiktoken library failed"):
        ranked.export(own_ranks, tmp_path, "(")


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_ranks(seed):
    """Tokens outrank their parts, and no merges lead to some."""
    rng = random.Random(seed)

    def text(most):
        return "".join(rng.choices("ab é中", [5, 5, 1, 1, 1], k=rng.randint(1, most)))

    tokens = {bytes([byte]) for byte in range(256)}
    tokens |= {text(4).encode()[rng.randrange(2) :] for _ in range(80)} - {b""}
    vocabulary = rank_file.vocabulary_of(
        rng.sample(sorted(tokens), len(tokens)), patterns.O200K, {}
    )
    assert_exact(ranked.Ranked(vocabulary, None, ""), [text(n) for n in range(1, 200)])


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: [*lines, b"= 856"],  # As in Whisper's multilingual.tiktoken.
        lambda lines: [b"= 856", *lines],
        lambda lines: [b"", *(b" %s \r" % line for line in reversed(lines))],
        lambda lines: [*lines, b"IQ== 900", b"Zm9v! 901"],
        lambda lines: [line for line in lines if not line.startswith(b"AQ== ")],
    ],
)
def test_a_rank_file_loads_if_tiktoken_loads_it(own_ranks, edit):
    own_ranks.write_bytes(b"\n".join(edit(own_ranks.read_bytes().splitlines())))
    lines = map(bytes.split, filter(None, own_ranks.read_bytes().splitlines()))
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    theirs = tiktoken.Encoding("", pat_str=patterns.R50K, mergeable_ranks=ranks, special_tokens={})
    ours, text = load(own_ranks, Options(pattern="gpt2")), "The foo, foo! 世界"
    assert ours.encode(text).tolist() == theirs.encode_ordinary(text)
    assert ours.bos_id == theirs.n_vocab


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"Zm9v", r":857: not a token and a rank"),
        (b"Zm9 900", r":857: not a token and a rank"),
        (b"Zm9v 3", r":857: rank 3 is taken"),
        (b"Zm9v 99999999999", "out of range"),
    ],
)
def test_damaged_rank_files(own_ranks, line, cause):
    own_ranks.write_bytes(own_ranks.read_bytes() + line)
    with pytest.raises(InputError, match=cause):
        load_tokenizer(own_ranks)


def test_the_quick_reader_agrees_with_the_general_one():
    rng = random.Random(0)
    tokens = list(dict.fromkeys(rng.randbytes(rng.randint(1, 9)) for _ in range(30)))
    intact = rank_file.serialize({token: rank for rank, token in enumerate(tokens)})
    assert _ranks.plain_lines(intact) == tokens
    accepted = 0
    for _ in range(3000):
        at = rng.randrange(len(intact))
        data = (
            intact[:at] + bytes(rng.choices(b"A=0 \n\r\0/", k=rng.randrange(3))) + intact[at + 1 :]
        )
        if found := _ranks.plain_lines(data):
            assert found == rank_file._any_lines(data, "ranks")
            accepted += 1
    assert 0 < accepted < 1000

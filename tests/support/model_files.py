"""Small tokenizers in the forms in which models' makers ship them."""

import base64
import json
import os

import pytest

from support.bytelevel import learned_merges
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary


def write_tekken(path, merges=None, listed=None, reserved=24, unused=5):
    """It lists `unused` more ranks than its vocabulary has room for."""
    merges = learned_merges(patterns.TEKKEN) if merges is None else merges
    tokens = dict.fromkeys([*(bytes([byte]) for byte in range(256)), *map(b"".join, merges)])
    config = {"pattern": patterns.TEKKEN, "default_num_special_tokens": reserved}
    document = {
        "config": config | {"default_vocab_size": reserved + len(tokens) - unused},
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
            for rank, token in enumerate(tokens)
        ],
    }
    if listed:
        document["special_tokens"] = [{"rank": n, "token_str": t} for n, t in enumerate(listed)]
    path.write_text(json.dumps(document))
    return path


def write_pair(folder, merges=None, config=None):
    """Write vocab.json and merges.txt, whose last token is <|endoftext|>."""
    merges = learned_merges(patterns.GPT2) if merges is None else merges
    vocabulary = Vocabulary.from_merges(merges, None, ["<|endoftext|>"])
    whole = folder / "unwanted.json"
    tokenizer_json.write(vocabulary, whole, (folder / "merges.txt", folder / "vocab.json"))
    whole.unlink()
    if config is not None:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def auto_tokenizer(folder):
    """Load with transformers, which then takes a special token's string as text, as we do."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    try:
        from transformers import AutoTokenizer
    except ImportError as error:
        pytest.skip(f"transformers cannot be imported: {str(error).splitlines()[0]}")
    return AutoTokenizer.from_pretrained(folder, split_special_tokens=True)


def assert_same_ids(tokenizer, theirs, texts):
    expected = theirs(list(texts), add_special_tokens=False)["input_ids"]
    results = zip(texts, tokenizer.encode_batch(texts), expected, strict=True)
    wrong = [text for text, ours, ids in results if ours.tolist() != ids]
    assert not wrong, f"{len(wrong)} texts differ, such as {min(wrong, key=len)[:300]!a}"

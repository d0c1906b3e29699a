"""Small SentencePiece models, text to try them on, and the comparison with the library."""

import functools
import importlib.util
import io
import random
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from sentencepiece import SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.sentencepiece import SentencePiece

ENGLISH = [topics[name][:6000] for name in sorted(topics)[:30]]
FOREIGN = [
    "Съешь же ещё этих мягких французских булок, да выпей чаю. ",
    "天地玄黄，宇宙洪荒。日月盈昃，辰宿列张。",
    "いろはにほへと、ちりぬるを。がぎぐ ｶﾞｷﾞ パン ",
    "다람쥐 헌 쳇바퀴에 타고파 ",
    "Voix ambiguë d’un cœur qui, au zéphyr, préfère 🙂🙂 ",
]
SYMBOLS = ["<b>", "<br>", "<", "ｆｕｌｌ", "▁▁▁", "a b", "\n", "\ue001", "e\u0301x", "🙂", "the"]
_AWKWARD = [
    *" " * 8,
    *"\t\n\r\x00\x01\x0b\x1f\x7f\x85\xa0\xa8\xad\xb4\u2003\u200b\u200d\u2028\u3000\ufeff\ufffd",
    *"▁▁\u0301\u0308\u0323\u0338\u3099\uff9e\u1100\u1161\u11a8가かｶAeoE=<.,'1①½ﬁﷺ㍿𝐀\U0010ffff",
    *["\U00011099\U000110ba", "  ", "\r\n", "<s>", "</s>", "<unk>", "<0x41>", "[REF]", "[INST]"],
    *["the", " the", "ing", "statement", "2024", "...", "**", "--"],
    *SYMBOLS,
    *FOREIGN,
]


def awkward_texts(seed, count):
    """Mostly short; a few have long runs, and span the kernel's blocks and chunks."""
    rng = random.Random(seed)

    def fragment():
        kind = rng.random()
        if kind < 0.1:
            point = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x10000, 0x20000]))
            return "" if 0xD800 <= point < 0xE000 else chr(point)
        if kind < 0.2:
            source = rng.choice([ENGLISH[0], *FOREIGN])
            start = rng.randrange(len(source))
            return source[start : start + rng.randrange(40)]
        return rng.choice(_AWKWARD) * (rng.randrange(80) if kind < 0.22 else 1)

    lengths = rng.choices([0, 1, 2, 3, 8, 40, 1500], [1, 9, 20, 20, 30, 19, 1], k=count)
    return ["".join(fragment() for _ in range(length)) for length in lengths]


@functools.cache
def _train(options):
    model = io.BytesIO()
    defaults = {"model_type": "bpe", "vocab_size": 800, "byte_fallback": True}
    SentencePieceTrainer.train(
        sentence_iterator=iter([text[:2000] for text in ENGLISH] + FOREIGN[::2] * 12),
        model_writer=model,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **defaults | {key: list(v) if isinstance(v, tuple) else v for key, v in options},
    )
    return model.getvalue()


def train(**options):
    """A new ModelProto, free to edit. Give lists as tuples."""
    return ModelProto.FromString(_train(tuple(options.items())))


def save(model, folder):
    path = folder / "test.model"
    path.write_bytes(model.SerializeToString())
    return path


def mistral_model(name):
    package = importlib.util.find_spec("mistral_common")
    if package is None:
        pytest.skip("mistral-common, which ships these models, is not installed")
    return Path(package.origin).parent / "data" / name


def encode_all(tokenizer, texts):
    encoded = tokenizer.encode_batch(Batch.from_texts(texts))
    assert (encoded.ids[encoded.offsets[:-1]] == max(tokenizer.bos_id, 0)).all()
    return [encoded.ids[start + 1 : stop].tolist() for start, stop in pairwise(encoded.offsets)]


def assert_kernel_matches_library(path, texts):
    """On both SIMD paths."""
    fast, portable = SentencePiece(path), SentencePiece(path, simd=False)
    assert fast.library_reason is None
    expected = fast.reference_encode(texts)
    for tokenizer in (fast, portable):
        results = zip(texts, encode_all(tokenizer, texts), expected, strict=True)
        wrong = [text for text, ours, theirs in results if ours != theirs]
        assert not wrong, f"{len(wrong)} texts differ, such as {min(wrong, key=len)[:300]!a}"

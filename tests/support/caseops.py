"""Text that is hard for CaseOps, and models to try it with."""

import random

from support import sentencepiece
from tokenshard.tokenizers import Options
from tokenshard.tokenizers.transforms.caseops import TRANSFORM

FRAGMENTS = [
    *"AZaz@[`{ \n.'1éÉß語🙂\ue000\ue005\ue041\uee01",
    *TRANSFORM.markers,
    *("The", " the", "NASA", "URLs", "iPhone", "McDonald", "I", "x" * 61, "Y" * 67),
]


def cased_texts(seed, count):
    rng = random.Random(seed)
    lengths = rng.choices([0, 1, 2, 5, 30, 300], [1, 4, 4, 8, 8, 1], k=count)
    return ["".join(rng.choices(FRAGMENTS, k=length)) for length in lengths]


def saved_model(folder, **options):
    """The path of a SentencePiece model that reserves the markers, saved with its transform."""
    options = {"user_defined_symbols": TRANSFORM.markers, "add_dummy_prefix": False} | options
    path = sentencepiece.save(sentencepiece.train(**options), folder)
    Options(text_transform="caseops").save(path)
    return path

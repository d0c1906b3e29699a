"""Keeping a literal ▁ apart from a space, for which SentencePiece writes the same character.

A model's normalization rules turn it into a Unicode noncharacter, and its denormalization rules
turn that back. The library applies both, so the model needs nothing of ours.
"""

from functools import cache

from sentencepiece import SentencePieceNormalizer, set_min_log_level
from sentencepiece.sentencepiece_model_pb2 import ModelProto, NormalizerSpec

from tokenshard.tokenizers.base import META_SPACE

_WARNINGS = 1
_STAND_IN, _ESCAPE = "\ufdd8", "\ufdd9"
RULES = ((_ESCAPE, f"{_ESCAPE}0"), (_STAND_IN, f"{_ESCAPE}1"), (META_SPACE, _STAND_IN))
"""Each character with its replacement. They give the same text all at once, or in this order."""


def add_to(model: ModelProto) -> None:
    """Give the rules to a model that has none of its own."""
    model.normalizer_spec.precompiled_charsmap = _table(RULES)
    model.denormalizer_spec.CopyFrom(
        NormalizerSpec(
            precompiled_charsmap=_table(tuple((new, old) for old, new in RULES)),
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            escape_whitespaces=False,
        )
    )


def is_used(model: ModelProto) -> bool:
    table = model.normalizer_spec.precompiled_charsmap
    return bool(model.HasField("denormalizer_spec") and table == _table(RULES))


@cache
def _table(rules: tuple[tuple[str, str], ...]) -> bytes:
    set_min_log_level(_WARNINGS)
    spec = SentencePieceNormalizer(norm_map=list(rules)).serialized_normalizer_spec()
    return bytes(NormalizerSpec.FromString(spec).precompiled_charsmap)

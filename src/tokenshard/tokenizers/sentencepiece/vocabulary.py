"""A model file as the plain data that the kernel needs, and whether the kernel can serve it."""

from dataclasses import dataclass

import numpy as np
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokenshard.tokenizers.base import META_SPACE, UnsupportedError

Piece = ModelProto.SentencePiece

_MAX_NESTED_SYMBOLS = 64  # The library overlooks the longer ones.


@dataclass(frozen=True)
class Normalization:
    table: bytes
    kept: list[str]
    """User-defined symbols, which pass unchanged."""
    collapse: bool
    escape: bool
    prefix: bool
    suffix: bool


@dataclass(frozen=True)
class BpeModel:
    """A BPE model as the kernel takes it. Pieces have a space for "▁", as our normalizer writes."""

    size: int
    normalization: Normalization
    pieces: dict[str, int]
    ranks: list[int]
    """The rank of each id. The best score has rank 0, and equal scores have equal ranks."""
    symbols: dict[str, int]
    """The ids of the user-defined symbols, which never merge."""
    byte_ids: list[int]
    """The id of each byte's piece. The list is empty if the model has no byte fallback."""
    unknown_id: int


def read_vocabulary(model: ModelProto, unknown_id: int) -> BpeModel:
    """Convert a model for the kernel, or raise UnsupportedError.

    The library must have accepted `model`, and `unknown_id` is the id that it reports for unknown
    text.
    """
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    if trainer.model_type != TrainerSpec.BPE:
        algorithm = TrainerSpec.ModelType.Name(trainer.model_type).lower()
        raise UnsupportedError(f"it is a {algorithm} model")
    if unknown_id < 0:
        raise UnsupportedError("it has no unknown piece")

    by_type: dict[int, dict[str, int]] = {kind: {} for kind in Piece.Type.values()}
    for id, piece in enumerate(model.pieces):
        if piece.piece != "\0":  # The library ignores this piece.
            by_type[piece.type][piece.piece] = id
    if by_type[Piece.UNUSED]:
        raise UnsupportedError("it has unused pieces")

    def respell(pieces: dict[str, int]) -> dict[str, int]:
        if not normalizer.escape_whitespaces:
            return pieces
        return {text.replace(META_SPACE, " "): id for text, id in pieces.items() if " " not in text}

    pieces, symbols = respell(by_type[Piece.NORMAL]), respell(by_type[Piece.USER_DEFINED])
    if set("".join(pieces)) - pieces.keys() - symbols.keys():
        raise UnsupportedError("some of its pieces hold characters that are not pieces")
    if _deepest_nesting(list(by_type[Piece.USER_DEFINED])) > _MAX_NESTED_SYMBOLS:
        raise UnsupportedError("too many of its user-defined symbols start with one another")

    return BpeModel(
        size=len(model.pieces),
        normalization=Normalization(
            table=normalizer.precompiled_charsmap,
            kept=list(by_type[Piece.USER_DEFINED]),
            collapse=normalizer.remove_extra_whitespaces,
            escape=normalizer.escape_whitespaces,
            prefix=normalizer.add_dummy_prefix and not trainer.treat_whitespace_as_suffix,
            suffix=normalizer.add_dummy_prefix and trainer.treat_whitespace_as_suffix,
        ),
        pieces=pieces,
        ranks=_ranks([piece.score for piece in model.pieces]),
        symbols=symbols,
        byte_ids=[id for _, id in sorted(by_type[Piece.BYTE].items())],
        unknown_id=unknown_id,
    )


def vocab_file(model: ModelProto) -> bytes:
    """Return the .vocab file that the library's trainer writes beside a model."""
    scored = model.trainer_spec.vocabulary_output_piece_score
    lines = (f"{p.piece}\t{p.score:g}\n" if scored else f"{p.piece}\n" for p in model.pieces)
    return "".join(lines).encode()


def _ranks(scores: list[float]) -> list[int]:
    """Return each score's rank, best first. As in the library, -0.0 ranks below 0.0."""
    bits = np.array(scores, np.float32).view(np.int32).astype(np.int64)
    order = np.where(bits < 0, bits + 2**31, -bits - 1)
    return list(np.unique(order, return_inverse=True)[1].tolist())


def _deepest_nesting(symbols: list[str]) -> int:
    deepest, prefixes = 0, [""]
    for symbol in sorted(symbols):
        while not symbol.startswith(prefixes[-1]):
            prefixes.pop()
        deepest = max(deepest, len(prefixes))
        prefixes.append(symbol)
    return deepest

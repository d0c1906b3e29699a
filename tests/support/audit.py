"""A vocabulary that inflates byte counts, and the plain way to count as train_gpt.py does."""

from itertools import pairwise

from support import sentencepiece


def without_lone_space():
    model = sentencepiece.train(add_dummy_prefix=False)
    next(piece for piece in model.pieces if piece.piece == "▁").piece = "\ue000"
    return model


def count_from_pieces(library, ids):
    """A plain twin of `PieceTable`, one token at a time."""

    def is_boundary(id):
        return library.is_control(id) or library.is_unknown(id) or library.is_unused(id)

    total = 0
    for previous, id in pairwise(ids):
        piece = library.id_to_piece(id)
        if library.is_byte(id):
            total += 1
        elif not is_boundary(id):
            total += len(piece.removeprefix("▁").encode())
            total += piece.startswith("▁") and not is_boundary(previous)
    return total

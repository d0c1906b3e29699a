"""The SentencePiece tokenizer, and its files."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokenshard import files
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.ids import Ids
from tokenshard.tokenizers import delimiters, folders
from tokenshard.tokenizers.base import META_SPACE, Encoded, Tokenizer, UnsupportedError
from tokenshard.tokenizers.core.pool import WorkerPool
from tokenshard.tokenizers.sentencepiece import escaping
from tokenshard.tokenizers.sentencepiece._encoder import Encoder, Model
from tokenshard.tokenizers.sentencepiece.vocabulary import Piece, read_vocabulary, vocab_file


class SentencePiece(Tokenizer):
    """A SentencePiece tokenizer. `simd=False` forces the kernel's portable path."""

    def __init__(self, path: Path, delimiter: str | None = None, simd: bool = True) -> None:
        data = path.read_bytes()
        try:
            self.model = ModelProto.FromString(data)
            if not all(isinstance(piece.piece, str) for piece in self.model.pieces):
                raise ValueError("a piece is not UTF-8")
            if not (self.model.HasField("trainer_spec") and self.model.HasField("normalizer_spec")):
                raise ValueError("it is cut short")  # The library would encode with defaults.
            self._library = SentencePieceProcessor(model_proto=data)
            self.workers = self._start_kernel(simd)
        except (DecodeError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{path}: this SentencePiece model is damaged ({error}).\nFetch or train it again."
            ) from error
        algorithm = TrainerSpec.ModelType.Name(self.model.trainer_spec.model_type).lower()
        self.kind = f"sentencepiece_{algorithm}"
        self.vocab_size = len(self.model.pieces)
        self.confuses_meta_space = not escaping.is_used(self.model)
        self.reserved_symbols = frozenset(
            piece.piece for piece in self.model.pieces if piece.type == Piece.USER_DEFINED
        )
        self.special_tokens = {
            piece.piece: id
            for id, piece in enumerate(self.model.pieces)
            if piece.type in (Piece.CONTROL, Piece.UNKNOWN)
        }
        self.bos_id, self.eos_id = self._library.bos_id(), self._library.eos_id()
        if delimiter is not None:
            spelled = [piece.piece.encode() for piece in self.model.pieces]
            self.bos_id = delimiters.find(path, delimiter, self.special_tokens, spelled)

    def _start_kernel(self, simd: bool) -> WorkerPool | None:
        try:
            tables = Model(read_vocabulary(self.model, self._library.unk_id()))
        except UnsupportedError as reason:
            self.library_reason = str(reason)
            return None
        return WorkerPool(lambda: Encoder(tables, simd))

    def _encode(self, batch: Batch) -> Encoded:
        if self.workers:
            return self.workers.encode(batch, self.placeholder)
        documents = self._library.encode_as_numpy(batch.texts(), num_threads=1) if batch else []
        return Encoded.join(documents, self.placeholder, self.vocab_size)

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._library.encode(text) for text in texts]

    def surfaces(self, text: bytes) -> NDArray[np.int64]:
        """Return a row for each token of `text`: the bytes at which its surface starts and ends."""
        offsets = self._library.encode(text, out_type="offset_mapping")["offsets"]
        return np.fromiter(chain.from_iterable(offsets), np.int64).reshape(-1, 2)

    def token_bytes(self) -> list[bytes]:
        def spell(piece: ModelProto.SentencePiece) -> bytes:
            if piece.type == Piece.BYTE:
                return bytes.fromhex(piece.piece[3:5])
            if piece.type in (Piece.CONTROL, Piece.UNKNOWN):
                return b""
            return str(piece.piece).replace(META_SPACE, " ").encode()

        return [spell(piece) for piece in self.model.pieces]

    def decode(self, ids: Sequence[int] | Ids) -> str:
        values = self.checked_ids(ids).tolist()
        return str(self._library.decode(values)) if values else ""


def with_added_tokens(path: Path, listed: list[folders.ListedToken]) -> bytes | None:
    """Return the model with those of `listed` that it lacks, as control or user-defined symbols."""
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError:
        return None  # Loading it names the fault.
    pieces, changed = {piece.piece: piece for piece in model.pieces}, False
    for token in listed:
        text = token.content if token.special else token.content.replace(" ", META_SPACE)
        if text in pieces and (token.special or pieces[text].type != Piece.NORMAL):
            continue
        if not token.special and (token.lstrip or token.rstrip or token.single_word):
            raise InputError(
                f"{path}: its added token {token.content!r} sets lstrip, rstrip or single_word, "
                "which SentencePiece cannot follow.\nGive the model's tokenizer.json."
            )
        if text not in pieces:
            pieces[text] = model.pieces.add(piece=text)
        pieces[text].type, changed = Piece.CONTROL if token.special else Piece.USER_DEFINED, True
    return model.SerializeToString() if changed else None


def load(source: Path | str, delimiter: str | None) -> SentencePiece:
    return SentencePiece(Path(source), delimiter)


def export(source: Path | str, folder: Path) -> list[Path]:
    """Copy the model and its .vocab file to `folder`. A missing .vocab is made from the model."""
    source = Path(source)
    tokenizer = SentencePiece(source)
    model = folder / (source.name if source.suffix == ".model" else f"{source.name}.model")
    given = source.with_suffix(".vocab")
    has_vocab = given != source and given.is_file()
    vocab = given.read_bytes() if has_vocab else vocab_file(tokenizer.model)
    return [
        files.write_bytes(model, source.read_bytes()),
        files.write_bytes(model.with_suffix(".vocab"), vocab),
    ]

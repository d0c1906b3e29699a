"""The tokenizer that applies a transform."""

from collections.abc import Sequence

from tokenshard.documents.batch import Batch
from tokenshard.ids import Ids
from tokenshard.tokenizers.base import Encoded, Tokenizer, Transform


class TransformedTokenizer(Tokenizer):
    """Takes and gives original text, while the model under it sees transformed text."""

    transform: Transform

    def __init__(self, plain: Tokenizer, transform: Transform) -> None:
        self._plain, self.transform = plain, transform
        self.kind, self.vocab_size = plain.kind, plain.vocab_size
        self.bos_id, self.eos_id = plain.bos_id, plain.eos_id
        self.special_tokens, self.library_reason = plain.special_tokens, plain.library_reason

    @property
    def plain(self) -> Tokenizer:
        return self._plain

    def _encode(self, batch: Batch) -> Encoded:
        return self._plain.encode_batch(self.transform.apply(batch))

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._plain.reference_encode(list(map(self.transform.reference_apply, texts)))

    def token_bytes(self) -> list[bytes]:
        """Return what each id spells, without the markers, which stand for no text."""
        tokens = self._plain.token_bytes()
        for marker in map(str.encode, self.transform.markers):
            tokens = [token.replace(marker, b"") for token in tokens]
        return tokens

    def decode(self, ids: Sequence[int] | Ids) -> str:
        return self.transform.undo(self._plain.decode(ids))

    def decode_batch(self, encoded: Encoded) -> Batch:
        return Batch.from_texts(map(self.transform.undo, self._plain.decode_batch(encoded).texts()))

"""parameter-golf's byte tokenizer: four special ids, then one id for each byte."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tokenshard import files
from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.ids import Ids
from tokenshard.tokenizers.base import Encoded, Tokenizer

FILE_NAME = "fineweb_pure_byte_260.json"
BYTE_OFFSET = 4


class Byte260(Tokenizer):
    kind = "byte"
    vocab_size = BYTE_OFFSET + 256
    pad_id, bos_id, eos_id, unk_id = range(BYTE_OFFSET)
    special_tokens = {"<pad>": pad_id, "<s>": bos_id, "</s>": eos_id, "<unk>": unk_id}

    def _encode(self, batch: Batch) -> Encoded:
        starts = batch.offsets - batch.offsets[0]
        text = batch.text[batch.offsets[0] : batch.offsets[-1]]
        ids = np.add(np.insert(text, starts[:-1], 0), BYTE_OFFSET, dtype="<u2")
        offsets = starts + np.arange(len(starts))
        ids[offsets[:-1]] = self.bos_id
        return Encoded(ids, offsets)

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[byte + BYTE_OFFSET for byte in text.encode()] for text in texts]

    def token_bytes(self) -> list[bytes]:
        return [b""] * BYTE_OFFSET + [bytes([byte]) for byte in range(256)]

    def decode(self, ids: Sequence[int] | Ids) -> str:
        values = self.checked_ids(ids) - BYTE_OFFSET
        return values[values >= 0].astype(np.uint8).tobytes().decode(errors="replace")


_DESCRIPTION = {
    "config": {
        "bos_id": Byte260.bos_id,
        "byte_count": 256,
        "byte_offset": BYTE_OFFSET,
        "eos_id": Byte260.eos_id,
        "pad_id": Byte260.pad_id,
        "unk_id": Byte260.unk_id,
    },
    "tokenizer_type": "pure_byte",
    "vocab_size": Byte260.vocab_size,
}


def load(source: Path | str, delimiter: str | None) -> Byte260:
    if isinstance(source, Path) and files.read_json(source) != _DESCRIPTION:
        raise InputError(
            f"{source}: this byte tokenizer's ids are not byte260's.\nUse the name byte260."
        )
    if delimiter is not None:
        raise InputError("byte260 always puts id 1 before a document.\nRemove `delimiter`.")
    return Byte260()


def export(source: Path | str, folder: Path) -> list[Path]:
    load(source, None)
    files.write_json(folder / FILE_NAME, _DESCRIPTION)
    return [folder / FILE_NAME]

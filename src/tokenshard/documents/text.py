"""Plain text: a file is one document."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokenshard.documents import base
from tokenshard.documents.base import BLOCK_BYTES, EMPTY, Block, Fault, Format, Parsed, Reading
from tokenshard.documents.batch import Batch
from tokenshard.documents.compressed import ArchiveError, Decompress, window_bytes

_ENCODINGS = {  # UTF-32's mark begins with UTF-16's, so it is tried first.
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "UTF-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "UTF-16",
}


@dataclass(frozen=True)
class Text(Format):
    decompress: Decompress | None = None

    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        yield Block(partial(self._parse, path, reading.longest), path.stat().st_size)

    def decoder_bytes(self, path: Path, reading: Reading) -> int:
        return min(window_bytes(path, self.decompress), reading.longest)

    def _parse(self, path: Path, longest: int) -> Parsed:
        data = bytearray()
        with path.open("rb") as file:
            plain = iter(partial(file.read, BLOCK_BYTES), b"")
            try:
                for piece in self.decompress(file) if self.decompress else plain:
                    data += piece
                    if len(data) > longest:
                        size = max(len(data), path.stat().st_size)
                        return Parsed(EMPTY, 1, faults=[base.too_large(0, size, longest)])
            except ArchiveError as error:
                return Parsed(EMPTY, 1, faults=[error.fault()._replace(line=data.count(b"\n"))])
        encoding = next(
            (name for mark, name in _ENCODINGS.items() if data.startswith(mark)), "UTF-8"
        )
        try:
            text = data.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = data[: error.start].decode(encoding, "replace").count("\n")
            fault = Fault(line, f"invalid {encoding}", "Save the file as UTF-8.")
            return Parsed(EMPTY, 1, faults=[fault])
        return Parsed(Batch.from_texts([text.replace("\r\n", "\n")]), 1)

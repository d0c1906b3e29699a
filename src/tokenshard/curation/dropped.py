"""The Parquet file that lists each dropped document, and the counts that summarize it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.verdicts import Reason

NAME = "dropped.parquet"
REASONS = [reason.name.lower() for reason in Reason]
_GROUP_ROWS = 2**17


@dataclass(frozen=True)
class ItemPlaces:
    """Where the items of an index come from."""

    files: Sequence[str]
    file: NDArray[np.int64]
    line: NDArray[np.int64]


class DroppedList:
    """Writes the list of dropped documents. The bytes do not depend on how rows are batched."""

    def __init__(self, path: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        text, number = pa.string(), pa.int64()
        self._schema = pa.schema(
            {"source": text, "file": text, "line": number, "reason": text, "tokens": number}
            | {"matched_file": text, "matched_line": number}
        )
        self._writer = pq.ParquetWriter(
            pa.OSFile(bytes(path), "w"), self._schema, compression="zstd"
        )
        self._waiting = self._schema.empty_table()
        self._counts: dict[str, NDArray[np.int64]] = {}
        self.matched_items: Counter[tuple[str, int]] = Counter()
        """How many documents each item has dropped, by its file and line."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write(len(self._waiting))
        self._writer.close()

    def add(
        self,
        source: str,
        files: Sequence[str],
        number: int,
        rows: NDArray[np.void],
        tokens: NDArray[np.int64],
        items: ItemPlaces | None,
    ) -> None:
        """Add `DROPPED` rows of file `number` among a source's `files`, with their tokens."""
        import pyarrow as pa

        reasons, file, line = rows["reason"], rows["file"].astype(np.int64), rows["match"].copy()
        counts = self._counts.setdefault(source, np.zeros((2, len(Reason)), np.int64))
        np.add.at(counts[0], reasons, 1)
        np.add.at(counts[1], reasons, tokens)
        if items and (found := reasons == Reason.CONTAMINATED).any():
            for item, count in zip(*np.unique(line[found], return_counts=True), strict=True):
                place = items.files[items.file[item]], int(items.line[item])
                self.matched_items[place] += int(count)
            file[found] = len(files) + items.file[line[found]]
            line[found] = items.line[line[found]]
        used, file = np.unique(file, return_inverse=True)
        names = [
            files[n] if n < len(files) or not items else items.files[n - len(files)] for n in used
        ]
        unmatched = reasons == Reason.WHERE
        columns = [
            *(pa.repeat(_text(name), len(rows)) for name in (source, files[number])),
            rows["line"],
            pa.array(REASONS).take(reasons),
            tokens,
            pa.array(map(_text, names), pa.string()).take(pa.array(file, mask=unmatched)),
            pa.array(line, mask=unmatched),
        ]
        self._waiting = pa.concat_tables([self._waiting, pa.table(columns, schema=self._schema)])
        while len(self._waiting) >= _GROUP_ROWS:
            self._write(_GROUP_ROWS)

    def counts(self, source: str) -> dict[str, Any]:
        """Return the documents and tokens that a source has dropped for each reason."""
        docs, tokens = self._counts.get(source, np.zeros((2, len(Reason)), np.int64)).tolist()
        return {name: {"docs": docs[i], "tokens": tokens[i]} for i, name in enumerate(REASONS)}

    def _write(self, rows: int) -> None:
        if rows:
            self._writer.write_table(self._waiting.slice(0, rows).combine_chunks())
            self._waiting = self._waiting.slice(rows)


def _text(name: str) -> str:
    """Escape a file's name so that it is valid UTF-8, as Parquet's strings must be."""
    return name.encode(errors="backslashreplace").decode()

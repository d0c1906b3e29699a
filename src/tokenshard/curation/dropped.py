"""The Parquet file that lists each dropped document, and the counts that summarize it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation.verdicts import Dropped, Reason

NAME = "dropped.parquet"
REASONS = [reason.name.lower() for reason in Reason]
_GROUP_ROWS = 2**17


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
        file: str,
        lines: NDArray[np.int64],
        tokens: NDArray[np.int64],
        rows: Dropped,
        matched: Mapping[Reason, Sequence[str]],
    ) -> None:
        """Add documents of one file. `matched` names, for each reason, the files in `rows`."""
        import pyarrow as pa

        reasons = rows["reason"]
        counts = self._counts.setdefault(source, np.zeros((2, len(Reason)), np.int64))
        np.add.at(counts[0], reasons, 1)
        np.add.at(counts[1], reasons, tokens)
        for item in rows[reasons == Reason.CONTAMINATED]:
            self.matched_items[matched[Reason.CONTAMINATED][item["file"]], int(item["line"])] += 1
        pairs, codes = np.unique(reasons.astype(np.int64) << 32 | rows["file"], return_inverse=True)
        names = [
            _text(matched[Reason(reason)][number]) if reason in matched else None
            for reason, number in (divmod(pair, 2**32) for pair in pairs.tolist())
        ]
        columns = [
            *(pa.repeat(_text(name), len(rows)) for name in (source, file)),
            lines,
            pa.array(REASONS).take(reasons),
            tokens,
            pa.array(names, pa.string()).take(codes),
            pa.array(rows["line"], mask=~np.isin(reasons, list(matched))),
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

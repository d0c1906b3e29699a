"""The folder of a dataset or blend: naming its shards, writing one, and finding what it holds."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tokenshard.advice import remedies
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import InputError
from tokenshard.files import HashedFile, partial
from tokenshard.formats import FORMATS, Piece, ShardFormat, VocabularyFacts, is_trainer_file
from tokenshard.formats.origins import Origins
from tokenshard.layout.spool import Spool

MAX_SHARDS = 20_000
TRUE_COUNTS, SIDECARS = "bytes", "val_bytes"
"""The words that replace the split in the names of `val_bytes` files and of byte sidecars."""
TEXT_BYTES_PER_TOKEN = 5
"""A guess, for estimates that are made before any text is encoded."""
_LARGEST_SHARD = 2**31 - 1


def require_few_enough(shards: int, shard_size: int, about: bool = False) -> None:
    """Raise if there are too many shards, and suggest a shard size with a margin for error."""
    if shards > MAX_SHARDS:
        least = 1.25 * shards * shard_size / MAX_SHARDS
        unit = 10 ** int(math.log10(least))
        size = min(math.ceil(least / unit) * unit, _LARGEST_SHARD)
        raise InputError(
            f"This build would write {'about ' * about}{shards:,} shards, and the limit is "
            f"{MAX_SHARDS:,}.\n" + remedies(f"set a larger <shard_size>, such as {size:_}")
        )


def trainer_files(folder: Path) -> list[Path]:
    """Return every file under `folder` that a trainer could take for part of its data."""
    return sorted(filter(is_trainer_file, folder.rglob("[!.]*")), key=str)


class ShardName(NamedTuple):
    split: str
    number: int
    prefix: str = ""
    source: str = ""
    phase: str = ""

    def stem(self, format_: ShardFormat) -> Path:
        """Return the shard's path without a suffix, relative to its dataset's or blend's folder."""
        return Path(self.phase, format_.stem(self.split, self.number, self.prefix, self.source))


@dataclass(frozen=True)
class ShardPlan(Plan):
    """The plan of one shard. Subclasses say which tokens it holds."""

    rule = "shard"

    stem: Path
    build_key: str
    format: str
    vocabulary: VocabularyFacts
    tokens: int
    spool: Spool
    names: list[tuple[str, str]] = field(default_factory=list, kw_only=True)
    """Each source and file that the documents may come from."""

    @abstractmethod
    def pieces(self, threads: int) -> Iterator[Piece]: ...

    def origins(self) -> Iterator[Origins]:
        """Yield the origins of the shard's documents in order, in one or more parts."""
        raise NotImplementedError

    @property
    def paths(self) -> list[Path]:
        return FORMATS[self.format].files(self.stem)

    def resources(self) -> Reservation:
        """Reserve enough time to encode the documents again, in case their chunks are gone."""
        return Reservation(self.tokens * TEXT_BYTES_PER_TOKEN / self.spool.bytes_per_second)

    def _counted(self, threads: int) -> Iterator[Piece]:
        tokens = 0
        for piece in self.pieces(threads):
            tokens += len(piece.ids)
            yield piece
        if tokens != self.tokens:
            raise InputError(
                f"{self.paths[0]}: its plan has {self.tokens:,} tokens, but the spool gave "
                f"{tokens:,}.\nDelete the folders spool and plans under .build/, and run the same "
                "command again."
            )

    def run(self, ledger: Ledger, threads: int) -> None:
        with ExitStack() as stack:
            temporaries = [stack.enter_context(partial(path)) for path in self.paths]
            files = [stack.enter_context(HashedFile(path)) for path in temporaries]
            format_ = FORMATS[self.format]
            origins = Origins.joined([*self.origins()]) if format_.states_origins else None
            format_.write(files, self._counted(threads), self.tokens, self.vocabulary, origins)
            for file, temporary, path in zip(files, temporaries, self.paths, strict=True):
                file.close()
                ledger.install(temporary, path, self.build_key, sha256=file.sha256.hexdigest())

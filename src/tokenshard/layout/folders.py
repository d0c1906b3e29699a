"""The folder of a dataset or blend: naming its shards, writing one, and finding what it holds."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.errors import InputError
from tokenshard.files import partial
from tokenshard.formats import FORMATS, Piece, ShardFormat, Vocabulary, is_trainer_file
from tokenshard.layout.spool import Spool

MAX_SHARDS = 20_000
_LARGEST_SHARD = 2**31 - 1
_TEXT_BYTES_PER_TOKEN = 5


def require_few_enough(shards: int, shard_size: int, about: bool = False) -> None:
    """Refuse too many shards, and name a size that leaves room for a poor estimate."""
    if shards > MAX_SHARDS:
        least = 1.25 * shards * shard_size / MAX_SHARDS
        unit = 10 ** int(math.log10(least))
        size = min(math.ceil(least / unit) * unit, _LARGEST_SHARD)
        raise InputError(
            f"This build would write {'about ' * about}{shards:,} shards, and the limit is "
            f"{MAX_SHARDS:,}.\nSet a larger shard_size, such as {size:_}."
        )


def trainer_files(folder: Path) -> list[Path]:
    """Return whatever under `folder` a trainer could take for part of its data."""
    return sorted(filter(is_trainer_file, folder.rglob("[!.]*")), key=str)


class ShardName(NamedTuple):
    split: str
    number: int
    prefix: str = ""
    source: str = ""
    phase: str = ""

    def stem(self, format_: ShardFormat) -> Path:
        """Return the stem within the folder of its dataset or blend."""
        return Path(self.phase, format_.stem(self.split, self.number, self.prefix, self.source))


@dataclass(frozen=True)
class ShardPlan(Plan):
    """The plan of one shard. Subclasses say which tokens it holds."""

    rule = "shard"

    stem: Path
    build_key: str
    format: str
    vocabulary: Vocabulary
    tokens: int
    spool: Spool

    @abstractmethod
    def pieces(self, threads: int) -> Iterator[Piece]: ...

    @property
    def paths(self) -> list[Path]:
        return FORMATS[self.format].files(self.stem)

    def resources(self) -> Reservation:
        """It may have to encode its documents again."""
        return Reservation(self.tokens * _TEXT_BYTES_PER_TOKEN / self.spool.bytes_per_second)

    def run(self, ledger: Ledger, threads: int) -> None:
        with ExitStack() as stack:
            temporaries = [stack.enter_context(partial(path)) for path in self.paths]
            FORMATS[self.format].write(temporaries, self.pieces(threads), self.vocabulary)
            for temporary, path in zip(temporaries, self.paths, strict=True):
                ledger.install(temporary, path, self.build_key)

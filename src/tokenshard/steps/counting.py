"""Counting the words of a large sample in many jobs."""

from dataclasses import dataclass
from pathlib import Path

from tokenshard.engine import locks
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.files import fingerprint, partial_folder
from tokenshard.sources.sample_text import Passage, SampleText

SHARE_BYTES = 2 * 2**30
"""The amount of text that justifies a separate job."""
SLOW_BYTES_PER_SECOND = 1e6
_MOST_SHARES = 256


def shares_of(text: SampleText) -> list[SampleText]:
    """Divide the passages among jobs, in order. A file that is not seekable stays in one job."""
    limit = text.size / min(max(round(text.size / SHARE_BYTES), 1), _MOST_SHARES)
    shares: list[list[list[Passage]]] = []
    passed, last = 0, None
    for number, passages in enumerate(text.passages):
        for passage in passages:
            file = passage.chunk.file
            follows = not file.seekable and file.path == last
            if not shares or (passed + passage.size / 2 > len(shares) * limit and not follows):
                shares.append([[] for _ in text.passages])
            shares[-1][number].append(passage)
            passed, last = passed + passage.size, file.path
    return [SampleText(passages, text.languages) for passages in shares]


def share_name(share: SampleText) -> str:
    """Return a hash of the share's exact documents, since `range_size` affects the division."""
    return fingerprint([[(chunk.name, cut) for chunk, cut in own] for own in share.passages])


@dataclass(frozen=True)
class CountShare(Plan):
    rule = "count_share"

    settings: Json
    text: SampleText
    folder: Path
    total: Path
    """The folder for the sum of all shares. Another variant with the same words may make it."""
    memory: int

    def resources(self) -> Reservation:
        return Reservation(self.text.size / SLOW_BYTES_PER_SECOND / 4, self.memory, threads=4)

    def run(self, ledger: Ledger, threads: int) -> None:
        from tokenshard import training
        from tokenshard.config.tokenizer import TokenizerSettings

        settings, documents = TokenizerSettings(**self.settings), self.text.documents()
        with locks.exclusive(ledger, f"{self.total.name}-{self.folder.name}"):
            if not self.folder.exists() and not self.total.exists():
                with partial_folder(self.folder.parent) as folder:
                    training.count(settings, documents, folder, threads=threads, scratch=folder)
                    folder.rename(self.folder)

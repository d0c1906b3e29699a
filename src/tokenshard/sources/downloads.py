"""Downloading a file of a published export to its place in the data folder."""

from dataclasses import dataclass
from pathlib import Path

from tokenshard import hub
from tokenshard.engine import locks
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan
from tokenshard.errors import InputError
from tokenshard.formats import DEFAULT_FORMAT, Shard, ShardFormat


def staging_path(path: Path) -> Path:
    """Return the path of an unfinished download: on the same disk, but outside trainers' globs."""
    return path.with_name(f".{path.name}.download")


def published_shard(
    file: hub.RemoteFile,
    path: Path,
    format_: ShardFormat = DEFAULT_FORMAT,
    vocab_size: int | None = None,
) -> Shard:
    """Open a published shard whose bytes are at `path`."""
    try:
        return format_.open(path, vocab_size)
    except InputError as error:
        cause = str(error).removeprefix(f"{path}: ").splitlines()[0]
        raise InputError(
            f"{file}: {cause}\nIt is damaged on the Hub: name another revision, or tell its owner."
        ) from error


@dataclass(frozen=True)
class Download(Plan):
    """Puts `file` at `name` in the data folder, or adopts a copy that is there."""

    rule = "download"

    file: hub.RemoteFile
    name: str
    build_key: str
    sha256: str | None = None
    is_shard: bool = False
    """Whether the file has an llm.c header to check. Other shards are checked once complete."""

    def run(self, ledger: Ledger, threads: int) -> None:
        file, path = self.file, ledger.root / self.name
        staging = staging_path(path)
        with locks.exclusive(ledger, self.name):
            if path.is_file():
                record = ledger.current(path)
                known = record.sha256 if record and record.sha256 == file.sha256 else None
                found = known or hub.sha256_if_same(file, path)
                if found and self.sha256 in (None, found):
                    staging.unlink(missing_ok=True)
                    ledger.note(path, self.build_key, "downloaded", found)
                    return
            if not ledger.replaceable(path):
                raise ledger.refusal([path], f"It differs from {file}.")
            found = hub.download(file, staging, self.sha256)
            try:
                if self.is_shard:
                    published_shard(file, staging)
            except InputError:
                staging.unlink()
                raise
            ledger.install(staging, path, self.build_key, "downloaded", found)

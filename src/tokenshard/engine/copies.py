"""Small files that a step makes, kept under `.build/` until their own rule puts them in place."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, is_planned, plan_file
from tokenshard.files import atomic, partial, sha256_file, sync


@dataclass(frozen=True)
class KeptCopy(Plan):
    rule = "tokenizer_file"

    name: str
    sha256: str

    def _copy(self, ledger: Ledger) -> Path:
        return ledger.private / "models" / "files" / self.sha256

    def keep(self, ledger: Ledger, file: Path) -> None:
        """Keep `file`, and plan the task that installs it."""
        with atomic(self._copy(ledger)) as temporary:
            shutil.copyfile(file, temporary)
            sync(temporary)
        plan_file(ledger, ledger.root / self.name, self, self.sha256)

    def is_available(self, ledger: Ledger) -> bool:
        """Say whether the file is in place with its hash, or is absent and can be installed."""
        path, copy = ledger.root / self.name, self._copy(ledger)
        if path.exists():
            return (record := ledger.current(path)) is not None and record.sha256 == self.sha256
        kept = copy.exists() and sha256_file(copy) == self.sha256
        return kept and is_planned(ledger, path, self.sha256)

    def run(self, ledger: Ledger, threads: int) -> None:
        with partial(ledger.root / self.name) as temporary:  # It may be on another disk.
            shutil.copyfile(self._copy(ledger), temporary)
            ledger.install(temporary, ledger.root / self.name, self.sha256)

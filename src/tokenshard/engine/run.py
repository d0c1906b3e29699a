"""The main process's hold on the data folder, from its first look at it to the end of the run."""

import json
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from tokenshard.advice import remedies
from tokenshard.engine import locks, storage
from tokenshard.engine.messages import Inbox
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError
from tokenshard.files import PARTIAL_SUFFIX, fingerprint, write_json

_PINS = ("sources/listings", "steps/resolve_revision", "steps/fetch_documents")
_KEPT = ("lock", "jobs", "sources/downloads", *_PINS)
"""What stays of another version of `.build/`: the locks, downloads, and pinned commits."""


class Run:
    def __init__(self, build: Build) -> None:
        self._build, self._lock = build, ExitStack()
        self._config = build.settings.model_dump(mode="json")
        self.settings_key = fingerprint(self._config)
        """Jobs find the settings by this hash."""
        self.inbox = Inbox(build.private)
        self.reading = self.writing = False
        self._version = storage.VERSION
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            stated = json.loads((build.private / "run.json").read_bytes())
            if stated["format"] == stated.get("copy", 1):
                self._version = stated["format"]
        if self._version > storage.VERSION:
            raise InputError(
                f"{build.root}: a newer tokenshard has built here.\n"
                + remedies("upgrade tokenshard", "set another <data_dir>")
            )

    def start_reading(self) -> None:
        """Keep out runs that would change the folder. Other readers may share it."""
        if not (self.reading or self.writing):
            self._lock.enter_context(locks.keeping_still(self._build.root))
            self.reading = True

    def start_writing(self) -> None:
        """Keep out every other run, and clear away what a killed one left."""
        if self.writing:
            return
        build = self._build
        self._lock.close()
        self._lock.enter_context(locks.claim_data_folder(build.root))
        self.writing = True
        if self._version < storage.VERSION:
            _discard_cache(build.private)
        self.inbox.reset()
        for leftover in build.root.rglob(f".*{PARTIAL_SUFFIX}"):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
        # Every release must be able to read this file, so a copy stands in for a checksum.
        write_json(build.private / "run.json", dict.fromkeys(["format", "copy"], storage.VERSION))
        storage.save(build.private / "settings" / f"{self.settings_key}.json", self._config)

    def end(self) -> None:
        """Pass on the jobs' messages, wherever the jobs ran, and let the folder go."""
        with self._lock:
            if self.writing:
                self.inbox.deliver("note", "warning", "result", "error")
        self.reading = self.writing = False


def _discard_cache(private: Path) -> None:
    downloads = private / "sources" / "downloads"
    for folder in private.glob("downloads/*"):  # Where version 1 kept the corpus.
        downloads.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            folder.rename(downloads / folder.name)
    kept = {private / name for name in _KEPT}
    parents = {path.parent for path in kept}
    for path in {path for folder in parents for path in folder.glob("*")} - kept - parents:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

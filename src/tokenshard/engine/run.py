"""The main process's hold on the data folder, from its first look at it to the end of the run."""

import json
import shutil
from contextlib import ExitStack, suppress

from tokenshard.advice import remedies
from tokenshard.engine import locks, storage
from tokenshard.engine.messages import Inbox
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError
from tokenshard.files import PARTIAL_SUFFIX, fingerprint, write_json

FOLDER_FORMAT = 2
"""The version of everything under `.build/`. Every earlier version is read as it is."""


class Run:
    def __init__(self, build: Build) -> None:
        self._build, self._lock = build, ExitStack()
        self._config = build.settings.model_dump(mode="json")
        self.settings_key = fingerprint(self._config)
        """Jobs find the settings by this hash."""
        self.inbox = Inbox(build.private)
        self.reading = self.writing = False
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            stated = json.loads((build.private / "run.json").read_bytes())
            if min(stated["format"], stated.get("copy", stated["format"])) > FOLDER_FORMAT:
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
        self.inbox.reset()
        for leftover in build.root.rglob(f".*{PARTIAL_SUFFIX}"):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
        # Every release must be able to read this file, so a copy stands in for a checksum.
        write_json(build.private / "run.json", {"format": FOLDER_FORMAT, "copy": FOLDER_FORMAT})
        storage.save(build.private / "settings" / f"{self.settings_key}.json", self._config)

    def end(self) -> None:
        """Pass on the jobs' messages, wherever the jobs ran, and let the folder go."""
        with self._lock:
            if self.writing:
                self.inbox.deliver("note", "warning", "result", "error")
        self.reading = self.writing = False

"""The messages of a whole run, each shown once."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from tokenshard import console
from tokenshard.terminal.display import Display


class Transcript(console.Listener):
    """Shows notes as they come, and keeps all other messages until the run ends."""

    def __init__(self) -> None:
        self.display = Display()
        self.lock = threading.RLock()
        """This lock must be held while the display is used."""
        self._heard: defaultdict[console.Kind, dict[str, None]] = defaultdict(dict)

    def hear(self, kind: console.Kind, message: str) -> None:
        with self.lock:
            if kind == "note" and message not in self._heard[kind]:
                self.display.write(console.worded(kind, message))
            self._heard[kind][message] = None

    def heard(self, kind: console.Kind) -> list[str]:
        return list(self._heard[kind])

    @contextmanager
    def hearing(self) -> Iterator[None]:
        """Take every message, and at the end show the warnings, what was built, and the errors."""
        try:
            with console.heard_by(self):
                yield
            for message in self._heard.pop("error", ()):
                self.hear(
                    "warning", f"a job succeeded only when tried again, after this: {message}"
                )
        finally:
            for kind in ("warning", "result", "error"):
                for message in self._heard.pop(kind, ()):
                    self.display.write(console.worded(kind, message))

"""The messages of a whole run, each shown once."""

import sys
import threading
from collections import defaultdict

from tokenshard import console


class Transcript(console.Listener):
    """Shows notes as they come, and keeps all other messages until the run ends."""

    def __init__(self) -> None:
        self._heard: defaultdict[console.Kind, dict[str, None]] = defaultdict(dict)
        self._lock = threading.Lock()

    def hear(self, kind: console.Kind, message: str) -> None:
        with self._lock:
            is_new = message not in self._heard[kind]
            self._heard[kind][message] = None
        if kind == "note" and is_new:
            super().hear(kind, message)

    def close(self) -> None:
        """Show the warnings, then what was built, and last the errors."""
        for kind in ("warning", "result", "error"):
            for message in self._heard.pop(kind, ()):
                print(console.worded(kind, message), file=sys.stderr)

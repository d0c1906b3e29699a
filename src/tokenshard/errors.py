"""The errors that users see, and how they are reported."""

import difflib
import errno
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenshard import advice, console

USE_UTF8 = "Set PYTHONUTF8=1 or LC_ALL=C.UTF-8, and run the same command again."
_LONGEST_MESSAGE = 4000
_REMEDIES = {
    errno.ENOSPC: "Free some space, or write to another disk, and run the same command again.",
    errno.EDQUOT: "Free some of your quota, and run the same command again.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Write to another folder.",
}


class InputError(Exception):
    """Something that the user can put right. The message gives file, line, cause and remedy."""


class DamagedError(InputError):
    """A working file failed its integrity check. Users see this only if no job can rebuild it."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: this working file was damaged.\nRun the same command again.")
        self.path = path

    def warn(self) -> None:
        console.warn(f"{self.path}: this working file cannot be trusted, so it is made again.")


def shortened(text: str, most: int) -> str:
    """Leave out the middle of a text that has over `most` characters."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-(most // 2) :]}"


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Prefix the message of any `InputError` with the location `where`, unless that is empty."""
    try:
        yield
    except InputError as error:
        if not str(error).startswith(where):
            error.args = (f"{where}: {error}",)
        raise


def changed_meanwhile() -> InputError:
    return InputError(
        "The config, the documents, a tokenizer or the data folder changed during the build.\n"
        "Let whatever writes to them finish, and run the same command again."
    )


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known word closest to `word`, or lists them all."""
    known = sorted(known)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}."


def describe(error: Exception) -> str:
    """Return an error's cause and remedy, shortened if they quote something very long."""
    if isinstance(error, OSError):
        where = f"{shortened(str(error.filename), _LONGEST_MESSAGE)}: " if error.filename else ""
        remedy = _REMEDIES.get(error.errno or 0, "Check the path, and run the same command again.")
        return f"{where}{error.strerror or error}.\n{remedy}"
    if isinstance(error, MemoryError):
        return "Out of memory.\nUse fewer threads, or a machine with more memory."
    if isinstance(error, UnicodeEncodeError):
        return f"This locale cannot spell {shortened(error.object, 200)!r}.\n{USE_UTF8}"
    return advice.with_flag(shortened(str(error), _LONGEST_MESSAGE))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with a message and no traceback on any error that is not a bug in tokenshard."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII locale cannot print every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except BrokenPipeError:
        sys.exit(1)
    except (InputError, OSError, MemoryError, UnicodeEncodeError) as error:
        console.error(describe(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)

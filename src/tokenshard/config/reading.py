"""Checks of the keys that say how files are read, for the config and blend files alike."""

from typing import Literal

from tokenshard.files import has_control

ReadAs = Literal["jsonl", "json", "text", "csv", "tsv", "plain_tsv"]

_LONGEST_SEPARATOR = 256
_MOST_PATTERNS, _LONGEST_PATTERN = 1000, 1000


def checked_separator(value: object) -> str:
    """Return `text_separator` as the reader takes it, or raise ValueError.

    Shells and single quotes pass `\\n` on as two characters, so these stand for a newline too.
    """
    if not isinstance(value, str) or not 0 < len(value) <= _LONGEST_SEPARATOR:
        raise ValueError(
            f'give a string of 1 to {_LONGEST_SEPARATOR} characters in quotes, such as "\\n\\n"'
        )
    text = value.replace("\\r\\n", "\n").replace("\\n", "\n").replace("\r\n", "\n")
    if "\r" in text or any("\ud800" <= character <= "\udfff" for character in text):
        raise ValueError("it may hold no lone CR and no surrogate; write a line break as \\n")
    return text


def checked_patterns(value: object) -> tuple[str, ...]:
    """Return `include` as a tuple of patterns, or raise ValueError."""
    patterns = [value] if isinstance(value, str) else value
    if not (
        isinstance(patterns, list | tuple)
        and len(patterns) <= _MOST_PATTERNS
        and all(isinstance(each, str) and not has_control(each) for each in patterns)
        and all(0 < len(each) <= _LONGEST_PATTERN for each in patterns)
    ):
        raise ValueError(f'give a list of at most {_MOST_PATTERNS:,} patterns, such as ["*.py"]')
    return tuple(patterns)

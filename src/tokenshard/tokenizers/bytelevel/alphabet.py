"""GPT-2's way of writing any byte as a printable character, which all the text formats share."""

import codecs
from collections.abc import Container

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]

BYTE_ORDER = bytes(_PRINTABLE + sorted(set(range(256)) - set(_PRINTABLE)))
"""The bytes in the order of their characters, which is the order of their ids."""

UTF8_BYTES = bytes([*range(0xC0), *range(0xC2, 0xF5)])
"""The 243 bytes that valid text can hold."""

_CHARACTERS = "".join(
    chr(byte if byte in _PRINTABLE else 256 + BYTE_ORDER.index(byte) - len(_PRINTABLE))
    for byte in range(256)
)
_BYTES = codecs.charmap_build(_CHARACTERS)


def spell(token: bytes) -> str:
    return codecs.charmap_decode(token, "strict", _CHARACTERS)[0]


def unspell(written: str) -> bytes:
    """Return the bytes that `written` stands for, or b"" if a character is not in the alphabet."""
    try:
        return codecs.charmap_encode(written, "strict", _BYTES)[0]
    except UnicodeEncodeError:
        return b""


def covers_utf8(tokens: Container[bytes]) -> bool:
    """Return whether every byte that valid text can hold is one of `tokens`."""
    return all(bytes([byte]) in tokens for byte in UTF8_BYTES)

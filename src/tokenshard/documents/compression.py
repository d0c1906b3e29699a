"""Decompressing a file, and converting its text to UTF-8."""

import codecs
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tokenshard.documents.base import (
    Fault,
)

_PIECE = 2**17
_MAGIC_BYTES = 6
_WINDOW_BITS = 31
"""The base-2 logarithm of the largest window accepted, as written by `zstd --long=31`."""
WIDE_MARKS = {  # UTF-32's mark begins with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "UTF-32-LE",
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
}


def _gzip(window_bits: int) -> Any:
    from isal import igzip_lib

    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)


def _zstd(window_bits: int) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: window_bits})


def _xz(window_bits: int) -> Any:
    import lzma

    return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=2**window_bits + 2**20)


def _bzip2(window_bits: int) -> Any:
    import bz2

    return bz2.BZ2Decompressor()


class Compression(NamedTuple):
    name: str
    magic: bytes
    """A pattern for a file's first bytes."""
    decompressor: Callable[[int], Any]


COMPRESSIONS = (
    Compression("gzip", rb"\x1f\x8b", _gzip),
    Compression("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _zstd),
    Compression("xz", rb"\xfd7zXZ\x00", _xz),
    Compression("bzip2", rb"BZh[1-9](1A|\x17r)", _bzip2),
)


def compression_of(head: bytes) -> Compression | None:
    return next((each for each in COMPRESSIONS if re.match(each.magic, head)), None)


class ContentError(Exception):
    """The rest of the file cannot be read."""

    def __init__(
        self, cause: str, remedy: str = "Fetch or compress the file again.", skippable: bool = False
    ) -> None:
        self.fault = Fault(0, cause, remedy, skippable)


def unpacked(
    file: BinaryIO, compression: Compression | None, window_bits: int = _WINDOW_BITS
) -> Iterator[bytes]:
    """Yield the content of every member of an archive, or of a plain file, in bounded pieces.

    The members are joined here because `bz2.open` and `lzma.open` treat a damaged member as the end
    of the file, and `igzip.open` drops what it decoded before an error.
    """
    pieces = iter(partial(file.read, _PIECE), b"")
    if compression is None:
        yield from pieces
        return
    for data in pieces:
        while data := data.lstrip(b"\0"):  # Tapes and some tools pad with zeros.
            if len(data) >= _MAGIC_BYTES and compression_of(data) != compression:
                raise ContentError(
                    f"the {compression.name} archive is damaged (other bytes follow)"
                )
            member = compression.decompressor(window_bits)
            while not member.eof:
                starved = member.needs_input and not (data := data or next(pieces, b""))
                try:
                    piece, data = member.decompress(data, _PIECE), b""
                except MemoryError:
                    raise
                except Exception as error:  # The libraries' errors have no common base.
                    cause = f"the {compression.name} archive is damaged ({error})"
                    raise ContentError(cause) from error
                if piece:
                    yield piece
                elif starved and not member.eof:
                    raise ContentError("the archive is cut short")
            data = member.unused_data


def as_utf8(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Convert text that starts with the byte-order mark of UTF-16 or UTF-32; pass other text on."""
    head = b""
    while len(head) < 4 and (piece := next(pieces, b"")):
        head += piece
    mark = next(filter(head.startswith, WIDE_MARKS), None)
    if mark is None:
        yield from chain([head], pieces)
        return
    encoding = WIDE_MARKS[mark]
    try:
        for text in codecs.iterdecode(chain([head[len(mark) :]], pieces), encoding):
            yield text.encode()
    except UnicodeDecodeError as error:
        yield error.object[: error.start].decode(encoding).encode()
        raise ContentError(f"invalid {encoding[:6]}", "Save the file as UTF-8.", True) from error


def window_bytes(path: Path, compression: Compression | None) -> int:
    """Return the smallest window with which a zstd or xz archive starts to decompress.

    The rest of the archive is assumed to need no larger a window. Other files count as 0.
    """
    if compression and compression.name in ("zstd", "xz"):
        for bits in range(20, _WINDOW_BITS + 1):
            with path.open("rb") as file, suppress(ContentError):
                next(unpacked(file, compression, bits), None)
                return 1 << bits
    return 0

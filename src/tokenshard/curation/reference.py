"""Plain twins of the kernels. They define the answers, and the tests compare the two."""

import re
from collections.abc import Hashable, Iterable, Sequence
from unicodedata import normalize

from tokenshard.curation.contamination import RUN_WORDS, SHORTEST_WORDS
from tokenshard.curation.signatures import BANDS, ROWS, SHINGLE_WORDS
from tokenshard.curation.words import ALONE, MARK, SIGN, letters

_WRAP = 2**64
_FACTORS = 0x87C37B91114253D5, 0x4CF5AD432745937F


def words(text: str, symbols: bool = False) -> list[str]:
    text = normalize("NFC", text)
    found, alone = [""], False
    for at, entry in enumerate(letters(symbols)[list(map(ord, text))].tolist()):
        operand = "=" if found[-1] and not alone else "[=(0-9A-Za-z]"
        counts = entry and (not entry & SIGN or re.match(operand, text[at + 1 : at + 2]))
        if not counts or entry & ALONE or (alone and not entry & MARK):
            found.append("")
            alone = bool(counts and entry & ALONE)
        if counts:
            found[-1] += chr(entry & ~(ALONE | MARK | SIGN))
    return [word for word in found if word]


def runs(found: Sequence[str], length: int) -> list[tuple[str, ...]]:
    return [tuple(found[i : i + length]) for i in range(len(found) - length + 1)]


def shingles(text: str) -> set[tuple[str, ...]]:
    found = words(text, symbols=True)
    return set(runs(found, min(SHINGLE_WORDS, len(found)))) if found else set()


def digest(text: str) -> tuple[int, int]:
    """Return the text's MurmurHash3, in the 128-bit variant for x64, with seed 0."""
    data = text.encode()
    state = [0, 0]
    for start in range(0, len(data) + 1, 16):
        for half, (stir, turn, added) in enumerate([(31, 27, 0x52DCE729), (33, 31, 0x38495AB5)]):
            block = int.from_bytes(data[start + 8 * half : start + 8 * half + 8], "little")
            state[half] ^= _rotate(block * _FACTORS[half], stir) * _FACTORS[1 - half] % _WRAP
            if start + 16 <= len(data):
                state[half] = ((_rotate(state[half], turn) + state[1 - half]) * 5 + added) % _WRAP
    low, high = (half ^ len(data) for half in state)
    low, high = _mix(low + high), _mix(low + 2 * high)
    return (low + high) % _WRAP, (low + 2 * high) % _WRAP


def bands(text: str) -> list[int]:
    hashes = [_hash(_hash(map(ord, word)) for word in shingle) for shingle in shingles(text)]
    hashes = hashes or [digest(normalize("NFC", text))[0]]
    minima = [
        min((value >> 32 * (k % 2)) * factor % 2**32 for value in hashes)
        for k, factor in enumerate(_mix(k + 1) | 1 for k in range(BANDS * ROWS))
    ]
    return [_hash(minima[band * ROWS : (band + 1) * ROWS]) for band in range(BANDS)]


def copies(signed: Iterable[Sequence[Hashable]]) -> dict[int, tuple[int, bool]]:
    """Map each copy to the document that it matched, and to whether the match is only near.

    Each document's keys are its digest, followed by any bands.
    """
    first: dict[tuple[int, Hashable], int] = {}
    found = {}
    for number, keys in enumerate(signed):
        same, *similar = (first.setdefault(key, number) for key in enumerate(keys))
        if same < number:
            found[number] = same, False
        elif min(similar, default=number) < number:
            found[number] = min(similar), True
    return found


def matched_items(items: Iterable[str], texts: Iterable[str]) -> list[int]:
    """Return, for each text, the item of the longest run that ends first in it, or -1."""
    index: dict[tuple[str, ...], int] = {}
    for number, found in enumerate(map(words, items)):
        if len(found) >= SHORTEST_WORDS:
            for run in runs(found, min(RUN_WORDS, len(found))):
                index.setdefault(run, number)

    def first_item(found: list[str]) -> int:
        for stop in range(len(found) + 1):
            for start in range(max(stop - RUN_WORDS, 0), stop):
                if (run := tuple(found[start:stop])) in index:
                    return index[run]
        return -1

    return [first_item(words(text)) for text in texts]


def _rotate(value: int, bits: int) -> int:
    value %= _WRAP
    return (value << bits | value >> 64 - bits) % _WRAP


def _mix(value: int) -> int:
    value %= _WRAP
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        value = (value ^ value >> 33) * factor % _WRAP
    return value ^ value >> 33


def _hash(values: Iterable[int]) -> int:
    state = 0
    for value in values:
        state = (state + value) * 0x9E3779B97F4A7C15 % _WRAP
    return _mix(state)

"""Counts and sizes as people write them."""

import re
from fractions import Fraction

_NUMBER = re.compile(r"(\d[\d_]*(?:\.\d*)?(?:e\+?\d{1,2})?)\s*([a-z]*)", re.IGNORECASE | re.ASCII)
THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}\.000")
"""100.000 is a hundred to some people, and a hundred thousand to others."""
_COUNTS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_SIZES = {"": 1, "b": 1} | {
    letter + tail: 1024**power
    for power, letter in enumerate("kmgt", start=1)
    for tail in ("", "b", "ib")
}


def _parse(value: object, scales: dict[str, int]) -> Fraction | None:
    match = _NUMBER.fullmatch(str(value).strip())
    if match is None or match[2].lower() not in scales:
        return None
    return Fraction(match[1].replace("_", "")) * scales[match[2].lower()]


def parse_count(value: object) -> int:
    """Read `8B`, `23.5T`, `1e9` or `100_000_000`. Raises ValueError."""
    count = _parse(value, _COUNTS)
    if count is None or count.denominator != 1 or THOUSANDS_OR_DECIMALS.fullmatch(str(value)):
        raise ValueError(f"{value!r} is not a count; write a whole number, as in 5000, 8B or 1e9")
    return int(count)


def parse_size(value: object) -> int:
    """Read `512M` or `4G`, in powers of 1,024, as bytes. Raises ValueError."""
    size = _parse(value, _SIZES)
    if size is None:
        raise ValueError(f"{value!r} is not a size; write it as in 512M or 4G")
    return int(size)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _scaled(amount: float, step: int, names: list[str]) -> str:
    power = 0
    while amount >= step and power + 1 < len(names):
        amount /= step
        power += 1
    return f"{amount:.{1 if power else 0}f}{names[power]}"


def format_count(count: float) -> str:
    return _scaled(count, 1000, ["", "K", "M", "B", "T"])


def format_size(size: float) -> str:
    return _scaled(size, 1024, [" B", " KiB", " MiB", " GiB", " TiB"])


def format_amount(amount: float, unit: str) -> str:
    return format_size(amount) if unit == "bytes" else f"{format_count(amount)} {unit}"


def format_duration(seconds: float) -> str:
    """Write a time with no more precision than a person wants, as in `42 s` or `1 h 20 min`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 10:
        return f"{minutes} min {rest} s" if minutes else f"{rest} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"

"""Filling in the page. Every value is escaped, and the page may load and run nothing."""

import base64
from pathlib import Path

import jinja2
import numpy as np

from tokenshard.audit.byte_counts import TOLERANCE
from tokenshard.report import plots
from tokenshard.report.facts import Facts
from tokenshard.units import format_size

_MARKS = {"\n": "↵", "\t": "⇥", "\r": "␍", " ": "·"}


def render(facts: Facts, drawn: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "percent": lambda share, digits=1: "–" if share is None else f"{share:.{digits}%}",
        "ratio": lambda value: "–" if value is None else f"{value:.3f}",
        "percentile": lambda values, at: int(np.percentile(values, at)) if len(values) else 0,
        "size": format_size,
        "visible": _visible,
        "legible": _legible,
        "colour": plots.colour,
    }
    images = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        for name, svg in drawn.items()
    }
    template = environment.get_template("page.html.jinja")
    return template.render(facts=facts, images=images, tolerance=TOLERANCE)


def _legible(tokens: list[bytes]) -> list[tuple[bytes, int]]:
    """Join tokens that split a character. Return each group's bytes and its number of tokens."""
    groups: list[tuple[bytes, int]] = []
    for token in tokens:
        continues = groups and token and token[0] & 0xC0 == 0x80
        before, count = groups.pop() if continues else (b"", 0)
        groups.append((before + token, count + 1))
    return groups


def _visible(text: str | bytes) -> str:
    """Show white space as symbols, and escape partial or unprintable characters."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    return "".join(_MARKS.get(c) or (c if c.isprintable() else ascii(c)[1:-1]) for c in text)

"""The JSONL scanner against Python's `json`, on seeded, mutated lines."""

import codecs
import json
import os
import random
import re

import numpy as np
import pytest

from tokenshard.documents import Batch, Reading, _jsonl
from tokenshard.documents.jsonl import parse_lines

CASES = int(os.environ.get("FUZZ_CASES", 1000))
STRING_PIECES = [
    *("a", "text", " ", "x" * 31, "y" * 57, "é", "語", "😀", "\u2028", "\x7f", "/", "\U0010ffff"),
    *(r"\n", r"\t", r"\"", r"\\", r"\/", r"\b", r"\f", r"\r", r"\u0000", r"\u00E9", r"\u8a9e"),
    *(r"\ud83d\ude00", r"\ud83d", r"\uDE00", r"\udbff\udfff", r"\ud7ff", r"\ue000", r"\u07ff"),
]
SCALARS = ["0", "-0", "12", "1.5", "-1e9", "2E-3", "true", "false", "null", "NaN", "-Infinity"]
KEYS = ['"text"', '"text"', r'"te\u0078t"', '"tex"', '"texts"', '""']
SPLICES = [
    *(bytes([byte]) for byte in b'{}[]",:\\u01-+.eE \t\r\n\0\x1f\x0c'),
    *(bytes([byte]) for byte in b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xe0\xed\xf0\xf4\xf5\xff"),
    *(b"\xed\xa0\x80", b"\xe0\x9f\xbf", b"\xf0\x8f\xbf\xbf", b"\xf4\x90\x80\x80", b"\xc1\xbf"),
    *(codecs.BOM_UTF8, b"\\u", b""),
]


def string(rng):
    return '"' + "".join(rng.choices(STRING_PIECES, k=rng.randrange(8))) + '"'


def value(rng, depth):
    kind = rng.randrange(6 if depth < 3 else 4)
    if kind < 4:
        return string(rng) if kind else rng.choice(SCALARS)
    if kind == 4:
        return "[" + ",".join(value(rng, depth + 1) for _ in range(rng.randrange(3))) + "]"
    return members(rng, depth + 1)


def members(rng, depth):
    pairs = [f"{rng.choice(KEYS)}: {value(rng, depth)}" for _ in range(rng.randrange(5))]
    return "{" + rng.choice([",", " ,\t"]).join(pairs) + "}"


def mutated_line(rng):
    line = bytearray((members(rng, 1) if rng.random() < 0.9 else value(rng, 0)).encode())
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        at = rng.randrange(len(line) + 1)
        line[at : at + rng.choice([0, 0, 1, 1, 3, 1000])] = rng.choice(SPLICES)
    return bytes(line)


def reference(data):
    """The texts, the indexes of bad lines, and the number of lone surrogates."""
    texts, bad, surrogates = [], [], 0
    for index, line in enumerate(data.split(b"\n")):
        line = line.removeprefix(codecs.BOM_UTF8)
        if not line.strip(b" \t\r"):
            continue
        try:
            text, count = re.subn("[\ud800-\udfff]", "\ufffd", json.loads(line.decode())["text"])
        except (ValueError, KeyError, TypeError):
            bad.append(index)
        else:
            texts.append(text)
            surrogates += count
    return texts, bad, surrogates


def scan(data, simd):
    buffer = np.frombuffer(data + b'"' * _jsonl.SPARE_BYTES, np.uint8).copy()  # No byte to spare.
    text, offsets, _, surrogates, faults, *_ = _jsonl.scan(buffer.data, len(data), b"text", simd)
    texts = Batch(text, offsets).texts()
    return texts, [fault[0] for fault in faults], surrogates


@pytest.mark.parametrize("simd", [True, False])
def test_mutated_lines(simd):
    rng = random.Random(0)
    for _ in range(5 * CASES):
        data = b"\n".join(mutated_line(rng) for _ in range(rng.randrange(4)))
        assert scan(data, simd) == reference(data), data


@pytest.mark.parametrize("simd", [True, False])
def test_utf8_at_every_alignment(simd):
    rng = random.Random(1)
    edges = (
        b"a\x80\x8f\x90\x9f\xa0\xbf" * 3 + b"\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    )
    for _ in range(10 * CASES):
        lead = bytes([rng.randrange(0x80, 0x100)])
        content = b"a" * rng.randrange(64) + lead + bytes(rng.choices(edges, k=rng.randrange(5)))
        data = b'{"text":"' + content + b'"}'
        assert scan(data, simd) == reference(data), data


def test_nested_text_and_other_fields():
    rng = random.Random(2)
    keys = ['"a"', '"a"', '"b"', '"b"', '"a.b"', r'"\u0062"', '""']

    def nested(depth):
        if depth and (depth == 3 or rng.random() < 0.5):
            return string(rng) if rng.random() < 0.7 else rng.choice(['[{"b":"x"}]', *SCALARS[:9]])
        pairs = (f"{rng.choice(keys)} : {nested(depth + 1)}" for _ in range(rng.randrange(4)))
        return "{" + " ,".join(pairs) + "}"

    for _ in range(CASES):
        lines = [nested(0) for _ in range(rng.randrange(1, 12))]
        field, expected = rng.choice(["a.b", "a.b.a", "a.", "a"]), []
        for number, line in enumerate(map(json.loads, lines)):
            text = line
            for key in [field] if field in line else field.split("."):
                text = text.get(key) if isinstance(text, dict) else None
            if isinstance(text, str):
                fields = {name: line[name] for name in ("a", "b") if name in line}
                expected.append((number, re.sub("[\ud800-\udfff]", "\ufffd", text), fields))
        data = "\n".join(lines).encode()
        buffer = np.frombuffer(data + bytes(_jsonl.SPARE_BYTES), np.uint8).copy()
        parsed = parse_lines(buffer.data, len(data), Reading(field, fields=("a", "b")), None)
        fields = [
            {name: json.loads(value) for name, value in row.items() if value}
            for row in parsed.fields.to_pylist()
        ]
        assert list(zip(parsed.numbers, parsed.batch.texts(), fields, strict=True)) == expected

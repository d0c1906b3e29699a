"""Text that strains byte-level pre-tokenizers."""

import random

EVERY_CHARACTER = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]

_ASCII = [
    *["the", " the", " of", " and", "The", "HTTPServer", "camelCase", "a", "I", "s", "ll", "e"],
    *["'s", "'S", "'t", "'re", "'VE", "'ll", "'Ll", "'d", "'m", "'", "''", "'r", "\t's"],
    *[" ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\r", "\t", "\x0b", "\x0c", " \n", "\n "],
    *["1", "23", "456", "7890", ".", ",", "...", "/", "//", "\n/", ";\n", "(", "_", ": ", "@["],
    *["`{", "\x00", "\x07", "\x1c", "\x7f", "<|endoftext|>"],
]
_WIDE = [
    *[
        "é",
        "e\u0301",
        "\u0301",
        "É",
        "ǅ",
        "ʰ",
        "ʕ",
        "'ſ",
        "’s",
        "—",
        "Привет",
        " мир",
        "中文",
        "、",
    ],
    *[
        "の",
        "한국",
        "नमस्ते",
        "ไทย",
        "٣",
        "½",
        "Ⅳ",
        "\U00011de0",
        "🙂",
        "\u200d",
        "\ufeff",
        "\U0010ffff",
    ],
    *["\x85", "\xa0", "\u2003", "\u2028", "\u3000", "\u180e", "\ufffd", "\u088f"],
]


def awkward_texts(count, seed=0):
    """Half are nearly all ASCII and long enough for the scanners' 64-byte windows."""
    rng = random.Random(seed)
    texts = [""]
    while len(texts) < count:
        parts = rng.sample(_ASCII, rng.randint(2, 20)) * 3
        parts += rng.sample(_WIDE, rng.choice([0, 0, 1, 20]))
        texts.append("".join(rng.choices(parts, k=rng.choice([1, 3, 10, 40, 120]))))
    return texts

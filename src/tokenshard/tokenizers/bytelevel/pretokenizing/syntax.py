"""Parsing a pattern into a tree, as the reference library's regex engine reads it.

Only syntax whose meaning is certain is accepted. The rest is left to `translation.py`.
"""

import re
from dataclasses import dataclass
from functools import reduce

from tokenshard.tokenizers.bytelevel.pretokenizing import charsets, unicode
from tokenshard.tokenizers.bytelevel.pretokenizing.charsets import EVERYTHING, CharSet
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Dialect


class NoTableError(Exception):
    """No table can match this pattern. The message completes the sentence "Its pattern ..."."""


@dataclass(frozen=True)
class Chain:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    branches: tuple["Node", ...]
    """The first that leads to a match wins."""


@dataclass(frozen=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None
    greedy: bool = True


@dataclass(frozen=True)
class Look:
    """A look-around. It consumes nothing, and tests `body` from `behind` characters back."""

    body: "Node"
    negated: bool = False
    behind: int = 0


Node = CharSet | Chain | Choice | Repeat | Look

_CHARACTER = re.compile(r"\\(?:x\{([0-9a-fA-F]{1,6})\}|x([0-7][0-9a-fA-F])|u([0-9a-fA-F]{4}))")
_CONTROLS = {"r": "\r", "n": "\n", "t": "\t", "f": "\f", "v": "\v"}
_PUNCTUATION = frozenset("!\"#$%&'()*+,-./:;=?@[\\]^_`{|}~ ")  # \< and \> can be anchors.
_QUANTIFIER = re.compile(r"(?:([*+?])|\{(\d{1,4})(,(\d{0,4}))?\})([+?]?)")
_SHORT_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
LIGATURES = re.compile("ss|st|ff|fi|fl", re.IGNORECASE)
_OTHER_CASES = {"k": "\N{KELVIN SIGN}", "s": "\N{LATIN SMALL LETTER LONG S}"}
_NEWLINE = CharSet.of("\n")
_START, _END = Look(EVERYTHING, negated=True, behind=1), Look(EVERYTHING, negated=True)


def parse(pattern: str, dialect: Dialect) -> Node:
    parser = _Parser(pattern, dialect)
    tree = parser.choice()
    if parser.at < len(pattern):
        raise parser.unknown()
    return tree


def extra_word_characters(dialect: Dialect, in_bracket: bool) -> str:
    """Return the word characters of a dialect that `unicode`'s class `word` lacks."""
    if dialect == "tiktoken":
        return "\u200c\u200d"
    return "" if in_bracket else "²³¹¼½¾"  # Outside brackets, Oniguruma has a table for Latin-1.


def widths(node: Node) -> tuple[float, float]:
    """Return the least and the greatest number of characters that `node` can consume."""
    match node:
        case CharSet():
            return 1, 1
        case Chain(parts):
            each = list(map(widths, parts))
            return sum(least for least, _ in each), sum(most for _, most in each)
        case Choice(branches):
            each = list(map(widths, branches))
            return min(least for least, _ in each), max(most for _, most in each)
        case Repeat(body, least, most):
            narrowest, widest = widths(body)
            return least * narrowest, float("inf") if most is None else most * widest
    return 0, 0


class _Parser:
    def __init__(self, pattern: str, dialect: Dialect) -> None:
        self.pattern, self.dialect, self.at = pattern, dialect, 0

    def unknown(self, start: int | None = None) -> NoTableError:
        start = self.at if start is None else start
        return NoTableError(f"uses {self.pattern[start : max(self.at, start + 4)]}")

    def take(self, *options: str) -> str:
        """Consume and return the first of `options` that comes next, or else the empty string."""
        found = next((each for each in options if self.pattern.startswith(each, self.at)), "")
        self.at += len(found)
        return found

    def choice(self) -> Node:
        branches = [self.chain()]
        while self.take("|"):
            branches.append(self.chain())
        return branches[0] if len(branches) == 1 else Choice(tuple(branches))

    def chain(self) -> Node:
        parts = []
        while self.pattern[self.at : self.at + 1] not in ("", "|", ")"):
            start = self.at
            parts.append(self.repeated(self.atom(), start))
        return parts[0] if len(parts) == 1 else Chain(tuple(parts))

    def repeated(self, body: Node, start: int) -> Node:
        if not (found := _QUANTIFIER.match(self.pattern, self.at)):
            return body
        self.at = found.end()
        short, low, comma, high, mode = found.groups()
        least, most = _SHORT_QUANTIFIERS.get(short) or (int(low), int(high) if high else None)
        most = most if short or comma else least
        # The engines differ on a repeat of nothing, and each simplifies nested repeats its own way.
        is_nested = isinstance(body, Repeat) and body.least != body.most
        if widths(body)[0] == 0 or is_nested or (most is not None and most < max(least, 1)):
            raise self.unknown(start)
        plain = Repeat(body, least, most)
        if self.dialect == "tokenizers" and not short and (mode == "+" or (mode and not comma)):
            return Repeat(plain, *_SHORT_QUANTIFIERS[mode])  # There, it repeats the repeat.
        if mode == "+":
            return self.possessive(plain, start)
        return Repeat(body, least, most, greedy=not mode)

    def possessive(self, node: Node, start: int) -> Node:
        """Rewrite a possessive repeat or atomic group with ordinary repeats and a look-ahead.

        A possessive run either reaches its greatest length, or ends where no more can match.
        """
        if isinstance(node, CharSet):
            return node
        if not (isinstance(node, Repeat) and isinstance(node.body, CharSet) and node.greedy):
            raise self.unknown(start)
        exhausted = Chain((node, Look(node.body, negated=True)))
        if node.most is None:
            return exhausted
        return Choice((Repeat(node.body, node.most, node.most), exhausted))

    def atom(self) -> Node:
        start = self.at
        if opening := self.take("(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?i:", "("):
            return self.group(opening, start)
        if self.take("["):
            return self.bracket()
        if self.take("."):
            return ~_NEWLINE
        if anchor := self.take("^", "$", r"\A", r"\z", r"\b"):
            return self.anchor(anchor)
        if self.pattern[self.at] in "*+?{":
            raise self.unknown()
        return self.escaped_class(in_bracket=False) or CharSet.of(self.character())

    def group(self, opening: str, start: int) -> Node:
        body = self.choice()
        if not self.take(")"):
            raise self.unknown(start)
        if opening == "(?i:":
            text = self.pattern[start + len(opening) : self.at - 1]
            # Beyond single ASCII letters, each engine folds case in its own way.
            if not text.isascii() or LIGATURES.search(text) or re.search(r"[\\(^$.{-]|&&", text):
                raise self.unknown(start)
            return _in_any_case(body)
        if opening == "(?>":
            return self.possessive(body, start)
        if opening in ("(?=", "(?!"):
            return Look(body, negated="!" in opening)
        if opening in ("(?<=", "(?<!"):
            branches = body.branches if isinstance(body, Choice) else (body,)
            sizes = list(map(widths, branches))
            if any(least != most for least, most in sizes):
                raise self.unknown(start)
            looks = tuple(Look(each, "!" in opening, int(widths(each)[0])) for each in branches)
            return Chain(looks) if "!" in opening else Choice(looks)
        return body

    def anchor(self, anchor: str) -> Node:
        if anchor == r"\b":
            word = self.word(in_bracket=False)
            ends = Chain((Look(word, behind=1), Look(word, negated=True)))
            return Choice((ends, Chain((Look(word), Look(word, negated=True, behind=1)))))
        if self.dialect == "tiktoken" or anchor[0] == "\\":
            return _START if anchor in ("^", r"\A") else _END
        if anchor == "$":
            return Look(~_NEWLINE, negated=True)
        return Choice((_START, Chain((Look(_NEWLINE, behind=1), Look(EVERYTHING)))))

    def bracket(self) -> CharSet:
        """Read what follows a `[`, up to its `]`."""
        start, negated = self.at - 1, self.take("^")
        if self.take(":"):
            raise self.unknown(start)
        operands: list[list[CharSet]] = [[]]
        while (found := self.take("]", "&&")) != "]":
            if found:
                operands.append([])
            else:
                operands[-1].append(self.bracket_item(is_first=not operands[-1]))
        if not all(operands):
            raise self.unknown(start)
        members = reduce(CharSet.__and__, map(charsets.union, operands))
        return ~members if negated else members

    def bracket_item(self, is_first: bool) -> CharSet:
        start = self.at
        if self.take("--", "~~", "||"):
            raise self.unknown(start)
        if self.take("["):
            return self.bracket()
        if members := self.escaped_class(in_bracket=True):
            return members
        if self.pattern.startswith("-", start) and not self.pattern.startswith("-]", start):
            if not is_first:
                raise self.unknown()
            return CharSet.of(self.character())
        first = last = self.character()
        is_range = not self.pattern.startswith("-]", self.at) and self.take("-")
        if is_range and (self.take("[", "-", "&&") or (last := self.character()) < first):
            raise self.unknown(start)
        return CharSet.between(ord(first), ord(last))

    def escaped_class(self, in_bracket: bool) -> CharSet | None:
        start = self.at
        found = re.compile(r"\\([sSdDwW])|\\([pP])\{(\^?)(\w+)\}").match(self.pattern, self.at)
        if not found:
            return None
        self.at = found.end()
        short, letter, caret, name = found.groups()
        members: CharSet | None
        if short in ("w", "W"):
            members = self.word(in_bracket)
        elif short:
            members = charsets.named("space" if short in "sS" else "Nd")
        elif unicode.is_category(name):
            members = charsets.named(name)
        else:
            members = charsets.script(name)
        if members is None:
            raise self.unknown(start)
        return ~members if (short or letter).isupper() != bool(caret) else members

    def word(self, in_bracket: bool) -> CharSet:
        return charsets.named("word") | CharSet.of(extra_word_characters(self.dialect, in_bracket))

    def character(self) -> str:
        if found := _CHARACTER.match(self.pattern, self.at):
            code = int(next(filter(None, found.groups())), 16)
            if code >= unicode.CODE_POINTS or 0xD800 <= code < 0xE000:
                raise self.unknown()
            self.at = found.end()
            return chr(code)
        start, escaped = self.at, self.take("\\")
        character = self.pattern[self.at : self.at + 1]
        if not character or (escaped and character not in _PUNCTUATION | _CONTROLS.keys()):
            raise self.unknown(start)
        self.at += 1
        return _CONTROLS.get(character, character) if escaped else character


def _in_any_case(node: Node) -> Node:
    """Return a case-insensitive version of `node`.

    `node` must be ASCII, and hold no look-around other than that of a possessive repeat.
    """
    match node:
        case CharSet(edges):
            runs = map(range, edges[::2], edges[1::2])
            letters = [chr(code).lower() for run in runs for code in run]
            cases = (each + each.upper() + _OTHER_CASES.get(each, "") for each in letters)
            return CharSet.of("".join(cases))
        case Chain(parts):
            return Chain(tuple(map(_in_any_case, parts)))
        case Choice(branches):
            return Choice(tuple(map(_in_any_case, branches)))
        case Repeat(body, least, most, greedy):
            return Repeat(_in_any_case(body), least, most, greedy)
    return Look(_in_any_case(node.body), node.negated, node.behind)

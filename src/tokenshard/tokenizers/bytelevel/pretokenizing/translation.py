"""A pattern that has no table, rewritten so that the `regex` module matches as the reference does.

The engines differ in Unicode version and in some syntax. Only constructs known to carry over
are let through, so a pattern is matched exactly or refused.
"""

import re
from functools import cache

import numpy as np
import regex

from tokenshard.tokenizers.bytelevel.pretokenizing import unicode
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Dialect
from tokenshard.tokenizers.bytelevel.pretokenizing.syntax import LIGATURES, extra_word_characters

_ESCAPE = r"\\[pP]\{[^}]*\}|\\x\{[0-9a-fA-F]{1,6}\}|\\x[0-7][0-9a-fA-F]|\\u[0-9a-fA-F]{4}|\\."
_IN_SET = re.compile(rf"{_ESCAPE}|\[\^?[\]:]?|--|\|\||~~|.", re.DOTALL)
_OUTSIDE = re.compile(
    rf"{_ESCAPE}|\[\^?\]?|\(\?(?:i?:|<?[=!]|>)?|\{{\d*,?\d*\}}[+?]?|[*+?][+?]?|.", re.DOTALL
)
_ASSERTIONS = ("^", "$", r"\b", r"\A", r"\z", "(?=", "(?!", "(?<")
_RANGE_OF_CLASS = re.compile(r"\\(?:[pP]\{[^}]*\}|[sSdDwW])-(?!\])|-(?:\\[pPsSdDwW]|\[)")
_CLASSES = {"s": "space", "d": "Nd", "w": "word"}
_ASCII_ALTERNATIVES = re.compile(r"[ -(*-\[\]-~]*\)")


class UnsupportedPatternError(ValueError):
    """A pattern cannot be translated. The message completes the sentence "The pattern ..."."""


def translate(pattern: str, dialect: Dialect) -> regex.Pattern[str]:
    parts: list[str] = []
    written: list[str] = []  # The token of the pattern that each part stands for.
    opened: list[int] = []  # Where in `parts` each open group or set starts.
    at = atom = sets = 0
    while at < len(pattern):
        token = (_IN_SET if sets else _OUTSIDE).match(pattern, at)[0]  # type: ignore[index]
        at += len(token)
        part = _translate(token, pattern[at:], dialect, in_set=sets > 0)
        if not sets and token[0] in "*+?{" and "".join(written[atom:]).startswith(_ASSERTIONS):
            raise _unsupported("".join(written[atom:]) + token)
        written.append(token)
        if token[0] == "[" or (token[0] == "(" and not sets):
            opened.append(len(parts))
            sets += token[0] == "["
        elif token == ("]" if sets else ")") and opened:
            atom = opened.pop()
            sets -= token == "]"
        elif (
            not sets
            and dialect == "tokenizers"
            and re.fullmatch(r"\{\d+,?\d*\}\+|\{\d+\}\?", token)
        ):
            parts.insert(atom, "(?:")  # There, a second quantifier applies to the first.
            written.insert(atom, "")
            part = f"{token[:-1]}){token[-1]}"
        else:
            atom = len(parts)
        parts.append(part)
    try:
        return regex.compile("(?-f)" + "".join(parts), regex.VERSION1)
    except (regex.error, OverflowError, RecursionError) as error:
        raise UnsupportedPatternError(f"is not valid ({getattr(error, 'msg', error)})") from error


def _translate(token: str, rest: str, dialect: Dialect, in_set: bool) -> str:
    if in_set and _RANGE_OF_CLASS.match(token + rest):
        raise _unsupported(token + rest[:2])
    if token[0] == "\\":
        return _escape(token, dialect, in_set)
    if token in ("(?", "[:", "[^:", "[]", "[^]", "--", "||", "~~", "{,}") or token[:2] == "{,":
        raise _unsupported(token + rest[:1])
    if token == "(?i:":
        # Beyond single ASCII letters, each engine folds case in its own way.
        body = _ASCII_ALTERNATIVES.match(rest)
        if not body or LIGATURES.search(body[0]) or re.search(r"[(^iI-]", body[0]):
            raise _unsupported(token + rest[: body.end() if body else 8])
    if token in ("^", "$") and not in_set:
        if dialect == "tiktoken":
            return {"^": r"\A", "$": r"\Z"}[token]
        return {"^": r"(?:\A|(?<=\n)(?!\Z))", "$": r"(?=\n|\Z)"}[token]
    return token


def _escape(token: str, dialect: Dialect, in_set: bool) -> str:
    letter = token[1:2]
    if letter in ("p", "P") and len(token) > 2:
        name = token[3:-1]
        return _negate(_property(name.removeprefix("^")), (letter == "P") != name.startswith("^"))
    if letter.lower() in _CLASSES:
        found = _class(_CLASSES[letter.lower()], rf"\{letter.lower()}")
        if letter.lower() == "w":
            found = f"[{found}{extra_word_characters(dialect, in_set)}]"
        return _negate(found, letter.isupper())
    if letter in ("x", "u") and len(token) > 2:
        return rf"\U{int(token[2:].strip('{}'), 16):08x}"
    if letter == "b" and not in_set:
        word = _escape(r"\w", dialect, in_set)
        return f"(?:(?<={word})(?!{word})|(?<!{word})(?={word}))"
    if letter in ("A", "z") and not in_set:
        return {"A": r"\A", "z": r"\Z"}[letter]
    if letter.isascii() and letter.isalnum() and letter not in "rntfv":
        raise _unsupported(token)
    return token


def _property(name: str) -> str:
    if unicode.is_category(name):
        return _class(name, rf"\p{{{name}}}")
    if not re.fullmatch(r"[\w -]+", name):  # The module would take it for plain text.
        raise _unsupported(rf"\p{{{name}}}")
    try:
        script = regex.compile(rf"\p{{Script={name}}}").pattern
    except regex.error:
        raise _unsupported(rf"\p{{{name}}}") from None
    return f"[{script}--{_property('Cn')}]"


@cache
def _class(table: str, native: str) -> str:
    """Return the `regex` module's own fast class, corrected where it differs from our table."""
    ours, theirs = unicode.members(table), np.zeros(unicode.CODE_POINTS, np.bool_)
    for run in regex.finditer(f"{native}+", unicode.every_code_point()):
        theirs[run.start() : run.end()] = True
    if surplus := unicode.spell(theirs & ~ours):
        native = f"[{native}--[{surplus}]]"
    return f"[{native}{unicode.spell(ours & ~theirs)}]"


def _negate(members: str, negated: bool) -> str:
    return f"[^{members}]" if negated else members


def _unsupported(construct: str) -> UnsupportedPatternError:
    return UnsupportedPatternError(f"uses {construct}, on which regex engines do not agree")

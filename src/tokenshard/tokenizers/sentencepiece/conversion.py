"""A SentencePiece model as a tokenizer.json that gives the same ids in the tokenizers library.

Both libraries can apply a model's table of normalization rules, but not alike. SentencePiece
takes the longest rule at each place. The tokenizers library looks up a short grapheme as a whole,
takes the shortest rule and drops the rest of the grapheme; in a longer one it finds no rule of
several characters. So we let it look up single characters only. Each rule of several characters
composes them, so NFC does that part, between barriers that keep it from composing anything else.
"""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokenshard import files
from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.base import META_SPACE
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files.tokenizer_json import Json
from tokenshard.tokenizers.bytelevel.pretokenizing import nfc
from tokenshard.tokenizers.sentencepiece import escaping
from tokenshard.tokenizers.sentencepiece.vocabulary import Piece

_BARRIER, _GAP = "\ufdd0\ufdd1", "\ufdd2\ufdd3"
"""Pairs of noncharacters. Where the text holds such a pair, one is put inside it too, so that
taking them out restores the text."""
_JOINERS = (
    r"\p{M}\x{1AB0}-\x{1AFF}"  # Some marks of this block are newer than the regex engine's tables.
    r"\x{200C}\x{200D}\x{E33}\x{EB3}\x{1F3FB}-\x{1F3FF}\x{E0020}-\x{E007F}"
)
"""The characters that continue a grapheme, apart from those that the rules name."""
_ANY = r"[\s\S]"


def write(model_path: Path, path: Path) -> None:
    model = ModelProto.FromString(model_path.read_bytes())
    document = {
        **tokenizer_json.opening(_pieces(model, Piece.CONTROL, Piece.UNKNOWN)),
        "normalizer": {"type": "Sequence", "normalizers": list(_normalizers(model))},
        "pre_tokenizer": _symbol_splitter(model),
        "post_processor": None,
        "decoder": {"type": "Sequence", "decoders": list(_decoders(model))},
        "model": _model(model),
    }
    files.write_bytes(path, json.dumps(document, ensure_ascii=False).encode() + b"\n")


def difference(model_path: Path) -> str | None:
    """Return a reason, if any, why the tokenizer.json could give other ids than the model."""
    model = ModelProto.FromString(model_path.read_bytes())
    spec, pieces = model.normalizer_spec, _pieces(model, Piece.NORMAL, Piece.USER_DEFINED)
    normal, symbols = _pieces(model, Piece.NORMAL), _pieces(model, Piece.USER_DEFINED)
    scores = [model.pieces[index].score for text, index in normal.items() if len(text) > 1]
    normalize = _normalizer(spec.precompiled_charsmap)
    reasons = {
        "it gives the same ids only for a BPE or character model": (
            model.trainer_spec.model_type not in (TrainerSpec.BPE, TrainerSpec.CHAR)
        ),
        "some pieces have equal scores, and it merges those in another order": (
            len(set(scores)) < len(scores)
        ),
        "the model has normalization rules of its own": (
            spec.precompiled_charsmap and "nfk" not in spec.name and not escaping.is_used(model)
        ),
        "it normalizes user-defined symbols": any(
            normalize(text) != text or "  " in text for text in symbols
        ),
        "it adds no final space to a text that normalizing empties": (
            spec.add_dummy_prefix and model.trainer_spec.treat_whitespace_as_suffix
        ),
        "the model has unused pieces": _pieces(model, Piece.UNUSED),
        "some pieces hold characters that are not pieces": set("".join(normal)) - pieces.keys(),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _normalizer(table: bytes) -> Callable[[str], str]:
    """Return a function that applies these rules, and leaves spaces alone."""
    spaces = ["add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces"]
    spec = {"precompiled_charsmap": table, **dict.fromkeys(spaces, False)}
    library = SentencePieceNormalizer(
        model_proto=ModelProto(normalizer_spec=spec).SerializeToString()
    )
    return lambda text: str(library.normalize(text))


def _pieces(model: ModelProto, *types: int) -> dict[str, int]:
    return {piece.piece: index for index, piece in enumerate(model.pieces) if piece.type in types}


def _model(model: ModelProto) -> Json:
    [unknown] = _pieces(model, Piece.UNKNOWN)
    normal = _pieces(model, Piece.NORMAL)
    by_score = sorted(normal, key=lambda text: -model.pieces[normal[text]].score)
    halves = ((text[:cut], text[cut:]) for text in by_score for cut in range(1, len(text)))
    return {
        "type": "BPE",
        "unk_token": unknown,
        "fuse_unk": True,
        "byte_fallback": model.trainer_spec.byte_fallback,
        "ignore_merges": any(len(text) > 1 for text in _pieces(model, Piece.USER_DEFINED)),
        "vocab": _pieces(model, *Piece.Type.values()),
        "merges": [(left, right) for left, right in halves if left in normal and right in normal],
    }


def _symbol_patterns(model: ModelProto) -> list[str]:
    return list(map(_escaped, sorted(_pieces(model, Piece.USER_DEFINED), key=len, reverse=True)))


def _symbol_splitter(model: ModelProto) -> Json | None:
    """A user-defined symbol becomes a pretoken, which `ignore_merges` then takes whole.

    It would also take the text `<s>` or `<0x41>` between two symbols, so that is cut in two.
    """
    if all(len(text) == 1 for text in _pieces(model, Piece.USER_DEFINED)):
        return None
    reserved = _pieces(model, Piece.CONTROL, Piece.UNKNOWN, Piece.BYTE)
    cuts = (rf"{_escaped(text[:-1])}(?={_escaped(text[-1])}\z)" for text in reserved)
    patterns = "|".join(_symbol_patterns(model)), rf"\A(?:{'|'.join(cuts)})"
    return {"type": "Sequence", "pretokenizers": list(map(tokenizer_json.split_step, patterns))}


def _replace(content: str, **pattern: str) -> Json:
    return {"type": "Replace", "pattern": pattern, "content": content}


def _normalizers(model: ModelProto) -> Iterator[Json]:
    spec, as_suffix = model.normalizer_spec, model.trainer_spec.treat_whitespace_as_suffix
    space = META_SPACE if spec.escape_whitespaces else " "
    if spec.add_dummy_prefix and not as_suffix:
        yield {"type": "Prepend", "prepend": " "}
    yield from _rules(model)
    if spec.remove_extra_whitespaces:
        leading = "" if spec.add_dummy_prefix and not as_suffix else r"\A +|"
        yield _replace("", Regex=rf"{leading}(?<= ) +")
    yield _replace(space, String=" ")
    if spec.remove_extra_whitespaces:
        yield _replace("", Regex=rf"(?<!{space}){space}+\z")
    if spec.add_dummy_prefix and as_suffix:
        yield _replace(space, Regex=rf"(?<={_ANY})\z")


def _decoders(model: ModelProto) -> Iterator[Json]:
    yield from (_replace(" ", String=META_SPACE), {"type": "ByteFallback"}, {"type": "Fuse"})
    if model.normalizer_spec.add_dummy_prefix and not model.trainer_spec.treat_whitespace_as_suffix:
        yield {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    if escaping.is_used(model):
        yield from (_replace(old, String=new) for old, new in reversed(escaping.RULES))


def _rules(model: ModelProto) -> Iterator[Json]:
    if not (table := model.normalizer_spec.precompiled_charsmap):
        return
    if escaping.is_used(model):
        yield from (_replace(new, String=old) for old, new in escaping.RULES)
        return
    trie = _Trie(table)
    sequences = trie.pattern(trie.root, first=True)
    joiners = _JOINERS + _ranges({*trie.followers, _BARRIER[1], _GAP[1]})
    if sequences:
        units = [*_symbol_patterns(model), f"(?={_ANY}[{joiners}])(?:{sequences}|{_ANY})"]
        yield _replace(_BARRIER, Regex=rf"(?:{'|'.join(units)})\K")
    yield _replace(_GAP, Regex=rf"(?<={_ANY})(?=[{joiners}])|(?<=\r)(?=\n)")
    yield {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}
    yield _replace("", String=_GAP)
    if sequences:
        yield from _new_compositions(trie, _normalizer(table))
        yield from ({"type": "NFC"}, _replace("", String=_BARRIER))


def _new_compositions(trie: "_Trie", normalize: Callable[[str], str]) -> Iterator[Json]:
    """Yield replacements for the compositions that the library's NFC, from Unicode 9, lacks.

    The scripts added since then lie between U+10000 and U+1CFFF.
    """
    keys = [key for key in trie.keys(trie.root, "\U00010000", "\U0001cfff") if len(key) > 1]
    composed = dict(zip(keys, nfc.normalize(Batch.from_texts(keys)).texts(), strict=True))
    for key in sorted(keys, key=len, reverse=True):
        if composed[key] != normalize(key):
            yield _replace(normalize(key), String=key)


class _Trie:
    """The keys of a table of rules, which is a darts-clone double array over UTF-8."""

    def __init__(self, table: bytes) -> None:
        units = np.frombuffer(table, "<u4", int.from_bytes(table[:4], "little") // 4, 4)
        places = np.arange(len(units))
        self._bases = (places ^ ((units >> 10) << ((units & 512) >> 6))).tolist()
        self._ends_key = (units & 256).astype(bool).tolist()
        self._edges: dict[int, list[tuple[int, int]]] = defaultdict(list)
        labels = units & 0x800000FF
        for place in places[(labels > 0) & (labels < 256)].tolist():
            self._edges[place ^ (byte := int(labels[place]))].append((byte, place))
        self.root = self._bases[0]
        self.followers: set[str] = set()
        """The characters that `pattern` has met after a key's first."""
        self.pattern = cache(self._pattern)

    def _steps(self, base: int, begun: bytes = b"") -> Iterator[tuple[str, int]]:
        """Yield each character that leads on from a node, and the place that it leads to."""
        for byte, place in self._edges.get(base, ()):
            spelled = begun + bytes([byte])
            if len(spelled) == 1 + sum(spelled[0] >= lead for lead in (0xC0, 0xE0, 0xF0)):
                yield spelled.decode(), place
            else:
                yield from self._steps(self._bases[place], spelled)

    def keys(self, base: int, lowest: str = "\0", highest: str = "\U0010ffff") -> Iterator[str]:
        """Yield the keys whose first character lies within these bounds."""
        for character, place in self._steps(base):
            if lowest <= character <= highest:
                yield from [character] * self._ends_key[place]
                yield from (character + rest for rest in self.keys(self._bases[place]))

    def _pattern(self, base: int, first: bool = False) -> str:
        """Return a pattern for the rest of the longest key from this node.

        With `first`, the pattern matches only keys of several characters.
        """
        branches: dict[str, set[str]] = defaultdict(set)
        for character, place in self._steps(base):
            rest = self.pattern(self._bases[place])
            if not first:
                self.followers.add(character)
                branches[f"(?:{rest})?" if rest and self._ends_key[place] else rest].add(character)
            elif rest:
                branches[rest].add(character)
        choices = [f"[{_ranges(branches[rest])}]{rest}" for rest in sorted(branches)]
        return f"(?:{'|'.join(choices)})" if choices[1:] else "".join(choices)


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):X}}}" for character in text)


def _ranges(characters: Iterable[str]) -> str:
    """Spell a set of characters as the inside of a class."""
    codes = np.array(sorted(map(ord, characters)))
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return "".join(
        "-".join(_escaped(chr(code)) for code in sorted({run[0], run[-1]})) for run in runs
    )

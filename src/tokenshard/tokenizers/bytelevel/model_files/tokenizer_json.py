"""Reading and writing the tokenizers library's files: tokenizer.json, vocab.json and merges.txt."""

import io
import json
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec

from tokenshard import files
from tokenshard.errors import InputError
from tokenshard.tokenizers.base import UnsupportedError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.model_files._listing import Listing, lift
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Family, Grammar
from tokenshard.tokenizers.bytelevel.pretokenizing.pretokenizer import Pretokenizer
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS, AddedToken, Pairs, Vocabulary

Json = dict[str, Any]

MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What reading JSON of the wrong shape raises."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the errors that JSON of the wrong shape causes into an InputError about `path`."""
    try:
        yield
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path}: this tokenizer is damaged ({cause}).\nFetch or train it again."
        ) from error


def read(path: Path) -> Vocabulary:
    try:
        return parse(read_document(path), path)
    except UnsupportedError as reason:
        raise InputError(f"{path}: {reason}.\nGive a byte-level BPE tokenizer.") from reason


def read_document(path: Path) -> Json:
    """Return the file's JSON. Where it can, a Listing stands for the model's vocab and merges."""
    try:
        with path.open("rb") as file:
            rest, listing = lift(file, MAX_IDS)
        document: Json = json.loads(rest.decode())
        if document["model"]["vocab"] == document["model"]["merges"] == 0:  # No key is repeated.
            document["model"] |= {"vocab": listing, "merges": listing}
            return document
    except MALFORMED:
        pass  # `read_json` reads any other model or layout, and reports any fault.
    return cast(Json, files.read_json(path))


def listing_of(document: Json) -> Listing:
    model = document["model"]
    if isinstance(model["vocab"], Listing):
        return model["vocab"]
    alone = {"model": {"vocab": model["vocab"], "merges": model["merges"]}}
    return lift(io.BytesIO(json.dumps(alone, ensure_ascii=False).encode()), MAX_IDS)[1]


def parse(document: Json, path: Path) -> Vocabulary:
    with reading(path):
        check_model(document)
        normalizers = [step["type"] for step in steps(document.get("normalizer"), "normalizers")]
        if others := [name for name in normalizers if name != "NFC"]:
            raise UnsupportedError(f"it has a {others[0]} normalizer")
        splits, prefix_space = _splits(list(steps(document.get("pre_tokenizer"), "pretokenizers")))

        model, listing = document["model"], listing_of(document)
        vocabulary = vocabulary_of(document, listing, listing.byte_level_tokens())
        has_stand_in = model.get("unk_token") is not None or model.get("byte_fallback")
        if has_stand_in and min(map(listing.get, alphabet.spell(alphabet.UTF8_BYTES))) < 0:
            raise UnsupportedError("it has a stand-in for the bytes that it lacks")
        return replace(vocabulary, splits=splits, nfc=bool(normalizers), prefix_space=prefix_space)


def check_model(document: Json) -> None:
    if (kind := model_type(document)) != "BPE":
        raise UnsupportedError(f"it is a {kind} model")
    for option in ("continuing_subword_prefix", "end_of_word_suffix"):
        if document["model"].get(option):
            raise UnsupportedError(f"its model sets {option}")


def vocabulary_of(document: Json, listing: Listing, tokens: list[bytes] | None) -> Vocabulary:
    """Return the model and its added tokens, with nothing yet done to the text."""
    if tokens is None:
        raise UnsupportedError("two of its tokens share an id")
    if not tokens:
        raise ValueError("its vocabulary is empty")
    added = _added_tokens(document.get("added_tokens") or [], listing)
    special = [token for token in added if token["special"]]
    size = max((token["id"] + 1 for token in added), default=0)
    return Vocabulary(
        tokens=tokens + [b""] * (size - len(tokens)),
        merges=Pairs(listing.merges),
        special_tokens={token["content"]: token["id"] for token in special},
        ignore_merges=bool(document["model"].get("ignore_merges")),
        added_tokens={
            token["content"]: AddedToken(token["id"], bool(token["normalized"]))
            for token in added
            if not token["special"]
        },
        shadowing={token["content"]: bool(token["normalized"]) for token in special},
    )


def model_type(document: Json) -> str:
    """Return the model's type. Older files omit it, so it is inferred from the model's fields."""
    model = document["model"]
    signs = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram"}
    return _string(model.get("type") or next((signs[k] for k in signs if k in model), "WordLevel"))


def steps(component: Json | None, key: str) -> Iterator[Json]:
    """Yield a component's steps in order, flattening each Sequence."""
    if component is not None and component["type"] == "Sequence":
        for step in component[key]:
            yield from steps(step, key)
    elif component is not None:
        yield component


def stated_delimiters(document: Json) -> tuple[str | None, str | None]:
    """Return the special tokens that the post-processor would put before and after a text."""
    for step in steps(document.get("post_processor"), "processors"):
        if "cls" in step:
            return step["cls"][0], step["sep"][0]
        if template := step.get("single"):
            first, last = (template[end].get("SpecialToken", {}).get("id") for end in (0, -1))
            return first, last
    return None, None


def _splits(listed: list[Json]) -> tuple[list[str | Grammar], bool]:
    """Return the pre-tokenizers' patterns, and whether a space is put before the text."""
    digit_groups = split_step(patterns.DIGIT_GROUPS)
    if listed[1:] and listed[-2]["type"] == "ByteLevel" and listed[-1] == digit_groups:
        # In ByteLevel's alphabet, the only digits are those of ASCII.
        splits, prefix_space = _splits(listed[:-1])
        return [*splits, patterns.DIGIT_GROUPS.replace(r"\d", "[0-9]")], prefix_space
    if not listed or listed[-1]["type"] != "ByteLevel":
        raise UnsupportedError("its last pre-tokenizer is not ByteLevel")
    *others, byte_level = listed
    if others and byte_level["add_prefix_space"]:
        raise UnsupportedError("it adds a space to each pretoken")
    splits = [_split(step) for step in others]
    if byte_level.get("use_regex", True):
        splits.append(patterns.GPT2)
    return splits, bool(byte_level["add_prefix_space"])


def _split(step: Json) -> str | Grammar:
    if step["type"] == "Digits":
        return Grammar(Family.DIGITS, max_digits=1 if step["individual_digits"] else 0)
    if step["type"] != "Split" or "Regex" not in step["pattern"]:
        raise UnsupportedError(f"it has a {step['type']} pre-tokenizer")
    pattern = _string(step["pattern"]["Regex"])
    try:
        leaves_gaps = Pretokenizer(pattern).leaves_gaps
    except InputError as error:
        raise UnsupportedError("its pattern needs the library's own regex engine") from error
    keeps_matches = step["behavior"] == "Removed" and step["invert"]
    if step["behavior"] == "Isolated" or (keeps_matches and not leaves_gaps):
        return pattern
    raise UnsupportedError(f"it has a Split whose behavior is {step['behavior']}")


def _added_tokens(listed: list[Json], ids: Listing) -> list[Json]:
    """Check the added tokens and return them.

    The library numbers these itself, whatever the file says, so the file's ids must agree.
    """
    unused = len(ids)
    for token in listed:
        expected = ids.get(_string(token["content"]), unused)
        unused = max(unused, expected + 1)
        if type(token["id"]) is not int or token["id"] >= MAX_IDS:
            raise ValueError(f"ids must be whole numbers below {MAX_IDS:,}")
        if token["id"] != expected or not token["content"]:
            raise UnsupportedError("its added tokens are not numbered in order")
        for option in ("single_word", "lstrip", "rstrip"):
            if token[option] and not token["special"]:
                raise UnsupportedError(f"the added token {token['content']!r} sets {option}")
    return listed


def _string(value: str) -> str:
    """Return `value`, or raise if it is not a string of valid Unicode."""
    return value.encode().decode()


def split_step(pattern: str) -> Json:
    """Return the pre-tokenizer that keeps a pattern's matches and the gaps between them."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def special_token(text: str, index: int) -> Json:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": index, "content": text, **flags, "special": True}


def opening(special_tokens: Mapping[str, int]) -> Json:
    """Return the first keys of a tokenizer.json, up to its added tokens."""
    added = [special_token(text, index) for text, index in special_tokens.items()]
    return {"version": "1.0", "truncation": None, "padding": None, "added_tokens": added}


def write(vocabulary: Vocabulary, path: Path, companions: tuple[Path, Path] | None = None) -> None:
    """Write a tokenizer.json, of a vocabulary that `Vocabulary.from_merges` made.

    `companions` are the paths of a merges.txt and a vocab.json to write too.
    """
    spelled = {token: alphabet.spell(token) for token in vocabulary.tokens}
    ids = {spelled[token]: index for index, token in enumerate(vocabulary.tokens) if token}
    ids |= vocabulary.special_tokens
    merges = [(spelled[left], spelled[right]) for left, right in vocabulary.merged_bytes()]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    byte_level["use_regex"] = False
    splits = [split_step(str(pattern)) for pattern in vocabulary.splits]
    document = {
        **opening(vocabulary.special_tokens),
        "normalizer": {"type": "NFC"} if vocabulary.nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]},
        "post_processor": None,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            **dict.fromkeys(["dropout", "unk_token"]),
            **dict.fromkeys(["continuing_subword_prefix", "end_of_word_suffix"]),
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": vocabulary.ignore_merges,
            "vocab": ids,
            "merges": merges,
        },
    }
    _write(path, msgspec.json.format(json.dumps(document, ensure_ascii=False), indent=2) + "\n")
    if companions:
        _write(companions[0], "\n".join(["#version: 0.2", *map(" ".join, merges)]) + "\n")
        _write(companions[1], json.dumps(ids, ensure_ascii=False) + "\n")


def read_merges(path: Path, vocab: Container[str] | None = None) -> list[tuple[str, str]]:
    """Read a merges.txt, in ByteLevel's spelling. Like the library, skip any `#version` line.

    Each line must merge two tokens of `vocab` into a third. Without a `vocab`, the tokens are
    the bytes and whatever the lines make.
    """
    merges = {}
    for number, line in enumerate(files.read_text(path).split("\n"), 1):
        if (line := line.removesuffix("\r")) and not line.startswith("#version"):
            left, _, right = line.partition(" ")
            merges[number] = left, right
    if vocab is None:
        made = filter(alphabet.unspell, map("".join, merges.values()))
        vocab = {*alphabet.spell(bytes(range(256))), *made}
    for number, (left, right) in merges.items():
        if not (left in vocab and right in vocab and left + right in vocab):
            raise InputError(
                f"{path}:{number}: this is not a merge of two known tokens into a third.\n"
                "Give the merges.txt of a byte-level BPE tokenizer, with its own vocab.json."
            )
    return list(merges.values())


def _write(path: Path, text: str) -> None:
    files.write_bytes(path, text.encode())

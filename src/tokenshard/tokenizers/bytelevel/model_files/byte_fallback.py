"""Reading a tokenizer.json that holds a SentencePiece BPE model, such as Llama 2's or Gemma's.

Merging starts from characters, and one that is not a token falls back to its bytes. The file
writes a space as "▁". We do the opposite, so the text needs no rewriting unless it holds a "▁".
"""

from dataclasses import replace

import numpy as np

from tokenshard.tokenizers.base import META_SPACE, UnsupportedError
from tokenshard.tokenizers.bytelevel import alphabet
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files._listing import Listing
from tokenshard.tokenizers.bytelevel.model_files.tokenizer_json import Json, steps
from tokenshard.tokenizers.bytelevel.vocabulary import Metaspace, Pairs, Vocabulary

_NFC = {"type": "NFC"}
_PREPEND = {"type": "Prepend", "prepend": META_SPACE}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": META_SPACE}


def applies(document: Json) -> bool:
    pretokenizers = steps(document.get("pre_tokenizer"), "pretokenizers")
    is_byte_level = any(step["type"] == "ByteLevel" for step in pretokenizers)
    return bool(document["model"].get("byte_fallback")) and not is_byte_level


def parse(document: Json) -> Vocabulary:
    tokenizer_json.check_model(document)
    if document["model"].get("ignore_merges"):
        raise UnsupportedError("its model sets ignore_merges as well as byte_fallback")
    normalizers = list(steps(document.get("normalizer"), "normalizers"))
    if nfc := normalizers[:1] == [_NFC]:
        del normalizers[0]
    if normalizers not in ([], [_REPLACE], [_PREPEND, _REPLACE], [_REPLACE, _PREPEND]):
        other = next((step for step in normalizers if step not in (_PREPEND, _REPLACE)), _PREPEND)
        raise UnsupportedError(f"it has a {other['type']} normalizer")
    scheme, splits = _pretokenizer(document, normalizers)

    listing = tokenizer_json.listing_of(document)
    vocabulary = tokenizer_json.vocabulary_of(document, listing, listing.metaspace_tokens())
    _check_tokens(vocabulary, listing)
    merges = listing.merges
    if splits:  # Cutting before each space is the same as never merging across one.
        starts_word = np.array([token[:1] == b" " for token in vocabulary.tokens])
        merges = merges[~starts_word[merges[:, 1]]]
    metaspace = Metaspace(
        byte_ids=_byte_ids(listing),
        in_normalizer=bool(normalizers),
        prepend=_PREPEND in normalizers,
        first_only=scheme == "first",
    )
    return replace(
        vocabulary,
        merges=Pairs(merges),
        nfc=nfc,
        prefix_space=scheme != "never",
        metaspace=metaspace,
    )


def _pretokenizer(document: Json, normalizers: list[Json]) -> tuple[str, bool]:
    """Return where a space is put before the text, and whether the text is cut at each space."""
    listed = list(steps(document.get("pre_tokenizer"), "pretokenizers"))
    if normalizers:  # They leave no space to split at.
        spaces = {"type": "Split", "pattern": {"String": " "}, "invert": False}
        listed = [step for step in listed if not spaces.items() <= step.items()]
        if not listed:
            return "never", False
    if not listed:
        raise UnsupportedError(f"it does not write spaces as {META_SPACE}")
    step = next((step for step in listed if step["type"] != "Metaspace"), listed[0])
    if step["type"] != "Metaspace" or step["replacement"] != META_SPACE:
        raise UnsupportedError(f"it has a {step['type']} pre-tokenizer")
    scheme = step.get("prepend_scheme", "always")
    # The library refuses, or reads in its own way, an old-style flag that says otherwise.
    agrees = step.get("add_prefix_space", True) or scheme == "never"
    is_known = scheme in ("always", "first", "never") and isinstance(step.get("split", True), bool)
    if listed[1:] or _PREPEND in normalizers or not (agrees and is_known):
        raise UnsupportedError("it has an unusual Metaspace pre-tokenizer")
    return scheme, step.get("split", True)


def _check_tokens(vocabulary: Vocabulary, listing: Listing) -> None:
    if listing.get(META_SPACE) < 0:
        raise UnsupportedError(f"{META_SPACE} is not one of its tokens")
    added = [text for text in (*vocabulary.added_tokens, *vocabulary.special_tokens) if " " in text]
    spelled = len(vocabulary.tokens) - vocabulary.tokens.count(b"")
    if spelled + sum(listing.get(text) >= 0 for text in added) < len(listing):
        raise UnsupportedError("some of its tokens are empty or hold a space")


def _byte_ids(listing: Listing) -> dict[int, int]:
    ids = {byte: index for byte in range(256) if (index := listing.get(f"<0x{byte:02X}>")) >= 0}
    for byte in set(alphabet.UTF8_BYTES) - ids.keys() - {ord(" ")}:
        if byte >= 0x80 or listing.get(chr(byte)) < 0:
            raise UnsupportedError(f"it has no token for the byte {byte:#04x}")
    is_byte = np.zeros(listing.size, np.bool_)
    is_byte[list(ids.values())] = True
    if np.take(is_byte, listing.merges).any():
        raise UnsupportedError("its byte tokens take part in merges")
    return ids

"""Mistral's tekken.json: ranks, a pattern and special tokens, read as mistral-common reads them."""

import binascii
import json
from pathlib import Path

from tokenshard import files
from tokenshard.tokenizers.bytelevel.model_files import _ranks, rank_file, tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files.ranked import Ranked
from tokenshard.tokenizers.bytelevel.model_files.tokenizer_json import Json
from tokenshard.tokenizers.bytelevel.vocabulary import MAX_IDS, Vocabulary

_UNLISTED_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)
"""The special tokens of files up to version 7, which do not list them."""


def load(source: Path | str, delimiter: str | None) -> Ranked:
    path = Path(source)
    with tokenizer_json.reading(path):
        return Ranked(_vocabulary(*_read(path)), delimiter, path)


def _read(path: Path) -> tuple[Json, list[bytes] | None]:
    """Return the file's JSON; and, if it is laid out as usual, its tokens in place of `vocab`."""
    try:
        with path.open("rb") as file:
            rest, tokens = _ranks.lift_tekken(file, MAX_IDS)
        if (document := json.loads(rest.decode()))["vocab"] == 0:  # The key is not repeated.
            return document, tokens
    except tokenizer_json.MALFORMED:
        pass  # `read_json` reads any other layout, and reports any fault.
    return files.read_json(path), None


def _tokens(entries: list[Json]) -> list[bytes]:
    """Return the tokens, or none if their ranks are not in order."""
    if [entry["rank"] for entry in entries] != list(range(len(entries))):
        return []
    return [binascii.a2b_base64(entry["token_bytes"], strict_mode=True) for entry in entries]


def _vocabulary(document: Json, listed: list[bytes] | None) -> Vocabulary:
    """Build the vocabulary: special tokens take the first ids, then as many ranks as fit."""
    config = document["config"]
    size, reserved = config["default_vocab_size"], config["default_num_special_tokens"]
    if not 0 <= reserved <= size - 256 < MAX_IDS - 256:
        raise ValueError(f"{size} ids cannot hold {reserved} special tokens and 256 bytes")
    tokens = (listed or _tokens(document["vocab"][: size - reserved]))[: size - reserved]
    if len(tokens) < size - reserved:
        raise ValueError(f"it does not list {size - reserved:,} ranks in order")
    if tokens[:256] != [bytes([byte]) for byte in range(256)]:
        raise ValueError("its first 256 tokens are not the bytes")
    if len({b"", *tokens}) <= len(tokens):
        raise ValueError("a token is empty, or is listed twice")
    pattern = config["pattern"].encode().decode()
    special = _special_tokens(document.get("special_tokens"), reserved)
    return rank_file.vocabulary_of([*[b""] * reserved, *tokens], pattern, special)


def _special_tokens(listed: list[Json] | None, count: int) -> dict[str, int]:
    if listed is None:
        names = dict(enumerate(_UNLISTED_SPECIAL_TOKENS[:count]))
    else:
        names = {entry["rank"]: entry["token_str"].encode().decode() for entry in listed}
    special = {names.pop(index, f"<SPECIAL_{index}>"): index for index in range(count)}
    if names or len(special) < count:
        raise ValueError(f"its special tokens are not distinct, with ranks below {count}")
    return special

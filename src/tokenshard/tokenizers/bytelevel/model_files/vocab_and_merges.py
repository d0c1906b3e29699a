"""vocab.json with merges.txt: the tokenizer.json that transformers would build from them.

The pair holds no pattern and no special tokens. They come from the tokenizer_config.json beside
it, or else from a tokenizer.json of the same model. Without either, the pattern is GPT-2's.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

from tokenshard import files
from tokenshard.advice import remedies
from tokenshard.errors import InputError
from tokenshard.tokenizers import folders, huggingface
from tokenshard.tokenizers.base import NoPatternError
from tokenshard.tokenizers.bytelevel.model_files import tokenizer_json
from tokenshard.tokenizers.bytelevel.model_files.tokenizer_json import Json
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns


class _Splitting(NamedTuple):
    pattern: str | None = None
    """None is the one built into `ByteLevel`, GPT-2's."""
    nfc: bool = False


_CLASSES = {
    **dict.fromkeys(["GPT2", "Roberta", "Bart", "Longformer", "CodeGen", "LED"], _Splitting()),
    "GPTNeoX": _Splitting(nfc=True),
    "Qwen2": _Splitting(patterns.QWEN, nfc=True),
    "Qwen3_5": _Splitting(patterns.QWEN35, nfc=True),
}
"""What transformers' classes do, by their names less `Tokenizer`."""
_BRACKETED = re.compile(r"<.+>|\[.+\]")
_KEYS = ("single_word", "lstrip", "rstrip", "normalized", "special", "content")


def export(
    source: Path | str, folder: Path, pattern: str | None = None, normalizer: str | None = None
) -> list[Path]:
    """Write the pair, of which `source` is the vocab.json, as one tokenizer.json."""
    path = Path(source)
    config = folders.read_config(path)
    name = str(config.get("tokenizer_class") or "GPT2Tokenizer")
    splitting = _CLASSES.get(name.removesuffix("Fast").removesuffix("Tokenizer"))
    whole = folders.whole_beside(path)
    if pattern:
        splitting = _Splitting(patterns.spelled_out(pattern, "tokenizers"))
    elif whole and not (config and splitting) and not normalizer and _is_same(whole, path):
        return [files.write_bytes(folder / "tokenizer.json", whole.read_bytes())]
    if splitting is None:
        raise NoPatternError(
            f"{path}: it holds no pattern, and that of {name}, which its {folders.CONFIG} names, "
            f"is not known.\n{remedies('give its tokenizer.json', 'set `<pattern>`')}"
        )
    with tokenizer_json.reading(path):
        document = _document(path, config, splitting.pattern, splitting.nfc or bool(normalizer))
        text = json.dumps(document, ensure_ascii=False).encode()
    written = files.write_bytes(folder / "tokenizer.json", text)
    with folders.blaming(path, written):
        huggingface.load(written, None)
    return [written]


def _is_same(whole: Path, vocab: Path) -> bool:
    """Return whether a tokenizer.json has the pair's ids and merges, and so knows its pattern."""
    try:
        model, ids = files.read_json(whole)["model"], files.read_json(vocab)
        merges = [tuple(m.split(" ") if isinstance(m, str) else m) for m in model["merges"]]
    except tokenizer_json.MALFORMED:
        return False
    return model.get("vocab") == ids and merges == tokenizer_json.read_merges(
        folders.merges_beside(vocab), ids
    )


def _document(path: Path, config: Json, pattern: str | None, nfc: bool) -> Json:
    ids: dict[str, int] = files.read_json(path)
    if "Ġ" not in ids or "a</w>" in ids:
        raise InputError(
            f"{path}: this is not the vocabulary of a byte-level BPE like GPT-2's.\n"
            "Give the model's tokenizer.json."
        )
    merges = tokenizer_json.read_merges(folders.merges_beside(path), ids)
    byte_level = {"type": "ByteLevel", "trim_offsets": True, "use_regex": pattern is None}
    byte_level["add_prefix_space"] = bool(config.get("add_prefix_space"))
    steps = [tokenizer_json.split_step(pattern), byte_level] if pattern else [byte_level]
    roberta = {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    roberta_flags = {"trim_offsets": True, "add_prefix_space": False}
    is_roberta = (ids.get("<s>"), ids.get("</s>")) == (0, 2)  # It also holds an unused end token.
    return {
        "version": "1.0",
        "added_tokens": _added_tokens(path, ids, {left + right for left, right in merges}),
        "normalizer": {"type": "NFC"} if nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": roberta | roberta_flags if is_roberta else None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


def _added_tokens(path: Path, ids: dict[str, int], made: set[str]) -> list[Json]:
    """Return the `added_tokens` of the tokenizer.json.

    Tokens in brackets that no merge makes are special, unless the files beside `path` say
    otherwise.
    """
    added = {
        index: folders.ListedToken(text, index, special=True)
        for text, index in ids.items()
        if text not in made and _BRACKETED.fullmatch(text)
    } | {token.id: token for token in folders.added_tokens(path)}
    return [{"id": n} | {key: getattr(added[n], key) for key in _KEYS} for n in sorted(added)]

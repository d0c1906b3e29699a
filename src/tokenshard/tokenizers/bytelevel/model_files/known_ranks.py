"""The patterns and special tokens that go with widely used rank files, which hold neither."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokenshard.tokenizers.bytelevel.pretokenizing import patterns

END_OF_TEXT = "<|endoftext|>"


class Known(NamedTuple):
    sha256: str
    pattern: str
    special_tokens: Mapping[str, int]
    nfc: bool = False


def _numbered(first: int, names: Sequence[str]) -> dict[str, int]:
    return {f"<|{name}|>": first + offset for offset, name in enumerate(names)}


def _reserved(start: int, stop: int, purpose: str = "") -> list[str]:
    return [f"{purpose}reserved_special_token_{number}" for number in range(start, stop)]


_LLAMA3 = [
    *("begin_of_text", "end_of_text", *_reserved(0, 2), "finetune_right_pad_id", "step_id"),
    *("start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image"),
    *_reserved(2, 246),
]
_LLAMA4 = [
    *("begin_of_text", "end_of_text", "fim_prefix", "fim_middle", "fim_suffix"),
    *("header_start", "header_end", "eom", "eot", "step", *_reserved(0, 6, "text_post_train_")),
    *("python_start", "python_end", "finetune_right_pad", *_reserved(8, 69, "text_post_train_")),
    *("image_start", "image_end", *_reserved(0, 2, "vision_")),
    *("tile_x_separator", "tile_y_separator", *_reserved(2, 6, "vision_")),
    *("image", *_reserved(6, 7, "vision_"), "patch", *_reserved(7, 1048, "vision_")),
    *(*_reserved(0, 8, "reasoning_"), "reasoning_thinking_start", "reasoning_thinking_end"),
    *_reserved(0, 904),
]
_QWEN = ["endoftext", "im_start", "im_end", *(f"extra_{number}" for number in range(205))]

KNOWN = {
    "gpt2": Known(
        "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
        patterns.R50K,
        {END_OF_TEXT: 50256},
    ),
    "p50k": Known(
        "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069",
        patterns.R50K,
        {END_OF_TEXT: 50256},
    ),
    "cl100k": Known(
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
        patterns.CL100K,
        {END_OF_TEXT: 100257, "<|endofprompt|>": 100276}
        | _numbered(100258, ["fim_prefix", "fim_middle", "fim_suffix"]),
    ),
    "o200k": Known(
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        patterns.O200K,
        {END_OF_TEXT: 199999, "<|endofprompt|>": 200018},
    ),
    "llama3": Known(
        "82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55",
        patterns.LLAMA3,
        _numbered(128000, _LLAMA3),
    ),
    "llama4": Known(
        "d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed",
        patterns.O200K,
        _numbered(200000, _LLAMA4),
    ),
    "qwen": Known(
        "b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186",
        patterns.QWEN,
        _numbered(151643, _QWEN),
        nfc=True,
    ),
}

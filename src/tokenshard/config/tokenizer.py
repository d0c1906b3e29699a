"""The settings of one tokenizer."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tokenshard.config.fields import (
    WRITTEN,
    Count,
    JsonObject,
    Location,
    PositiveCount,
    Section,
    Size,
)
from tokenshard.config.transforms import IDENTITY, transform_name
from tokenshard.errors import InputError
from tokenshard.files import read_text
from tokenshard.units import parse_count

Kind = Literal["byte", "sentencepiece", "bpe", "superbpe", "boundless"]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
TRAINER_KEYS = (
    *("recipe", "trainer_overrides", "pattern", "special_tokens", "normalizer", "tau"),
    *("special_tokens_first", "parity"),
    *("transition", "extend", "superword_pattern", "max_words", "banned"),
)


def _count_or_share(written: object) -> int | str:
    if not (isinstance(written, str) and written.endswith("%")):
        return parse_count(written)
    if not re.fullmatch(r"(100|[0-9]{1,2}(\.[0-9]+)?)%", written):
        raise ValueError(f"{written!r} is not a share; write one from 0% to 100%, as in 80%")
    return written


class Parity(Section):
    """How parity-aware BPE shares its merges among the languages."""

    global_merges: Count = 0
    window: PositiveCount | None = None
    alpha: _Positive = 2.0
    ratios: dict[str, _Positive] = {}

    @model_validator(mode="after")
    def _alpha_needs_a_window(self) -> Self:
        if self.alpha != 2.0 and self.window is None:
            raise ValueError("alpha has no effect without a window; set one, such as 100")
        return self


class TokenizerSettings(Section):
    """An entry under `tokenizers`. None leaves the choice to the kind's trainer."""

    kind: Kind | None = None
    vocab_size: PositiveCount | None = None
    model: Location | None = None
    delimiter: str | int | None = None
    end_token: str | int | None = None
    chat_template: Location | None = None
    text_transform: str | None = None
    source_spec: JsonObject | None = None
    """An entry of parameter-golf's tokenizer config. It names the tokenizer and its files."""

    train_bytes: Size | None = 2**30
    train_docs: PositiveCount | None = None
    train_on_val: bool = False
    train_on: Location | None = None
    memory: Size | None = None

    recipe: Literal["lossless", "parameter-golf"] | None = None
    trainer_overrides: JsonObject = {}

    pattern: str | None = None
    special_tokens: list[str] = ["<|endoftext|>"]
    special_tokens_first: bool = False
    normalizer: Literal["nfc"] | None = None
    parity: Parity | None = None

    transition: Annotated[int | str, BeforeValidator(_count_or_share), WRITTEN] | None = None
    extend: Location | None = None
    superword_pattern: str | None = None
    max_words: PositiveCount | None = 4
    banned: list[str] = [": "]

    tau: float = Field(default=1.1, gt=0, allow_inf_nan=False)

    @field_validator("text_transform")
    @classmethod
    def _known_transform(cls, written: str | None) -> str | None:
        return written and (transform_name(written) or IDENTITY)

    @property
    def transform(self) -> str | None:
        """The name of the text transform, or None if that is unset or `identity`."""
        return transform_name(self.text_transform)

    def template(self) -> str | None:
        """Return the text of `chat_template`, if that is set."""
        if self.chat_template is None:
            return None
        if not (path := Path(self.chat_template).expanduser()).is_file():
            raise InputError(f"{path}: no such file.\nSet `chat_template` to a Jinja file.")
        return read_text(path)

    @property
    def reserves_markers(self) -> bool:
        """Whether training gives each marker an id. parameter-golf's specs must ask for that."""
        spec = self.source_spec or {}
        return bool(spec.get("reserve_text_transform_controls", "text_transform" not in spec))

    def misplaced(self, allowed: Collection[str]) -> str | None:
        """Return one of `TRAINER_KEYS` that is set but not `allowed`, or None."""
        changed = self.model_dump(exclude_defaults=True)
        return next((key for key in TRAINER_KEYS if key in changed and key not in allowed), None)

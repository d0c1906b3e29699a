"""Every config key, with its default."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tokenshard.config import environment
from tokenshard.config.blend import ADDED_KEYS, BlendSettings
from tokenshard.config.curation import CURATION_KEYS, CurationSettings
from tokenshard.config.fields import (
    WRITTEN,
    Count,
    FormatName,
    Location,
    Name,
    PositiveCount,
    Size,
    checked_location,
)
from tokenshard.config.shuffle import SHUFFLE_KEYS, ShuffleSettings
from tokenshard.config.source import INHERITED_KEYS, ReadingSettings, SourceSettings
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.formats import DEFAULT_FORMAT
from tokenshard.units import parse_count

ShardSize = Annotated[int, Field(gt=0, lt=2**31), BeforeValidator(parse_count), WRITTEN]
CountOrAll = Annotated[
    int | Literal["all"], BeforeValidator(lambda n: n if n == "all" else parse_count(n)), WRITTEN
]

_INHERITED = {"format", *INHERITED_KEYS, *ADDED_KEYS, *CURATION_KEYS, *SHUFFLE_KEYS}
"""The top-level keys that a blend takes over, unless it has them itself."""


class Settings(ShuffleSettings, CurationSettings, SourceSettings):
    """The config of the workflow; docs/configuration.md explains each key."""

    data_dir: Path = Path("data")
    corpus: Name = "fineweb10B"
    prefix: Name = "fineweb"
    variants: list[Name] = ["sp1024"]

    docs: Location | None = None
    repo_id: str = Field(default_factory=environment.repo_id)
    remote_root: str = Field(default_factory=environment.remote_root)
    revision: str = "main"
    shards_from: Literal["docs", "published"] = "docs"
    docs_sha256: str | None = None
    docs_tokenizer: Location | None = None
    on_bad_doc: Literal["error", "skip"] = "error"
    num_val_docs: Count | None = None
    val_from: Location | None = None

    shard_size: ShardSize = 100_000_000
    train_shards: CountOrAll | None = None
    max_train_shards: PositiveCount | None = None
    max_train_tokens: Count | None = None
    format: FormatName = DEFAULT_FORMAT.name
    add_bos: bool | None = None
    add_eos: bool | None = None
    val_bytes: bool = False

    range_size: Size | None = None
    scratch_dir: Path | None = None

    tokenizers: dict[Name, TokenizerSettings] = {}
    blends: dict[Name, BlendSettings] = {}

    @property
    def skip_bad(self) -> bool:
        return self.on_bad_doc == "skip"

    @model_validator(mode="before")
    @classmethod
    def _blends_inherit(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(blends := values.get("blends"), dict)):
            return values
        top = {key: values[key] for key in _INHERITED if key in values}
        merged = {name: top | own if isinstance(own, dict) else own for name, own in blends.items()}
        return values | {"blends": merged}

    @field_validator("variants", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @field_validator("remote_root", mode="before")
    @classmethod
    def _root_may_be_empty(cls, value: Any) -> Any:
        return value.strip("/") if isinstance(value, str) else "" if value is None else value

    @field_validator("tokenizers", "blends", mode="before")
    @classmethod
    def _section_may_be_empty(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: entry or {} for name, entry in value.items()}
        return value or {}

    @field_validator("docs_sha256")
    @classmethod
    def _hex_digest(cls, value: str | None) -> str | None:
        if value is not None and (len(value) != 64 or value.lower().strip("0123456789abcdef")):
            raise ValueError(f"{value!r} is not a SHA-256; give its 64 hex digits")
        return value and value.lower()

    @field_validator("data_dir", "scratch_dir")
    @classmethod
    def _usable_folder(cls, value: Path | None) -> Path | None:
        if value and set(str(value)) & set("{}"):
            raise ValueError("Snakemake reads braces as wildcards; choose a path without them")
        return value and Path(checked_location(str(value))).expanduser()

    @model_validator(mode="after")
    def _published_shards_come_as_they_are(self) -> Self:
        shaping = {*CURATION_KEYS, *ADDED_KEYS, *SHUFFLE_KEYS, "num_val_docs", "val_from", "fim"}
        shaping |= {"min_tokens", "max_tokens", "dedup_against"}
        shaping |= set() if self.blends else {"shard_size", "val_bytes"}
        keys = sorted(self.model_dump(include=shaping, exclude_defaults=True))
        if self.shards_from == "published" and keys:
            raise ValueError(
                f"{keys[0]} cannot change ready shards; set shards_from=docs, or move it to a blend"
            )
        return self

    @model_validator(mode="after")
    def _reading_needs_documents(self) -> Self:
        own = {*ReadingSettings.model_fields, "val_from"} - INHERITED_KEYS - {"text_field"}
        if self.docs is None and (keys := self.model_dump(include=own, exclude_defaults=True)):
            raise ValueError(
                f"`{min(keys)}` is for `docs`, which is not set; set that, or move the key to an "
                "entry of a blend file"
            )
        if self.val_from and self.num_val_docs is not None:
            raise ValueError("val_from and num_val_docs are both set; keep one")
        return self

    @model_validator(mode="after")
    def _revision_needs_the_hub(self) -> Self:
        models = [each.model for each in self.tokenizers.values()]
        is_own = self.docs is not None and not self.docs.startswith("hf://")
        if self.revision != "main" and is_own and "published" not in (self.shards_from, *models):
            raise ValueError(
                "`revision` has no effect, since `docs` is not on the Hub; remove it, or write "
                "another location's revision in its path, as hf://org/repo@REVISION"
            )
        return self

    @model_validator(mode="after")
    def _one_cap(self) -> Self:
        keys = ("train_shards", "max_train_shards", "max_train_tokens")
        if (caps := [key for key in keys if getattr(self, key) is not None])[1:]:
            raise ValueError(f"{caps[0]} and {caps[1]} are both set; keep one")
        return self

"""The keys that choose documents. They stand at the top level, and under each blend."""

from typing import Any, Literal

from pydantic import field_validator

from tokenshard.config.fields import Location, Section, Separator
from tokenshard.config.reading import checked_separator

VALIDATION = "validation"


class ItemsSettings(Section):
    """Benchmark items, one to a document."""

    path: Location
    text_field: str = "text"
    text_separator: Separator | None = None


class CurationSettings(Section):
    where: str | None = None
    dedup: Literal["none", "exact", "near"] = "none"
    decontaminate: list[Location | ItemsSettings] = []

    @field_validator("where")
    @classmethod
    def _says_something(cls, value: str | None) -> str | None:
        if value is not None and not (value.strip() and "".join(value.split()).isprintable()):
            raise ValueError("it is blank, or has a control character; write a condition, or null")
        return value and value.strip()

    @field_validator("dedup", mode="before")
    @classmethod
    def _null_is_none(cls, value: Any) -> Any:
        return "none" if value is None else value

    @field_validator("decontaminate", mode="before")
    @classmethod
    def _locations(cls, value: Any) -> Any:
        """Check the entries of `decontaminate`, and return them as a list.

        Checking here gives one message for a wrong entry, and not one for each type that it could
        have.
        """
        entries = [] if value is None else value if isinstance(value, list) else [value]
        for entry in entries:
            keys = entry if isinstance(entry, dict) else {"path": entry}
            known = "path" in keys and keys.keys() <= ItemsSettings.model_fields.keys()
            texts = [text for key, text in keys.items() if (key, text) != ("text_separator", None)]
            if not (known and all(isinstance(text, str) and text for text in texts)):
                raise ValueError(
                    f"{entry!r} is not a location; give a path, {{path: ..., text_field: ...}} "
                    f"or {VALIDATION}"
                )
            if keys.get("text_separator"):
                checked_separator(keys["text_separator"])
        return entries

    def curation(self) -> dict[str, Any]:
        """Return the curation keys that are on. The others stay out of build keys and manifests."""
        return self.model_dump(include=CURATION_KEYS, exclude_defaults=True)


CURATION_KEYS = set(CurationSettings.model_fields)

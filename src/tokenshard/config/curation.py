"""The keys that choose documents. They stand at the top level, and under each blend."""

from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from tokenshard.config.fields import Location
from tokenshard.config.source import OperationSettings, ReadingSettings

VALIDATION = "validation"


class ItemsSettings(ReadingSettings):
    """Benchmark items, one to a document."""

    path: Location


def _as_entries(value: Any) -> Any:
    """Read a lone entry as a list of one, and a lone path as an entry."""
    entries = [] if value is None else value if isinstance(value, list) else [value]
    for entry in entries:
        if not (entry and isinstance(entry, str | dict)):
            raise ValueError(
                f"{entry!r} is not a location; give a path, {{path: ..., text_field: ...}} "
                f"or {VALIDATION}"
            )
    return [{"path": entry} if isinstance(entry, str) else entry for entry in entries]


Benchmarks = Annotated[
    list[ItemsSettings], BeforeValidator(_as_entries), WithJsonSchema({"type": ["array", "string"]})
]


class CurationSettings(OperationSettings):
    decontaminate: Benchmarks = []

    def curation(self) -> dict[str, Any]:
        """Return the curation keys that are on, in their shortest spelling."""
        keys = self.model_dump(mode="json", include=CURATION_KEYS, exclude_defaults=True)
        for at, entry in enumerate(entries := keys.get("decontaminate", [])):
            entries[at] = entry if len(entry) > 1 else entry["path"]
        return keys


CURATION_KEYS = set(CurationSettings.model_fields)

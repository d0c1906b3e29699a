"""The keys that choose documents. They stand at the top level, and under each blend."""

from typing import Annotated, Any

from tokenshard.config.fields import Location
from tokenshard.config.source import LOCATIONS, OperationSettings, ReadingSettings

VALIDATION = "validation"


class ItemsSettings(ReadingSettings):
    """Benchmark items, one to a document."""

    path: Location


Benchmarks = Annotated[list[ItemsSettings], *LOCATIONS]


class CurationSettings(OperationSettings):
    decontaminate: Benchmarks = []

    def curation(self) -> dict[str, Any]:
        """Return the curation keys that are on, in their shortest spelling."""
        keys = self.model_dump(mode="json", include=CURATION_KEYS, exclude_defaults=True)
        for at, entry in enumerate(entries := keys.get("decontaminate", [])):
            entries[at] = entry if len(entry) > 1 else entry["path"]
        return keys


CURATION_KEYS = set(CurationSettings.model_fields)

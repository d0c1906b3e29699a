"""The outcome of each check."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from tokenshard.errors import InputError, describe

Status = Literal["ok", "skipped", "warning", "damaged"]


@dataclass(frozen=True)
class Finding:
    subject: str
    """A dataset's or a blend's folder, or `documents`."""
    check: str
    status: Status
    message: str
    details: dict[str, Any]


class Findings:
    """Collects the findings about one subject, such as a dataset."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self.all: list[Finding] = []

    def add(self, check: str, status: Status, message: str, **details: Any) -> None:
        self.all.append(Finding(self._subject, check, status, message, details))

    def passed(self, check: str, message: str) -> None:
        """Record that `check` passed, unless it already has a finding."""
        if all(finding.check != check for finding in self.all):
            self.add(check, "ok", message)

    @contextmanager
    def catching(self, check: str, status: Status = "damaged") -> Iterator[None]:
        """Turn an input or OS error in the block into a finding, so that other checks still run."""
        try:
            yield
        except (InputError, OSError) as error:
            self.add(check, status, describe(error).replace("\n", " "))

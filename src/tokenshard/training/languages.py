"""A sample whose languages are kept apart."""

import os
from collections.abc import Mapping
from pathlib import Path

from tokenshard.documents import Documents, Part
from tokenshard.errors import InputError


class Languages(Documents):
    """All the training text, by the name of its language, and any parallel text beside it."""

    def __init__(self, train: Mapping[str, Documents], valid: Mapping[str, Documents]) -> None:
        super().__init__([part for documents in train.values() for part in documents.parts])
        self.names = list(train)
        self.apart = [*train.values(), *(valid[name] for name in train if valid)]
        """Each language's training text; then, if there is any, each one's parallel text."""

    @classmethod
    def of(cls, documents: Documents) -> "Languages":
        """Return the documents grouped by language.

        Unless they are grouped already, each top-level file or folder is a language.
        """
        if isinstance(documents, cls):
            return documents
        if all(part.span for part in documents.parts):
            raise InputError(
                "In the workflow, `parity` takes its languages from a blend file.\n"
                "Name one as `train_on`, with a source for each language."
            )
        top = os.path.commonpath([part.path.absolute().parent for part in documents.parts])
        parts: dict[str, list[Part]] = {}
        for part in documents.parts:
            first, *below = part.path.absolute().relative_to(Path(top)).parts
            parts.setdefault(first if below else first.partition(".")[0], []).append(part)
        return cls({name: Documents(each) for name, each in parts.items()}, {})

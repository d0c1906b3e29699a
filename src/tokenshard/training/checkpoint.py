"""What a stage has learned, saved after each band so that a killed run loses at most one."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokenshard import files
from tokenshard.errors import InputError
from tokenshard.training.lexicon import Deletion, Merge, Step

_NAME = "checkpoint-1.npz"


class Checkpoint(NamedTuple):
    steps: list[Step]
    occurrences: list[int]
    """Of each token, in the text as `steps` leave it."""
    band: int
    """The number of the spill that holds that text."""
    ceiling: int
    """The count at which the next band starts; zero when the stage is over."""

    def save(self, folder: Path) -> None:
        rows = [step if isinstance(step, Merge) else (step.token, 0, 0, 0) for step in self.steps]
        with files.atomic(folder / _NAME) as temporary, temporary.open("wb") as file:
            np.savez(
                file,
                steps=np.array(rows, np.int64),
                occurrences=np.array(self.occurrences, np.int64),
                position=np.array([self.band, self.ceiling], np.int64),
            )

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint | None":
        from zipfile import BadZipFile

        if not (path := folder / _NAME).exists():
            return None
        try:
            with path.open("rb") as file, np.load(file) as saved:
                steps: list[Step] = [
                    Merge(left, right, frequency, bool(completes)) if right else Deletion(left)
                    for left, right, frequency, completes in saved["steps"].tolist()
                ]
                return cls(steps, saved["occurrences"].tolist(), *saved["position"].tolist())
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(
                f"{path}: the file is damaged.\nDelete its folder, and run the same command again."
            ) from error

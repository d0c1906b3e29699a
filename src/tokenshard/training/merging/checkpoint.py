"""What a stage has learned, saved after each band so that a killed run loses at most one."""

import io
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard import files
from tokenshard.training.merging.lexicon import Deletion, Merge, Step

_NAME = "checkpoint-2.npz"


class Checkpoint(NamedTuple):
    steps: list[Step]
    occurrences: list[int]
    """The count of each token in the text after `steps` have been applied."""
    band: int
    """The number of the spill that holds that text, once the one before it has been rewritten."""
    ceiling: int
    """The count at which the next band starts; zero when the stage is over."""
    first_step: int
    """The index of the first of `steps` that has not been applied to the previous spill."""
    hot: NDArray[np.uint8] | None
    """Where the band that took those steps cut the text."""

    def save(self, folder: Path) -> None:
        rows = [step if isinstance(step, Merge) else (step.token, 0, 0, 0) for step in self.steps]
        with io.BytesIO() as file:
            np.savez(
                file,
                steps=np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, 4),
                occurrences=np.array(self.occurrences, np.int64),
                position=np.array([self.band, self.ceiling, self.first_step], np.int64),
                hot=np.zeros(0, np.uint8) if self.hot is None else self.hot,
            )
            files.write_checked(folder / _NAME, file.getvalue())

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint | None":
        if not (path := folder / _NAME).exists():
            return None
        with np.load(io.BytesIO(files.read_checked(path))) as saved:
            steps: list[Step] = [
                Merge(left, right, frequency, bool(completes)) if right else Deletion(left)
                for left, right, frequency, completes in saved["steps"].tolist()
            ]
            band, ceiling, first_step = saved["position"].tolist()
            hot = saved["hot"] if len(saved["hot"]) else None
            return cls(steps, saved["occurrences"].tolist(), band, ceiling, first_step, hot)

"""Choosing each band's floor by size and memory. The choice changes only the time taken."""

import math
from collections.abc import Iterator

import numpy as np

from tokenshard.errors import InputError
from tokenshard.training.budget import MIB, Budget
from tokenshard.training.merging.sweeps import Sweeper
from tokenshard.training.spill import Spill

BYTES_A_TOKEN = 32
"""About what a band takes for each token of its segments."""
WIDEST, NARROWEST = 16.0, 1.05
"""Bounds on a band's width: the ratio of its ceiling to its floor."""
_TRIAL_PART = 32
"""A floor is tried out on one file in this many."""
_ENTRY_SHARE = 0.23
"""The approximate share of a band's memory that the segments' entries take."""


def _aim(free: int, text: Spill) -> int:
    """Return the bytes of memory that a band should aim to use.

    Beyond a size in proportion to the text, a wider band costs more than a sweep saves.
    """
    return int(min(0.7 * free, max(4 * text.size, 256 * MIB)))


def next_width(width: float, reached_floor: bool, footprint: int, free: int, text: Spill) -> float:
    """Return the next band's width, after one of `width` took `footprint` of `free` bytes."""
    if not reached_floor:
        return max(float(width**0.5), NARROWEST)
    return min(max(width * float((_aim(free, text) / footprint) ** 0.7), NARROWEST), WIDEST)


def tie_refusal(budget: Budget, text: Spill) -> InputError:
    """Return the error for when no floor makes a band fit in memory.

    Later bands may need more, so the budget that it suggests holds the whole text at once.
    """
    purpose = "for the text around the commonest pairs"
    return budget.stretch_refusal(text.size, purpose, ", or remove very long or repetitive lines")


class Floors:
    """Chooses the floors of one stage, learning from each band."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.width = WIDEST
        self.expected = 0
        """A count that the last merge should reach, or 0."""
        self._forecasts: dict[int, float] = {}  # For the next band, by floor.
        self._correction = 1.0  # How the last band's size compared with its forecast.

    def to_try(self, sweeper: Sweeper, ceiling: int, wanted: int) -> Iterator[int]:
        """Yield the next band's floor, and then ever higher ones in case it does not fit."""
        floor, self._forecasts = self._useful(sweeper, ceiling, wanted), {}
        aim = _aim(free := self._budget.free(), sweeper.text)
        if BYTES_A_TOKEN * sweeper.text.size > aim:
            fitting = self._fitting(sweeper, floor, ceiling, int(_ENTRY_SHARE * aim))
            if fitting > 2 * floor or 4 * aim > free:  # Else a larger band may save one more.
                floor = fitting
        yield floor
        while coolest := _coolest(sweeper, floor, ceiling):
            floor = max(math.isqrt(floor * ceiling), coolest + 1)
            self._correction, self.width = min(1.5 * self._correction, 2), ceiling / floor
            yield floor

    def gathered(self, floor: int, entry_bytes: int) -> None:
        if floor in self._forecasts:
            self._correction = min(max(entry_bytes / self._forecasts[floor], 0.5), 2)

    def _useful(self, sweeper: Sweeper, ceiling: int, wanted: int) -> int:
        """Return a floor that is likely to give all the merges wanted, and not many more."""
        rank = max(len(sweeper.counts) - wanted, 0)
        estimate = int(np.partition(sweeper.counts, rank)[rank]) if rank else 0
        return max(min(estimate, ceiling) // 2, self.expected if self.expected <= ceiling else 0, 1)

    def _fitting(self, sweeper: Sweeper, lowest: int, ceiling: int, room: int) -> int:
        """Return a floor whose segments nearly fill `room`. A large text is tried by sample."""
        floor = max(lowest, int(ceiling / self.width))
        if len(sweeper.text.files) < _TRIAL_PART:
            return floor
        crowded, fitting = 0, max(int(ceiling / NARROWEST), lowest)
        while fitting > max(1.15 * crowded + 1, lowest):
            self._forecasts[floor] = sweeper.forecast(sweeper.heat(floor), _TRIAL_PART, room // 2)
            share = self._forecasts[floor] * self._correction / room
            if 0.75 < share <= 1:
                return floor
            crowded, fitting = (floor, fitting) if share > 1 else (crowded, floor)
            floor = max(int(floor * min(max(share / 0.87, 1 / WIDEST), WIDEST)), lowest)
            if not crowded < floor < fitting:
                floor = max(math.isqrt(crowded * fitting), crowded + 1, lowest)
        return fitting


def _coolest(sweeper: Sweeper, floor: int, ceiling: int) -> int:
    """Return the least count of a pair that a floor above `floor` could cut at, or 0 if none."""
    counts = sweeper.counts
    coolest = int(counts.min(where=counts >= floor, initial=ceiling))
    return coolest if coolest < ceiling else 0

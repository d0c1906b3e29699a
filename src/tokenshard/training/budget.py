"""How much memory the process may still take, and how much disk there is."""

import os
import resource
import shutil
import sys
from pathlib import Path

from tokenshard.advice import remedies
from tokenshard.errors import InputError
from tokenshard.training._memory import release_freed, share_one_heap
from tokenshard.units import format_size

MIB = 2**20
DEFAULT_MEMORY = 2048 * MIB
LEAST_WORKSPACE = 32 * MIB
_MARGIN = 16 * MIB
"""Memory set aside for stacks, code as it is paged in, and rounding to huge pages."""
_STRETCH_BYTES = 110
"""The most memory that any phase needs for each byte or token of text that cannot be cut."""


class FullError(Exception):
    """A step might take more memory than it was given, and has not been started."""


def resident() -> int:
    """Return the process's resident size, or its peak where the current size is not available."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else 1024 * peak


class Budget:
    """A limit on the peak resident size of the whole process.

    Each phase measures what is free and sizes its tables from that, so errors do not add up.
    """

    def __init__(self, limit: int | None) -> None:
        share_one_heap()
        self._limit = limit or max(DEFAULT_MEMORY, 2 * resident())
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._usable = min(self._limit, installed)
        self.standing = 64 * MIB
        """The memory for any phase on ordinary text. Errors add it to the budget they suggest."""

    def free(self) -> int:
        release_freed()
        return self._usable - resident() - _MARGIN

    def require(self, amount: int, purpose: str) -> int:
        """Return the bytes that are free, or raise if they are fewer than `amount`."""
        if (free := self.free()) < amount:
            raise self.refusal(amount, purpose)
        return free

    def stretch_refusal(self, size: int, purpose: str, alternative: str = "") -> InputError:
        return self.refusal(_STRETCH_BYTES * size, purpose, alternative)

    def refusal(self, amount: int, purpose: str, alternative: str = "") -> InputError:
        """Return an error that suggests a budget with room for `amount` and the later phases."""
        enough = max(resident() + amount, self._usable) + _MARGIN + self.standing
        return InputError(
            f"A memory budget of {format_size(self._usable)} is too small {purpose}: "
            f"{-(-enough // MIB)}M is enough.\nRaise `memory` (--memory){alternative}."
        )


def require_disk(folder: Path, amount: int) -> None:
    if (free := shutil.disk_usage(folder).free) < amount:
        raise InputError(
            f"{folder}: training needs at least {format_size(amount)} more on this disk, which has "
            f"{format_size(free)} free.\n"
            + remedies(
                "free some space",
                "set <scratch_dir> to a folder on another disk",
                "train on less text",
            )
        )

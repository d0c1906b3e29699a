"""Explaining why a job failed, when the job could not report the cause itself."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokenshard.terminal.stages import Job

_ENDING = re.compile(r"died with <Signals\.\w+: (\d+)>|non-zero exit status (\d+)")
_AGAIN = "Run the same command again to go on from here."


@dataclass(frozen=True)
class Failure:
    jobs: Sequence[Job]
    """One job, or the members of a group."""
    message: str = ""
    """What a cluster's executor said, or the text of the exception that a local job raised."""
    cluster_log: str = ""

    def was_explained(self) -> bool:
        """Return whether one of the jobs reported an error itself, judging by its log."""
        for job in self.jobs:
            with suppress(OSError):
                if b"\nError: " in b"\n" + Path(job.log).read_bytes():
                    return True
        return False

    def cause(self) -> str:
        """Return the cause, and on a second line the remedy."""
        job = self.jobs[0]
        where = f"{job.title} {job.subject}".strip()
        if self.cluster_log:
            return (
                f"{where}: {' '.join(self.message.split()) or 'a job failed on the cluster.'}\n"
                f"Its log is {self.cluster_log}. If it ran out of time or memory, raise "
                f"{job.rule}:runtime or {job.rule}:mem_mb with --set-resources."
            )
        if (ending := _ENDING.search(self.message)) is None:
            return f"{where}: {self.message.strip() or 'a job failed.'}\nIts log is {job.log}."
        # A shell reports death by signal N as exit status 128 + N.
        number = int(ending[1]) if ending[1] else int(ending[2]) - 128
        if number == signal.SIGKILL:
            return (
                f"{where}: a job was killed (SIGKILL), most often for lack of memory.\n"
                f"{_AGAIN} With fewer --cores it needs less memory."
            )
        if number in set(signal.Signals):
            return f"{where}: a job was ended by {signal.Signals(number).name}.\n{_AGAIN}"
        return f"{where}: a job ended with exit status {ending[2]}.\nIts log is {job.log}."

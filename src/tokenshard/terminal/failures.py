"""Explaining why a job failed, when the job could not report the cause itself."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_ENDING = re.compile(r"died with <Signals\.\w+: (\d+)>|non-zero exit status (\d+)")
_PADDING = re.compile(r"(sbatch call:|For further error details).*", re.DOTALL)
_AGAIN = "Run the same command again to go on from here."
INTERRUPTED = f"The run was interrupted.\n{_AGAIN}"


def rejection(message: str) -> str:
    return (
        f"The cluster rejected a job. {_PADDING.sub('', message).strip()}\n"
        "Check the account, the partition and the resources that it asks for."
    )


def cause(stage: str, rule: str, logs: Sequence[str], message: str) -> str:
    """Return the cause and the remedy, or nothing if the job has reported an error itself.

    `logs` are the job's own, and then the cluster's. `message` is what a cluster's executor said,
    or the text of the exception that a local job raised.
    """
    with suppress(OSError):
        if b"\nError: " in b"\n" + Path(logs[0]).read_bytes():
            return ""
    if len(logs) > 1:
        return (
            f"{stage}: {' '.join(_PADDING.sub('', message).split())}\n"
            f"Its log is {logs[1]}. If it ran out of time or memory, raise "
            f"{rule}:runtime or {rule}:mem_mb with --set-resources."
        )
    if (ending := _ENDING.search(message)) is None:
        return f"{stage}: {message.strip() or 'a job failed.'}\nIts log is {logs[0]}."
    # A shell reports death by signal N as exit status 128 + N.
    number = int(ending[1]) if ending[1] else int(ending[2]) - 128
    if number == signal.SIGINT:
        return INTERRUPTED
    if number == signal.SIGKILL:
        return (
            f"{stage}: a job was killed (SIGKILL), most often for lack of memory.\n"
            f"{_AGAIN} With fewer --cores it needs less memory."
        )
    if number in set(signal.Signals):
        return f"{stage}: a job was ended by {signal.Signals(number).name}.\n{_AGAIN}"
    return f"{stage}: a job ended with exit status {ending[2]}.\nIts log is {logs[0]}."

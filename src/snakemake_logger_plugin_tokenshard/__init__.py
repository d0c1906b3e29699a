"""The logger plugin that profiles/default names. It shows a run's progress in place of its jobs.

Snakemake finds a plugin by its package's name, and imports it in every run of any workflow.
"""

import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from tokenshard import console

if TYPE_CHECKING:
    from tokenshard.terminal.watcher import Watcher

_DESCRIBED_JOBS, _LISTED_INPUTS = 10, 100


class LogHandler(LogHandlerBase):
    """Prints Snakemake's messages, or tells a watcher of the jobs if the run has one.

    Snakemake calls it on one thread, a moment after each event.
    """

    current: ClassVar["LogHandler | None"] = None
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        LogHandler.current = self
        self._watcher: Watcher | None = None
        self._errors: list[logging.LogRecord] = []
        self._raised: dict[int | None, str] = {}
        self._described = Counter[str]()

    @property
    def writes_to_stream(self) -> bool:
        """False if the user asks for Snakemake's own account, which it then prints itself."""
        asked = self.common_settings
        return not (asked.printshellcmds or asked.verbose or asked.debug_dag)

    def handle(self, record: logging.LogRecord) -> bool:
        """Take every record, since the watcher needs those that `--quiet` filters out."""
        try:
            if self.writes_to_stream:
                self.emit(record)
        except Exception:
            self.handleError(record)
        return True

    def emit(self, record: Any) -> None:
        if hasattr(record, "reached"):
            record.reached.set()
        elif self._watcher:
            self._tell(self._watcher, record)
        elif (
            record.module != "api" or record.levelno > logging.INFO
        ):  # It only says what it assumes.
            self._print(record)

    def _print(self, record: logging.LogRecord) -> None:
        stream = sys.stdout if self.common_settings.stdout else sys.stderr
        if (record.levelno >= logging.ERROR or self.filter(record)) and (
            text := self._in_short(record)
        ):
            with suppress(BrokenPipeError):
                print(text, file=stream, flush=True)

    def _in_short(self, record: Any) -> str:
        """Return the text of a record. A dry run describes only the first of many jobs."""
        event = getattr(record, "event", None)
        if event != LogEvent.JOB_INFO:
            return "" if event == LogEvent.PROGRESS else self.format(record)
        rule = record.rule_name
        self._described[rule] += 1
        if len(record.input) > _LISTED_INPUTS:
            return f"\n{rule} waits for {len(record.input):,} files; -p lists them."
        if self._described[rule] == _DESCRIBED_JOBS + 1:
            return f"\nThe other jobs of {rule} are only counted; -p describes each."
        return f"\n{self.format(record)}" if self._described[rule] <= _DESCRIBED_JOBS else ""

    def _tell(self, watcher: "Watcher", record: Any) -> None:
        event = getattr(record, "event", None)
        if event == LogEvent.JOB_INFO and record.output:
            watcher.started(record.jobid, Path(record.output[0]))
        elif event == LogEvent.JOB_FINISHED:
            watcher.finished(record.job_id)
        elif event == LogEvent.JOB_ERROR:
            # A local job's exception is logged just before its error, on the same thread.
            message = record.rule_msg or self._raised.pop(record.thread, "")
            rejected = bool(record.rule_msg) and "external_jobid" not in record.aux
            watcher.failed(record.jobid, record.rule_name, record.log, message, rejected)
        elif record.levelno >= logging.ERROR:
            self._raised[record.thread] = record.getMessage()
            self._errors.append(record)
        elif (record.levelno == logging.WARNING or record.module == "conda") and self.filter(
            record
        ):
            console.say(record.getMessage().strip())

    @contextmanager
    def following(self, watcher: "Watcher", logger: logging.Logger) -> Iterator[None]:
        def catch_up() -> None:
            logger.info("", extra={"reached": (reached := threading.Event())})
            reached.wait()

        catch_up()
        self._watcher = watcher
        quiet = {str(each) for each in self.common_settings.quiet or ()}
        try:
            with watcher.watching(show_progress=quiet.isdisjoint(["all", "progress"])):
                try:
                    yield
                finally:
                    catch_up()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                watcher.stopped_early = True
            if watcher.tell_failure(has_other_errors=bool(self._errors)):
                sys.exit(1)
            for record in self._errors:
                self._print(record)
            raise
        finally:
            self._watcher = LogHandler.current = None
        watcher.tell_success()


def following(watcher: "Watcher | None", logger: logging.Logger) -> AbstractContextManager[None]:
    """Tell `watcher` of each job and of how the run ends, if this plugin is showing the run."""
    handler = LogHandler.current
    if watcher and handler and handler.writes_to_stream:
        return handler.following(watcher, logger)
    return nullcontext()

# What a run shows. Snakemake's own account of each job goes only to .snakemake/log, unless the user
# asks for it or the workflow is someone else's. The logic is in tokenshard.terminal.

import logging
import threading
from collections import Counter

from snakemake.settings.enums import Quietness
from snakemake_interface_logger_plugins.common import LogEvent

from tokenshard.terminal import display
from tokenshard.terminal.failures import Failure
from tokenshard.terminal.stages import Job
from tokenshard.terminal.transcript import Transcript
from tokenshard.terminal.watcher import Watcher

STOPPING = ("Terminating processes on user request", "Will exit after finishing")
"""How Snakemake's messages begin after Ctrl-C, and after SIGTERM."""
DESCRIBED_JOBS = 10
"""A dry run describes this many jobs of a rule. Describing one takes longer than planning it."""
LISTED_INPUTS = 100


def members(job):
    """Return the jobs of a group, or the job itself, without the targets: they do no work."""
    return [each for each in (job if job.is_group() else [job]) if each.log]


def owner_of(job):
    path = Path(job.output[0])
    if not path.is_relative_to(build.private):
        return build.ledger.name(path.parent)
    name = job.wildcards.name
    return name if isinstance(WORK.get(path), Step) else name.rpartition("/")[0]


def described(job):
    path = Path(job.output[0])
    work, private = WORK.get(path), path.is_relative_to(build.private)
    is_task = work is not None and not isinstance(work, Step)
    if is_task and path not in RESOURCES:
        RESOURCES[path] = work.resources()
    weight = (is_task and RESOURCES[path].seconds) or 1
    files = [] if private else list(map(Path, job.output))
    return Job(job.rule.name, owner_of(job), str(job.log[0]), not is_task, weight, files)


class Events(logging.Handler):
    """Stands in for the handler that prints Snakemake's messages, and tells the watcher instead."""

    def __init__(self, watcher):
        super().__init__()
        self.watcher, self.errors = watcher, []
        self._jobs, self._raised = {}, threading.local()

    def emit(self, record):
        event = getattr(record, "event", None)
        if event == LogEvent.JOB_STARTED:
            self._start({*record.jobs})
        elif event == LogEvent.JOB_FINISHED and record.job_id in self._jobs:
            self.watcher.finished(self._jobs.pop(record.job_id))
        elif event == LogEvent.JOB_ERROR and record.jobid in self._jobs:
            message = record.rule_msg or vars(self._raised).pop("text", "")
            self.watcher.failed(Failure([self._jobs[record.jobid]], message))
        elif record.levelno >= logging.ERROR:
            self._raised.text = record.getMessage()  # A local job's exception precedes its error.
            self.errors.append(record)
        elif record.levelno == logging.WARNING and Quietness.ALL not in QUIET:
            console.say(record.getMessage().strip())
        elif str(record.msg).startswith(STOPPING):
            self.watcher.stopped = True
        elif (
            str(record.msg).startswith("Creating conda environment") and Quietness.ALL not in QUIET
        ):
            console.say("Creating the jobs' conda environment; this takes a few minutes.")

    def _start(self, ids):
        workflow.scheduler.print_progress = True  # Under --quiet, no job's end would be logged.
        for job in (
            j for each in workflow.scheduler.running if each.jobid in ids for j in members(each)
        ):
            ours = self._jobs[job.jobid] = described(job)
            waiting = (each for each in workflow.dag.needrun_jobs() if each.rule is job.rule)
            self.watcher.started(
                ours, lambda: [described(each) for each in waiting if owner_of(each) == ours.owner]
            )


def telling_failures(plugin, watcher):
    """Return a cluster's executor plugin that passes on why a job failed, even a group."""

    class Executor(plugin.executor):
        def print_job_error(self, job_info, msg=None, **others):
            jobs = list(map(described, members(job_info.job)))
            if job_info.external_jobid is None:
                watcher.rejected(jobs)
            elif jobs:
                log = (others.get("aux_logs") or [jobs[0].log])[0]
                watcher.failed(Failure(jobs, msg or "", str(log)))
            super().print_job_error(job_info, msg, **others)

    return dataclasses.replace(plugin, executor=Executor)


def describing_few(plugin):
    """Return the executor plugin of a dry run, changed to describe only the first of many jobs."""
    seen, say = Counter(), logger.info

    class Executor(plugin.executor):
        def printjob(self, job):
            seen[job.name] += 1
            if len(job.input) > LISTED_INPUTS:
                say(f"{job.name} waits for {len(job.input):,} files; -p lists them.")
            elif seen[job.name] <= DESCRIBED_JOBS:
                super().printjob(job)
            elif seen[job.name] == DESCRIBED_JOBS + 1:
                say(f"The other jobs of {job.name} are only counted; -p describes each.")

    return dataclasses.replace(plugin, executor=Executor)


def printer_to_replace():
    """Return the handler that prints Snakemake's messages, unless they are wanted."""
    asked = workflow.output_settings
    if (
        not ON_COMMAND_LINE
        or Path(workflow.main_snakefile).resolve() != (FOLDER / "Snakefile").resolve()
        or (asked.printshellcmds or asked.verbose or asked.debug_dag)
    ):
        return None
    return next((each for each in logger.handlers if each.name == "DefaultStreamHandler"), None)


def execute_watched(execute, executor_plugin, **others):
    watcher = Watcher(this_run, transcript)
    events = Events(watcher)
    if QUIET.isdisjoint([Quietness.ALL, Quietness.PROGRESS]):
        transcript.display = display.for_stderr()
    if not executor_plugin.common_settings.local_exec:
        executor_plugin = telling_failures(executor_plugin, watcher)
    logger.removeHandler(PRINTER)
    logger.addHandler(events)
    try:
        with watcher.refreshing():
            execute(executor_plugin=executor_plugin, **others)
        watcher.tell_success(bool(workflow.dag_settings.until or workflow.dag_settings.omit_from))
    except (KeyboardInterrupt, WorkflowError) as error:
        watcher.stopped |= isinstance(error, KeyboardInterrupt)
        if watcher.tell_failure():
            sys.exit(1)
        for record in events.errors:
            PRINTER.handle(record)
        raise
    finally:
        logger.removeHandler(events)
        logger.addHandler(PRINTER)


def showing(execute):
    def shown(**arguments):
        kind = arguments["executor_plugin"].common_settings
        try:
            with console.heard_by(transcript):
                if PRINTER and kind.dryrun_exec:
                    few = describing_few(arguments["executor_plugin"])
                    execute(**arguments | {"executor_plugin": few})
                elif PRINTER and not kind.touch_exec:
                    execute_watched(execute, **arguments)
                else:
                    execute(**arguments)
            transcript.excuse_errors()
        finally:
            transcript.close()

    return shown


QUIET = {*(workflow.output_settings.quiet or ())}
transcript = Transcript()
if workflow.is_main_process:
    if PRINTER := printer_to_replace():  # This line comes before `execute`, and tells nothing.
        PRINTER.addFilter(lambda record: not str(record.msg).startswith("Assuming unrestricted"))
    workflow.execute = showing(workflow.execute)

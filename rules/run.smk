# The settings, the run's hold on the data folder, and what the run shows.

import os
import sys
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from snakemake_logger_plugin_tokenshard import following

from tokenshard import startup
from tokenshard.config.command_line import as_typed
from tokenshard.config.loading import load_settings, module_settings
from tokenshard.engine import locks
from tokenshard.engine.run import Run
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError, describe, plain_errors
from tokenshard.manifest.writing import restore_companions, warn_of_outdated
from tokenshard.parallel import available_cores
from tokenshard.steps.shards import Finish
from tokenshard.terminal.transcript import Transcript
from tokenshard.terminal.watcher import Watcher

_PROGRAM = Path(sys.argv[0])
ON_COMMAND_LINE = "snakemake" in (_PROGRAM.name, _PROGRAM.parent.name)
ARGUMENTS = sys.argv[1:] if ON_COMMAND_LINE and not IS_MODULE else []
if ON_COMMAND_LINE and not IS_MODULE:
    startup.collect_seldom()


@contextmanager
def explained():
    """Give the user's fault as a message alone, or as an exception to a program that calls us."""
    if ON_COMMAND_LINE:
        with plain_errors():
            yield
    else:
        try:
            yield
        except (InputError, OSError) as error:
            raise WorkflowError(describe(error)) from None


with explained():
    if IS_MODULE:
        settings = module_settings(config)
    else:
        settings = load_settings(CONFIG_FILES, config | as_typed(CONFIG_ARGUMENTS))
    build = Build(settings, in_job=not IS_MAIN_PROCESS)
    this_run = Run(build)

state = SimpleNamespace(executing=False, changing=False, forced=False, promised=[])
WORK = {}
"""Each step or task that Snakemake has been told of, by the path of its first output."""
UNFINISHED = {}
"""The files that users see, of each job that is ready or running."""


def guard(ready):
    """Stop before a job would replace a file that is not ours: Snakemake deletes its outputs."""
    accept_touches()
    for job in ready:
        if work := job.output and WORK.get(Path(job.output[0])):
            with explained():
                this_run.start_writing()
                if not work.outputs[0].is_relative_to(build.private):
                    if foreign := [p for p in work.outputs if not build.ledger.replaceable(p)]:
                        raise build.ledger.refusal(foreign, "Or run again with nothing forced.")
                    UNFINISHED[job] = work.outputs


def accept_touches():
    """Note the time that Snakemake gives each output after its job."""
    for job in [*filter(has_finished, UNFINISHED)]:
        for path in UNFINISHED.pop(job):
            build.ledger.accept_touch(path)


@contextmanager
def execution(changing, forced, narrowed):
    state.executing, state.changing, state.forced = True, changing, forced
    transcript = Transcript()
    state.watcher = Watcher(this_run, transcript, build.ledger, WORK, narrowed)
    with transcript.hearing(), following(state.watcher if changing else None, logger):
        try:
            yield
            if changing and not narrowed:
                check_promises()
        finally:
            accept_touches()
            if this_run.writing:
                with suppress(InputError, OSError, KeyError):  # Failures must be shown in any case.
                    warn_of_outdated(build)
                    for work in state.promised:
                        if isinstance(work, Finish):
                            restore_companions(build, work.shards.folder)
            this_run.end()
            state.executing = state.changing = False


def check_promises():
    """Fail if a target is unfinished, since Snakemake can report success with work left."""
    with explained():
        for work in state.promised:
            if not work.done:
                raise InputError(
                    f"Snakemake stopped before {work.rule} made {work.outputs[0]}.\n"
                    "Run the command again, with no --forcerun."
                )


set_default_limits(ON_COMMAND_LINE and not IS_MODULE and available_cores(), downloads=8)
if IS_MAIN_PROCESS:
    os.environ[locks.RUN_VARIABLE] = locks.THIS_RUN
    wrap_execution(execution, guard)


envvars:
    locks.RUN_VARIABLE,


onerror:
    state.watcher.stopped_early = True

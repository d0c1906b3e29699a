# The settings, and the run's hold on the data folder. Only this file and terminal.smk reach into
# Snakemake: a module's `onstart` and `onsuccess` never run, so `workflow.execute` is wrapped.

import dataclasses
import os
import sys
import threading
from contextlib import contextmanager, nullcontext, suppress
from types import SimpleNamespace

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from tokenshard import console, startup
from tokenshard.config.loading import load_settings, module_settings
from tokenshard.engine.run import Run
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError, describe, plain_errors
from tokenshard.formats import FORMATS
from tokenshard.manifest.writing import warn_of_outdated
from tokenshard.parallel import available_cores

IS_MODULE = not workflow.modifier.is_main_snakefile()
HOSTS_DEFAULT_TARGET = workflow.default_target
_PROGRAM = Path(sys.argv[0])
ON_COMMAND_LINE = "snakemake" in (_PROGRAM.name, _PROGRAM.parent.name)
ARGUMENTS = sys.argv[1:] if ON_COMMAND_LINE and not IS_MODULE else []
if ARGUMENTS:
    startup.collect_seldom()
RENAMED = {
    "verify": "checksum",
    "fetch_documents": "fetch",
    "fetch_sources": "fetch",
    "plan_blend": "plan",
    "encode_sources": "encode",
    "count": "layout",
    "mix_blend": "layout",
    "blend_shard": "shard",
    "blend_val_bytes": "val_bytes",
    "finish_blend": "finish",
}
"""Rules of earlier releases, which users' commands and profiles may still name."""
SHARD_RULES = [f"shard_{name}" for name in FORMATS]
"""The rules for blends with their own format. What is set for `shard` applies to them too."""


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
        settings = load_settings([Path(file) for file in workflow.configfiles], config)
    build = Build(settings, in_job=not workflow.is_main_process)
    this_run = Run(build)

state = SimpleNamespace(executing=False, changing=False, forced=False, promised=[])
WORK = {}
"""Each step or task that Snakemake has been told of, by the path of its first output."""


def set_defaults():
    """Set the cores and resources here, since profiles/default would override a site's profile."""
    limits = workflow.resource_settings
    if limits.cores is None and ON_COMMAND_LINE and not IS_MODULE:
        limits.cores = available_cores()
        workflow.register_resource("_cores", limits.cores)
    if "downloads" not in workflow.global_resources:
        workflow.register_resource("downloads", 8)
    if not IS_MODULE:
        follow_renamed(limits._parsed_overwrite_threads, limits._parsed_overwrite_resources)


def follow_renamed(*by_rule):
    for values in by_rule:
        for old in RENAMED.keys() & values.keys():
            values.setdefault(RENAMED[old], values[old])
        for name in SHARD_RULES if "shard" in values else ():
            values.setdefault(name, values["shard"])


def watching(plugin, select_jobs_seen):
    """Return a scheduler plugin that shows us each job that is ready, before it can start."""

    def scheduler(*arguments):
        chosen = plugin.scheduler(*arguments)
        select_jobs = chosen.select_jobs

        def select_watched_jobs(ready, *others):
            select_jobs_seen(ready)
            return select_jobs(ready, *others)

        chosen.select_jobs = select_watched_jobs
        return chosen

    return SimpleNamespace(scheduler=scheduler)


def noting_rejections(plugin, rejections):
    """Return a cluster's executor plugin, changed so that a rejected submission is never lost.

    Snakemake drops the message of a group. The SLURM plugin submits on a thread, and waits for ever
    if that thread raises an exception, as the plugin's own handler does for a group.
    """

    class Executor(plugin.executor):
        def run_job(self, job):
            try:
                super().run_job(job)
            except Exception as error:
                cause = isinstance(error, AttributeError) and error.__context__
                self.report_job_error(SubmittedJobInfo(job), msg=f"{cause or error}\n")

        def report_job_submission(self, job_info, *others, **more):
            rejections.pop(job_info.job, None)
            super().report_job_submission(job_info, *others, **more)

        def report_job_error(self, job_info, msg=None, **others):
            if job_info.external_jobid is None and msg:
                rejections[job_info.job] = msg.partition("    sbatch call:")[0].strip()
            super().report_job_error(job_info, msg=msg, **others)

    return dataclasses.replace(plugin, executor=Executor)


@contextmanager
def merging_once():
    """Stop Snakemake from merging groups of jobs that it has merged already.

    It would otherwise do so whenever the graph changes, until one group holds every job. This
    replaces a private method, so only a run on a cluster may depend on it.
    """
    from snakemake.dag import DAG

    merge = DAG._update_group_components

    def merge_new_groups(dag):
        merged = {
            job: group
            for job, group in dag._group.items()
            if len(group.jobs) > 1 and all(each.rule is job.rule for each in group.jobs)
        }
        dag._group = {job: group for job, group in dag._group.items() if job not in merged}
        merge(dag)
        dag._group |= merged
        for group in set(merged.values()):
            group.finalize()

    DAG._update_group_components = merge_new_groups
    try:
        yield
    finally:
        DAG._update_group_components = merge


class Outputs:
    """Guards the files that users see, since Snakemake deletes and touches a job's outputs."""

    def __init__(self):
        self._unfinished = {}

    def see(self, ready):
        self.accept_touches()
        for job in (job for each in ready for job in (each if each.is_group() else [each])):
            work = job.output and WORK.get(Path(job.output[0]))
            if work and not work.outputs[0].is_relative_to(build.private):
                with explained():
                    if foreign := [p for p in work.outputs if not build.ledger.replaceable(p)]:
                        raise build.ledger.refusal(foreign, "Or run again with nothing forced.")
                self._unfinished[job] = work.outputs

    def accept_touches(self):
        for job in [job for job in self._unfinished if workflow.dag.finished(job)]:
            for path in self._unfinished.pop(job):
                build.ledger.accept_touch(path)


def holding_data_folder(execute):
    def held(*, executor_plugin, scheduler_plugin, **others):
        kind, dag, outputs = executor_plugin.common_settings, workflow.dag_settings, Outputs()
        rejections = {}
        state.executing, state.changing = True, not (kind.dryrun_exec or kind.touch_exec)
        state.forced = bool(dag.forceall or dag.forcerun or dag.forcetargets)
        if not IS_MODULE:
            follow_renamed(workflow.group_settings.overwrite_groups)
            for key in ("forcerun", "until", "omit_from"):
                setattr(dag, key, {RENAMED.get(name, name) for name in getattr(dag, key)})
        if not kind.local_exec:
            # A cluster runs the members of a group one after another. This tells Snakemake so,
            # and it then reserves the cores of one member, and the time of them all.
            workflow.resource_scopes["turns"] = "local"
            workflow.register_resource("turns", 1)
            executor_plugin = noting_rejections(executor_plugin, rejections)
        if state.changing:
            scheduler_plugin = watching(scheduler_plugin, outputs.see)
        try:
            with nullcontext() if kind.local_exec else merging_once():
                execute(
                    executor_plugin=executor_plugin, scheduler_plugin=scheduler_plugin, **others
                )
            if state.changing and not (dag.until or dag.omit_from or dag.allowed_rules):
                check_promises()
        finally:
            cancel_wake_ups()
            outputs.accept_touches()
            if this_run.writing:
                with suppress(InputError, KeyError):  # The failures must be shown in any case.
                    warn_of_outdated(build)
            this_run.end()
            for message in dict.fromkeys(rejections.values()):
                console.error(
                    f"The cluster rejected a job. {message}\n"
                    "Check the account, the partition and the resources that it asks for."
                )
            state.executing = state.changing = False

    return held


def cancel_wake_ups():
    """Cancel the timers that Snakemake's scheduler leaves, which delay the exit by up to 1 s."""
    for timer in (each for each in threading.enumerate() if isinstance(each, threading.Timer)):
        if getattr(timer.function, "__module__", "").startswith("snakemake.scheduling"):
            timer.cancel()


def check_promises():
    """Fail if a target is unfinished, since Snakemake can report success with work left."""
    with explained():
        for work in state.promised:
            if not work.done:
                raise InputError(
                    f"Snakemake stopped before {work.rule} made {work.outputs[0]}.\n"
                    "Run the command again, with no --forcerun."
                )


set_defaults()
if workflow.is_main_process:
    workflow.execute = holding_data_folder(workflow.execute)

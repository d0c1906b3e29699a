# Every use of Snakemake that its manual does not promise. No other file names `workflow`, and
# tests/workflow/test_internals.py lists each attribute, so that an upgrade shows what to check.

import dataclasses
import os
import subprocess
from types import SimpleNamespace

from snakemake.settings.types import DeploymentMethod
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from tokenshard.parallel import LOCAL_CORES

IS_MODULE = not workflow.modifier.is_main_snakefile()
IS_MAIN_PROCESS = workflow.is_main_process
"""False on a cluster's node, where Snakemake reads the workflow again to run one job."""
FOLDER = Path(str(workflow.current_basedir)).parent
CONFIG_FILES = [Path(file) for file in workflow.configfiles]
CONFIG_ARGUMENTS = workflow.config_settings.config_args or ()
USES_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
HOSTS_DEFAULT_TARGET = workflow.default_target


def restore_default_target():
    workflow.default_target = HOSTS_DEFAULT_TARGET


def asked_targets():
    return {*workflow.dag_settings.targets}


def has_finished(job):
    return workflow.dag.finished(job)


def set_default_limits(cores, downloads):
    """Set the limits that the user has not. In profiles/default they would override a site's."""
    if cores and workflow.resource_settings.cores is None:
        workflow.resource_settings.cores = cores
        workflow.register_resource("_cores", cores)
    if "downloads" not in workflow.global_resources:
        workflow.register_resource("downloads", downloads)


def wrap_execution(context, see_ready):
    """Run the jobs inside `context`, and show each to `see_ready` before it can start.

    A module's `onstart` and `onsuccess` never run, and no hook comes before a job.
    """
    execute = workflow.execute

    def wrapped(*, executor_plugin, scheduler_plugin, **others):
        kind, dag = executor_plugin.common_settings, workflow.dag_settings
        if changing := not (kind.dryrun_exec or kind.touch_exec):
            scheduler_plugin = watching(scheduler_plugin, see_ready)
        if executor_plugin.name == "slurm":
            executor_plugin = never_waiting_for_ever(executor_plugin)
        # The default limit is more than one machine can start, and its timer delays the exit.
        limit = workflow.scheduling_settings.max_jobs_per_timespan
        if kind.local_exec and limit and limit.max_jobs >= 100 * limit.timespan:
            workflow.scheduling_settings.max_jobs_per_timespan = None
        cores = kind.local_exec and workflow.resource_settings.cores
        os.environ[LOCAL_CORES] = str(cores or "")
        forced = bool(dag.forceall or dag.forcerun or dag.forcetargets)
        with context(changing, forced, bool(dag.until or dag.omit_from or dag.allowed_rules)):
            execute(executor_plugin=executor_plugin, scheduler_plugin=scheduler_plugin, **others)

    workflow.execute = wrapped


def watching(plugin, see_ready):
    def scheduler(*arguments):
        chosen = plugin.scheduler(*arguments)
        select_jobs = chosen.select_jobs

        def select_watched_jobs(ready, *others):
            see_ready([job for each in ready for job in (each if each.is_group() else [each])])
            return select_jobs(ready, *others)

        chosen.select_jobs = select_watched_jobs
        return chosen

    return SimpleNamespace(scheduler=scheduler)


def never_waiting_for_ever(plugin):
    """Return the SLURM plugin, changed so that every job that cannot end well counts as failed."""
    import snakemake_executor_plugin_slurm as slurm
    from snakemake_executor_plugin_slurm.job_status_query import query_job_status

    preempted = set()

    async def final_states(*arguments):
        states, seconds = await query_job_status(*arguments)
        for number, state in (states or {}).items():
            if state == "PREEMPTED" and number not in preempted:
                preempted.add(number)
                logger.warning(f"SLURM preempted job {number}, so it counts as cancelled.")
                subprocess.run(["scancel", number], capture_output=True)  # In case it is requeued.
            if state.startswith(("PREEMPTED", "CANCELLED by")):
                states[number] = "CANCELLED"
        return states, seconds

    class Executor(plugin.executor):
        def run_jobs(self, jobs):
            for job in jobs:
                self.printjob(job)
            super().run_jobs(jobs)

        def run_job_pre(self, job):
            """Log nothing. Only some versions call this, so `run_jobs` does it instead."""

        def run_job(self, job):
            try:
                super().run_job(job)
            except Exception as error:  # It would end the submitting thread unnoticed.
                self.report_job_error(SubmittedJobInfo(job), msg=f"{error}\n")

    slurm.query_job_status = final_states
    return dataclasses.replace(plugin, executor=Executor)

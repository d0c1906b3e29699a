"""What the rules use of Snakemake beyond its manual. Check each before allowing a new version."""

import re
from pathlib import Path

from tokenshard import SNAKEFILE

ROOT = Path(SNAKEFILE).parent
OF_WORKFLOW = {
    "config_settings.config_args",
    "configfiles",
    "current_basedir",
    "dag.finished",
    "dag_settings",
    "dag_settings.targets",
    "default_target",
    "deployment_settings.deployment_method",
    "execute",
    "global_resources",
    "is_main_process",
    "modifier.is_main_snakefile",
    "register_resource",
    "resource_settings.cores",
    "scheduling_settings.max_jobs_per_timespan",
}


def used(path):
    code = re.sub(r"#.*|\".*\"", "", path.read_text())
    return set(re.findall(r"\bworkflow\.([\w.]+)", code))


def test_one_file_reaches_into_snakemake_for_these_attributes():
    found = {path.name: used(path) for path in [ROOT / "Snakefile", *ROOT.glob("rules/*.smk")]}
    assert {name: each for name, each in found.items() if each} == {"internals.smk": OF_WORKFLOW}


def test_the_names_that_it_replaces_exist():
    """Reading a missing name fails every run, but replacing one would only have no effect."""
    import snakemake_executor_plugin_slurm as slurm
    from snakemake.api import Workflow
    from snakemake.scheduling.greedy import Scheduler

    replaced = {
        Workflow: ["execute"],
        Scheduler: ["select_jobs"],
        slurm: ["query_job_status"],
        slurm.Executor: ["run_jobs", "run_job_pre", "run_job"],
    }
    assert [n for owner, names in replaced.items() for n in names if not hasattr(owner, n)] == []

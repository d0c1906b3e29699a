# How a kind of step (see tokenshard/pipeline/steps.py) fills in the parts of its rule.

import math
import sys

from snakemake.settings.types import DeploymentMethod

from tokenshard.errors import InputError
from tokenshard.pipeline.conda import environment_file
from tokenshard.pipeline.steps import Pending

JOB_SCRIPT = Path(workflow.basedir, "scripts", "job.py")
ENVIRONMENT, PYTHON = "../envs/tokenshard.yaml", sys.executable
if DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method:
    ENVIRONMENT = environment_file(Path(workflow.basedir), Path(".snakemake").absolute())
    PYTHON = "python"


wildcard_constraints:
    key=r"[0-9a-f]+\.[0-9]+",


def records_of(find_steps):
    """An input function. It waits for a checkpoint whenever the answer depends on one."""

    def input_function(wildcards):
        with plain_errors():
            try:
                return [str(step.record) for step in find_steps(wildcards)]
            except Pending as pending:
                step = pending.step
                getattr(checkpoints, step.rule).get(name=step.name, key=step.record.stem)
                raise InputError(f"{step.record} has vanished.\nRun the same command again.")

    return input_function


def step_of(kind, wildcards):
    return build.get(kind, *wildcards.name.split("/"))


def needs(kind):
    """A step that is done stays done, whatever the age of its inputs or whichever are gone.

    Only then may they be `ancient`: Snakemake can drop a waiting job whose inputs all are.
    """
    needed = records_of(lambda wildcards: step_of(kind, wildcards).needs())

    def input_function(wildcards):
        records = needed(wildcards)
        with plain_errors():
            done = step_of(kind, wildcards).record.exists()
        return [ancient(each) for each in records if Path(each).exists()] if done else records

    return input_function


def provider(top, *names):
    """The input function of a target, given the names in its path."""
    return records_of(lambda _: [this_run.promise(TARGETS[top](build, *names))])


def record(kind):
    return build.private / "steps" / kind.rule / "{name}" / "{key}.json"


def log_of(kind):
    return build.private / "logs" / kind.rule / "{name}" / "{key}.log"


def job(kind):
    return [PYTHON, str(JOB_SCRIPT), f"{kind.__module__}:{kind.__name__}"]


def encoder_threads(kind, default):
    def threads(wildcards):
        with plain_errors():
            return step_of(kind, wildcards).chosen_threads() or default

    return threads


def megabytes(kind):
    """Each retry asks for more."""
    return lambda wildcards, attempt: math.ceil(step_of(kind, wildcards).memory() / 1e6) * attempt


def minutes(kind):
    return lambda wildcards, attempt: (10 + int(step_of(kind, wildcards).seconds() / 60)) * attempt


def captioned_results():
    """For `--report`, which finds results among a job's files. Ours are no job's outputs."""
    if not any(argument.partition("=")[0] == "--report" for argument in sys.argv):
        return []
    files = [build.root / "manifest.json", build.root / "report.html"]
    return [
        *(captioned(path, "Data folder") for path in files if path.exists()),
        *(captioned(path, "Plots") for path in sorted(build.private.glob("plots/*.svg"))),
    ]


def captioned(path, category):
    caption = Path(workflow.basedir, "rules", "captions", f"{path.stem.rstrip('-0123456789')}.rst")
    return report(str(path), caption=str(caption), category=category, labels={"name": path.stem})

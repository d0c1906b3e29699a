# How steps and tasks (see docs/architecture.md) fill in the parts of their rules.
#
# A rule's `kind` is the class of its step or plan or, if users see its files, the first of them.

import math
import re

from tokenshard import targets
from tokenshard.engine.conda import environment_file
from tokenshard.engine.steps import Pending, Step
from tokenshard.engine.tasks import Reservation, Task, plan_path
from tokenshard.files import fingerprint

DATA, RECORDS, LOGS = build.root, build.private / "steps", build.private / "logs"
ENVIRONMENT, PYTHON = "../envs/tokenshard.yaml", sys.executable
if USES_CONDA:
    ENVIRONMENT, PYTHON = environment_file(FOLDER, Path(".snakemake").absolute()), "python"
JOB = [PYTHON, "-P", "-m", "tokenshard.engine.job"]

# Snakemake does not make a missing file if everything after it is newer than its inputs. So all
# unfinished work has this input, which is new at each start. Its bytes are random, since Snakemake
# passes over a small file whose checksum is unchanged.
NOW = Path(".snakemake", f"tokenshard-now-{fingerprint(str(DATA))}")
if IS_MAIN_PROCESS:
    NOW.parent.mkdir(exist_ok=True)
    NOW.write_bytes(os.urandom(16))
NO_PRODUCER = str(build.private / "no rule makes this file")
"""An input that nothing provides. Snakemake then takes an existing file as it is."""
WAITED, RESOURCES = set(), {}


wildcard_constraints:
    key=r"[0-9a-f]+\.[0-9]+",


def record(kind):
    return RECORDS / kind.rule / "{name}" / "{key}.json"


def log_of(kind):
    return LOGS / kind.rule / "{name}" / "{key}.log"


def blend_folders(*formats):
    """Return the pattern of the folders of the blends that have one of these formats."""
    names = [name for name, blend in settings.blends.items() if blend.format in formats]
    return rf"blends/(?:{'|'.join(map(re.escape, names)) or '(?!)'})"


def first_output(kind, wildcards):
    return Path(str(kind if isinstance(kind, Path) else record(kind)).format_map(wildcards))


def announce(work):
    """Return the outputs of a step or task, and hold the data folder if it has yet to be done."""
    WORK[work.outputs[0]] = work
    if state.changing and not this_run.writing and (state.forced or not work.done):
        this_run.start_writing()
    return list(map(str, work.outputs))


def wait_for(step):
    """Raise Snakemake's exception for an input function that waits, unless the step has run."""
    announce(step)
    getattr(checkpoints, step.rule).get(name=step.name, key=step.record.stem)


@contextmanager
def planning():
    """Wait for a checkpoint whenever the answer depends on one."""
    with explained():
        if state.changing:
            this_run.start_reading()
        try:
            yield
        except Pending as pending:
            wait_for(pending.step)
            raise InputError(f"{pending.step.record} has vanished.\nRun the same command again.")


def files_of(needed):
    """Return the outputs of unfinished work, or of all work if forcing or only showing the graph."""
    everything = state.forced or not state.executing
    kept = (each for each in needed if everything or each.outputs[0] in WORK or not each.done)
    return [file for work in kept for file in announce(work)]


def as_inputs(work, files):
    """Return the inputs of a job. Those of finished work are ancient, so their age is ignored."""
    return [ancient(file) for file in [*files, str(NOW)]] if work.done else [*files, str(NOW)]


def check(needed, after):
    """Check that a rule's `after` names the rule of each of its inputs."""
    unlisted = {work.rule for work in needed} - {*after}
    if unlisted:
        raise ValueError(f"add {unlisted} to the rule's `after`")


def on_node():
    """Return the inputs of a job on a cluster's node: none, since it runs whatever they are.

    A job of a run that has been replaced ends here, before Snakemake deletes its outputs.
    """
    locks.join_run(DATA)
    return []


def inputs(kind, after=()):
    """Return the input function of a rule whose output is a record."""

    def input_function(wildcards):
        if not IS_MAIN_PROCESS:
            return on_node()
        if (work := WORK.get(first_output(kind, wildcards))) is None:
            return NO_PRODUCER
        with planning():
            needed = work.needs()
            check(work.inputs() if isinstance(work, Step) else (), after)
            return as_inputs(work, files_of(e for e in needed if e.done or not work.done))

    return input_function


def file_inputs(kind, after):
    """Return the input function of a rule whose outputs users see, and may ask for by path.

    It names the same files on every run, or Snakemake would see a change and write them again.
    """

    def input_function(wildcards):
        if not IS_MAIN_PROCESS:
            return on_node()
        path = first_output(kind, wildcards)
        waited = path in WAITED
        WAITED.add(path)
        with planning():
            if (task := WORK.get(path) or targets.task_of(build, path)) is None:
                return NO_PRODUCER
            check(needed := task.needs(), after)
            at_risk = state.forced or not state.executing or IS_MODULE
            if at_risk and task.done and not waited and not is_ours(task):
                WAITED.discard(path)
                return NO_PRODUCER
            steps = [work for work in needed if isinstance(work, Step)]
            for step in steps if state.forced else ():
                wait_for(step)
            announce(task)
            listed = [work for work in needed if work not in steps or not state.executing]
            return as_inputs(task, [file for work in listed for file in announce(work)])

    return input_function


def is_ours(task):
    """Say whether Snakemake may have a job for existing files, which it could then delete."""
    asked_for = asked_targets() & {*map(str, task.outputs)}
    ours = task.plan.exists() and all(map(build.ledger.replaceable, task.outputs))
    return ours or (asked_for and state.executing and not ARGUMENTS)


def step_command(kind):
    """Return the function that gives a step's command.

    It takes `output`, since Snakemake then does not rerun the rule when the command changes.
    """
    step = f"{kind.__module__}:{kind.__name__}"
    return lambda wildcards, output: [*JOB, output[0], step, this_run.settings_key]


def task_command(wildcards, output):
    return [*JOB, str(plan_of(Path(output[0])))]


def plan_of(output):
    """Return the plan of the task whose first output is this record, or this file that users see."""
    if output.is_relative_to(RECORDS):
        return plan_path(build.ledger, output.parent.relative_to(RECORDS).as_posix())
    return plan_path(build.ledger, build.ledger.name(output))


def resources_of(kind, wildcards):
    path = first_output(kind, wildcards)
    if path not in RESOURCES:
        is_task = isinstance(kind, Path) or not issubclass(kind, Step)
        work = Task("", plan_of(path), [path]) if is_task else WORK.get(path)
        try:
            with explained():
                RESOURCES[path] = work.resources() if work else Reservation(memory=1)
        except Pending:
            return Reservation()
    return RESOURCES[path]


def planned_threads(kind):
    return lambda wildcards: resources_of(kind, wildcards).threads


def memory_and_time(kind):
    """Return the functions that give a job's memory and time, which grow with each retry."""

    def megabytes(wildcards, attempt):
        return math.ceil(resources_of(kind, wildcards).memory / 1e6) * attempt

    def minutes(wildcards, attempt):
        return (5 + int(resources_of(kind, wildcards).seconds / 60)) * attempt

    return {"mem_mb": megabytes, "runtime": minutes}


def provider(*names):
    """Return the input function of a target, given the names in its path."""

    def input_function(wildcards):
        with planning():
            found = targets.find(build, *names) if IS_MAIN_PROCESS else []
            state.promised += found
            return [*files_of(found), ancient(str(NOW))]

    return input_function


def shards(folder):
    """Return an input function for every file of a dataset, a blend or a phase.

    A rule that takes it waits for the whole folder, and runs again only if a file has changed.
    """

    def input_function(wildcards):
        with planning():
            found = targets.folder_files(build, str(folder).format_map(wildcards))
            return list(map(str, found))

    return input_function


def refuse_misplaced(target):
    def input_function(wildcards):
        with explained():
            raise targets.misplaced(build, target)

    return input_function


def captioned_results():
    """Return the results for `--report`, which shows only files that some job names."""
    if not any(argument.partition("=")[0] == "--report" for argument in ARGUMENTS):
        return []
    files = [DATA / "manifest.json", DATA / "report.html"]
    return [
        *(captioned(path, "Data folder") for path in files if path.exists()),
        *(captioned(path, "Plots") for path in sorted(build.private.glob("plots/*.svg"))),
    ]


def captioned(path, category):
    caption = FOLDER / "rules" / "captions" / f"{path.stem.rstrip('-0123456789')}.rst"
    return report(str(path), caption=str(caption), category=category, labels={"name": path.stem})

"""Running a target's jobs in this process, as Snakemake would, and many times sooner."""

from tokenshard import targets
from tokenshard.config.loading import load_settings
from tokenshard.engine import job, storage
from tokenshard.engine.steps import Build, Pending, Step


def complete(target, threads=2, **config):
    """`target` is a path in the data folder, or gives a build's work. Returns the rules run."""
    build, rules = Build(load_settings((), config)), []

    def make(find):
        while True:
            try:
                undone = [work for work in find() if not work.done]
            except Pending as pending:
                undone = [pending.step]
            if not undone:
                return
            for work in undone:
                run(work)

    def run(work):
        make(work.needs)
        if work.done:
            return
        rules.append(work.rule)
        if isinstance(work, Step):
            in_job = Build(build.settings, in_job=True, threads=threads)
            outcome = in_job.get(type(work), *work.name.split("/")).perform(threads)
            storage.save(work.record, outcome)
        else:
            assert all(map(build.ledger.replaceable, work.outputs))
            for path in work.outputs:
                path.unlink(missing_ok=True)
            job.run_task(work.plan, threads)

    make(lambda: target(build) if callable(target) else targets.find(build, *target.split("/")))
    return rules

"""Mapping a path in the data folder to the steps and tasks that produce it."""

import os
from collections.abc import Sequence
from pathlib import Path

from tokenshard.config.variants import owner_of_tokenizer_file
from tokenshard.engine.steps import Build
from tokenshard.engine.tasks import Task, Work
from tokenshard.errors import InputError
from tokenshard.formats import is_trainer_file
from tokenshard.published import downloading
from tokenshard.recipes.corpus import PUBLISHED_DOCS
from tokenshard.report.step import NAME as REPORT
from tokenshard.report.step import report_target
from tokenshard.steps.dataset import variant_of
from tokenshard.steps.planning import SHARD_SETS, PlanRanges
from tokenshard.steps.saving import SaveTokenizer
from tokenshard.steps.shards import Finish
from tokenshard.steps.training import tokenizer_step

TOP_NAMES = (*SHARD_SETS, "tokenizers", PUBLISHED_DOCS, REPORT)
"""The names directly under the data folder that can be asked for as targets."""


def names_in(build: Build, argument: str) -> tuple[str, ...]:
    """Return the parts of a path relative to the data folder, or () if it lies outside."""
    for resolved in (os.path.abspath, os.path.realpath):
        path, root = Path(resolved(argument)), resolved(build.root)
        if path.is_relative_to(root):
            return path.relative_to(root).parts
    return ()


def misplaced(build: Build, argument: object) -> InputError:
    return InputError(
        f"{argument}: this is not in the data folder, since data_dir is {build.root}.\n"
        "Name a target under that folder, or change data_dir in the config."
    )


def find(build: Build, top: str, name: str = "", *within: str) -> Sequence[Work]:
    """Return the work that provides a target, given the names in its path."""
    published = build.settings.shards_from == "published"
    if top == REPORT:
        return [report_target(build, *filter(None, [name]))]
    if top == PUBLISHED_DOCS:
        return [downloading.documents_target(build)]
    if top == "tokenizers":
        return _tokenizer_target(build, name, *within)
    if top == "datasets" and published:
        return downloading.shard_set_target(build, (variant_of(build, name),), *within)
    if top == "blends" and published and name and name not in build.settings.blends:
        return downloading.shard_set_target(build, (top, name), *within)
    work = _shard_set_target(build, top, name, *within)
    if isinstance(work, Finish):
        return [work, *SaveTokenizer.of(build, work.shards.tokenizer.name)]
    return [work]


def task_of(build: Build, path: Path) -> Task | None:
    """Return the task that writes a file, or None if this workflow does not write it."""
    top, *names = path.relative_to(build.root).parts
    try:
        if top == "tokenizers" and build.settings.shards_from == "docs":
            owner_of_tokenizer_file(build.settings, names[0])
    except InputError:
        return None
    tasks = (work for work in find(build, top, *names) if isinstance(work, Task))
    return next((task for task in tasks if path in task.outputs), None)


def folder_files(build: Build, folder: str | os.PathLike[str]) -> list[Path]:
    """Return every file of a dataset, blend or phase. Raise `Pending` until it is finished."""
    if not (names := names_in(build, os.fspath(folder))):
        raise misplaced(build, folder)
    found = find(build, *names)[0] if names[0] in SHARD_SETS else None
    if not isinstance(found, Finish | downloading.FinishDownload):
        raise InputError(f"{folder}: this is no dataset, blend or phase.\nName the folder of one.")
    found.wait()
    return [path for path in found.files if path.is_relative_to(build.root.joinpath(*names))]


def _shard_set_target(build: Build, section: str, name: str, *within: str) -> Work:
    """Return the work for a target in a dataset or blend.

    A shard can be built by itself. Any other target needs the whole folder to be finished.
    """
    finish = build.get(Finish, section, name)
    shards = finish.shards
    inner = [Path(), *map(Path, shards.phase_names)]
    whole = {folder / file for folder in inner for file in ("", *shards.format.companions)}
    wanted = shards.folder.joinpath(*within)
    if Path(*within) not in whole and not is_trainer_file(wanted):
        phases = "".join(f" {folder}" for folder in inner[1:])
        raise InputError(
            f"{wanted}: no {'phase or ' * bool(phases)}shard is named so.\n"
            + (f"The phases are:{phases}." if phases else "Ask for the folder, or check the name.")
        )
    build.get(_guarded, section, name)
    if Path(*within) in whole:
        return finish
    if (task := finish.layout.tasks.get(wanted)) is None:
        shard_files = [each.names[0] for each in finish.layout.result.planned]
        last = f", such as {build.root / shard_files[-1]}" if shard_files else ""
        raise InputError(
            f"{wanted}: this build has no such shard. It has {len(shard_files):,}{last}.\n"
            "Check its name, and the settings for the number of tokens, the format and val_bytes."
        )
    return task


def _guarded(build: Build, section: str, name: str) -> None:
    """Check a shard set, and order its first steps. `Build.get` ensures that this runs once."""
    if not build.in_job:
        plan = build.get(PlanRanges, section, name)
        plan.shards.guard()
        plan.come_first_if_possible()


def _tokenizer_target(build: Build, name: str, *within: str) -> Sequence[Work]:
    """Return the work for a target under tokenizers/.

    Asking for one file of a built tokenizer gives them all, since the model may not load alone.
    """
    wanted = build.root.joinpath("tokenizers", name, *within)
    if build.settings.shards_from == "published":
        return downloading.tokenizer_target(build, wanted)
    step = tokenizer_step(build, owner_of_tokenizer_file(build.settings, name).name)
    step.guard()
    tasks, saves = step.tasks, SaveTokenizer.of(build, step.name)
    if not any(task.outputs[0] == wanted for task in tasks):
        tasks = tasks + [task for save in saves for task in save.tasks]
    if not any(task.outputs[0].is_relative_to(wanted) for task in tasks):
        names = ", ".join(build.ledger.name(task.outputs[0]) for task in tasks)
        raise InputError(f"{wanted}: this tokenizer has no such file.\nIt has {names}.")
    return [*tasks, *saves]

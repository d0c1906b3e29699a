"""From a path in the data folder to the step that provides it."""

import os
import re
from pathlib import Path
from typing import NoReturn

from tokenshard.config.variants import owner_of_tokenizer_file
from tokenshard.errors import InputError
from tokenshard.pipeline import folders
from tokenshard.pipeline.dataset import Dataset
from tokenshard.pipeline.finishing import Finish
from tokenshard.pipeline.sharding import Count, Shard
from tokenshard.pipeline.steps import Build, Step
from tokenshard.pipeline.training import tokenizer_step
from tokenshard.pipeline.val_bytes import ValBytes


def names_in(build: Build, argument: str) -> tuple[str, ...]:
    """The path of `argument` within the data folder, however it is spelt; () if it has none."""
    for resolved in (os.path.abspath, os.path.realpath):
        path, root = Path(resolved(argument)), resolved(build.root)
        if path.is_relative_to(root):
            return path.relative_to(root).parts
    return ()


def misplaced_target(build: Build, argument: str) -> NoReturn:
    raise InputError(
        f"{argument}: this is not in the data folder, since data_dir is {build.root}.\n"
        "Name a target under that folder, or change data_dir in the config."
    )


def variant_of(build: Build, name: str) -> str:
    """The variant of the dataset whose folder is called `name`."""
    corpus = build.settings.corpus
    if not name.startswith(f"{corpus}_"):
        raise InputError(
            f"{build.root / 'datasets' / name}: datasets here are named {corpus}_<variant>.\n"
            f"Ask for one such as {corpus}_sp1024, or change `corpus` in the config."
        )
    return name.removeprefix(f"{corpus}_")


def dataset_target(build: Build, name: str = "", *file: str) -> Step:
    """A dataset's folder, or one shard in it."""
    variant = variant_of(build, name)
    dataset = build.get(Dataset, variant)
    if not file or file == (folders.BLEND_FILE,):
        build.get(_guarded, variant)
        return build.get(Finish, variant)
    wanted = dataset.folder.joinpath(*file)
    if re.fullmatch(rf"{re.escape(build.settings.prefix)}_bytes_[0-9]{{6}}\.bin", wanted.name):
        build.get(_guarded, variant)
        if wanted not in build.get(ValBytes, variant).recipes:
            raise InputError(
                f"{wanted}: this build writes no such file.\n"
                "Set val_bytes to true; there is then one for each validation shard."
            )
        return build.get(ValBytes, variant)
    named = re.search(r"((?:val|train)_[0-9]{6})\.\w+$", wanted.name)
    if not named or wanted not in folders.shard_files(build, dataset.stem(named[1])):
        example = dataset.stem("train_000000.bin").name
        raise InputError(f"{wanted}: no shard is named so.\nShards are named like {example}.")
    build.get(_guarded, variant)
    shards = build.get(Count, variant).shard_recipes
    if named[1] not in shards:
        raise InputError(
            f"{wanted}: this dataset has {len(shards):,} shards, and that is not among them.\n"
            "Check its number, and train_shards or max_train_tokens."
        )
    return build.get(Shard, variant, named[1])


def _guarded(build: Build, variant: str) -> None:
    """Through `Build.get` it runs once, before the first job."""
    build.get(Dataset, variant).guard()


def tokenizer_target(build: Build, name: str = "", *file: str) -> Step:
    """A tokenizer's folder, or one of its files."""
    step = tokenizer_step(build, owner_of_tokenizer_file(build.settings, name).name)
    step.guard()
    wanted, made = "/".join(("tokenizers", name, *file)), step.result["files"]
    if not any(Path(path).is_relative_to(wanted) for path in made):
        raise InputError(
            f"{build.root / wanted}: this tokenizer has no such file.\nIt has {', '.join(made)}."
        )
    return step

"""Finding files of documents on the Hub, by the dataset card's `configs` or else by name."""

import re
from functools import cache
from typing import Any

from tokenshard import console, hub
from tokenshard.documents import names
from tokenshard.errors import InputError

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)


def _configs(repo: hub.Repo) -> dict[str, dict[str, Any]]:
    import yaml

    card = repo.file("README.md")
    front = card and _FRONT_MATTER.match(hub.read(card).decode("utf-8-sig", "replace"))
    if not front:
        return {}
    # Every scalar stays text: real subsets are called `3` and `no`.
    metadata = yaml.load(front[1], getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    configs = metadata.get("configs") if isinstance(metadata, dict) else None
    # Old cards list bare names, which say nothing of files.
    return {config["config_name"]: config for config in configs or [] if isinstance(config, dict)}


def _config(configs: dict[str, dict[str, Any]], subset: str | None, location: str) -> Any:
    if subset is not None:
        if subset not in configs:
            raise names.no_such("subset", subset, configs, location)
        return configs[subset]
    for name, config in configs.items():
        if len(configs) == 1 or name == "default" or config.get("default", "").lower() == "true":
            return config
    raise InputError(
        f"{location}: the dataset has several subsets and no default: {names.listed(configs)}.\n"
        "Name one with `subset` in a blend file, or add its folder to the path."
    )


def _patterns_by_split(data_files: Any) -> dict[str, list[str]]:
    def strings(value: str | list[str]) -> list[str]:
        return [value] if isinstance(value, str) else [str(pattern) for pattern in value]

    if isinstance(data_files, dict):
        return {split: strings(value) for split, value in data_files.items()}
    if isinstance(data_files, list) and isinstance(data_files[0], dict):
        return {entry["split"]: strings(entry["path"]) for entry in data_files}
    return {"train": strings(data_files)}


def _split_patterns(splits: dict[str, list[str]], split: str | None, location: str) -> list[str]:
    if split is None and len(splits) == 1:
        return next(iter(splits.values()))
    wanted = split or "train"
    for name in (wanted, *splits):
        if name in splits and names.split_name(name) == names.split_name(wanted):
            return splits[name]
    raise names.no_such("split", wanted, splits, location)


def _card_patterns(
    repo: hub.Repo, subset: str | None, split: str | None, location: str
) -> tuple[list[str], bool] | None:
    """The globs that the card gives, if any, and whether they already select the split."""
    import yaml

    try:
        if not (configs := _configs(repo)):
            return None
        config = _config(configs, subset, location)
        folder = config.get("data_dir", "")
        if not config.get("data_files"):
            return [f"{folder}/**".lstrip("/")], False
        patterns = _split_patterns(_patterns_by_split(config["data_files"]), split, location)
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{location}: the dataset card's `configs` cannot be read ({error}).\n"
            "Add the folder or a glob of the files to the path."
        ) from error
    return [re.sub(r"^(\.?/)+|(?<=/)\.?/", "", f"{folder}/{glob}") for glob in patterns], True


def hub_files(
    location: str, subset: str | None, split: str | None, revision: str, recognise: names.Recognise
) -> list[hub.RemoteFile]:
    """A path within the repository is taken as it stands; the card speaks only for the whole."""
    where = hub.parse(location)
    revision = where.revision if re.match(r"hf://(?:[^/@]+/){0,2}[^/@]+@", location) else revision
    repo = hub.resolve(where.repo_id, revision, where.repo_type)
    if where.path and not names.is_glob(where.path) and (file := repo.file(where.path)):
        return [file]

    files_in = cache(repo.files)
    card = None if where.path else _card_patterns(repo, subset, split, location)
    patterns, split_is_chosen = card or ([where.path or "**"], False)
    files: dict[str, hub.RemoteFile] = {}
    for pattern in patterns:
        folder = names.literal_folder(pattern)
        if card and folder == pattern:  # Perhaps one file, which cannot be listed.
            folder = pattern.rpartition("/")[0]
        listing = {file.path: file for file in files_in(folder)}
        files |= {name: listing[name] for name in names.matching(listing, pattern)}

    found = [name for name in files if not names.is_hidden(name)]
    if subset is not None and not card:
        found = names.in_subset(found, subset, location)
    if found and not split_is_chosen and (split or not where.path):
        chosen = names.in_split(found, split or "train", location)
        left = [name for name in set(found) - set(chosen) if not names.is_sidecar(name)]
        if left and not split:
            console.say(f"{location}: reading the train split, without {names.listed(left, 3)}.")
        found = chosen
    return [files[name] for name in names.choose(found, location, recognise)]

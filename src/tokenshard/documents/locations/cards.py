"""Finding document files on the Hub.

For a whole repository, the files chosen are those that the `datasets` library would read.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

from tokenshard import hub
from tokenshard.advice import remedies
from tokenshard.documents import names
from tokenshard.documents.locations.choice import Choice, Folder, Tagged
from tokenshard.errors import InputError

Found = list[tuple[hub.RemoteFile, names.Split]]
Listing = Callable[[str], dict[str, hub.RemoteFile]]

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
_NO_DATA = ("config.json", "requirements.txt")
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_TIE_ORDER = (".csv", ".json", ".jsonl", ".arrow", ".parquet")
"""Breaks ties between equally common suffixes. Later ones win, and all beat unlisted ones."""


def _configs(repo: hub.Repo) -> dict[str, dict[str, Any]]:
    """Return the subsets in the card's front matter, or in `.huggingface.yaml`, which wins."""
    import yaml

    card, override = (
        hub.read(file).decode("utf-8-sig", "replace") if file else ""
        for file in map(repo.file, ["README.md", ".huggingface.yaml"])
    )
    front, configs = _FRONT_MATTER.match(card), None
    for text in front[1] if front else "", override:
        # Load every scalar as a string, because real subsets have names such as `3` and `no`.
        metadata = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        configs = metadata.get("configs", configs) if isinstance(metadata, dict) else configs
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
        + remedies("name one with `<subset>`", "add its folder to the path")
    )


def _patterns_by_split(data_files: Any) -> dict[str, list[str]]:
    def strings(value: str | list[str]) -> list[str]:
        return [value] if isinstance(value, str) else [str(pattern) for pattern in value]

    if isinstance(data_files, dict):
        return {split: strings(value) for split, value in data_files.items()}
    if isinstance(data_files, list) and isinstance(data_files[0], dict):
        return {entry["split"]: strings(entry["path"]) for entry in data_files}
    return {"train": strings(data_files)}


def _card(repo: hub.Repo, choice: Choice) -> tuple[str, dict[str, list[str]]] | None:
    """Return the folder that the card gives, and each split's globs if it lists any."""
    import yaml

    try:
        if not (configs := _configs(repo)):
            return None
        config = _config(configs, choice.subset, choice.location)
        folder = _tidy(f"{config.get('data_dir', '')}/").rstrip("/")
        splits = _patterns_by_split(config["data_files"]) if config.get("data_files") else {}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{choice.location}: the dataset card's `configs` cannot be read ({error}).\n"
            "Add the folder or a glob of the files to the path."
        ) from error
    return folder, {name: [_tidy(f"{folder}/{g}") for g in globs] for name, globs in splits.items()}


def _tidy(path: str) -> str:
    return re.sub(r"^(\.?/)+|(?<=/)\.?/", "", path)


def _is_asked_for(name: str, glob: str) -> bool:
    """Say whether `glob` really asks for a file that it matches.

    Hidden names, folders such as `__pycache__` and project files such as `config.json` count only
    if the glob spells them out.
    """

    def special(path: str) -> int:
        *folders, last = path.split("/")
        return sum(part.startswith((".", "__")) for part in folders) + (
            last.startswith(".") or last in _NO_DATA
        )

    return special(name) <= special(glob)


def _globbed(listing: Listing, globs: list[str], location: str) -> dict[str, hub.RemoteFile]:
    """Return the files that a card's globs match. Matching a folder does not select its files."""
    found: dict[str, hub.RemoteFile] = {}
    for glob in globs:
        literal = not names.is_glob(glob)
        files = listing(glob.rpartition("/")[0] if literal else names.literal_folder(glob))
        if literal and glob not in files:
            raise InputError(
                f"{location}: the dataset card names {glob}, which is not among its files.\n"
                "Add the folder or a glob of the files to the path."
            )
        matches = names.matching(files, glob, in_folders=False)
        found |= {name: files[name] for name in matches if _is_asked_for(name, glob)}
    return found


def _inferred(found: list[str], folder: str, choice: Choice) -> Tagged:
    """Tag the files, inferring the splits from the names within `folder`, and drop unused splits.

    Files of unknown formats play no part in the inference, so `train.py` does not create a split.
    If `datasets` would not find the requested split, files named for no split count as training
    files.
    """
    known = [name for name in found if choice.recognise(name) and not names.is_sidecar(name)]
    known = names.included(found, choice.include) if choice.include else known
    within = {name.removeprefix(f"{folder}/"): name for name in known}
    splits = names.inferred_splits(list(within))
    if not (splits or choice.split or choice.include):
        tagged = names.tagged(list(within))
    else:
        if choice.split and names.split_name(choice.split) not in map(names.split_name, splits):
            splits = {choice.split: names.in_split(list(within), choice.split, choice.location)}
        elif all(names.named_split(name) in ("validation", "test") for name in splits):
            unnamed = sorted(set(within).difference(*splits.values()))
            splits |= {"train": unnamed} if unnamed else {}
        uses = choice.of_splits(splits)
        tagged = {name: use for split, use in uses.items() for name in splits[split]}
    if choice.split is None:
        choice.say_left_out([within[name] for name in within.keys() - tagged], "of another split")
    unknown: Tagged = dict.fromkeys(set(found) - set(known), "train")
    return unknown | {within[name]: split for name, split in tagged.items()}


def _of_commonest_format(named: list[str], tagged: Tagged, found: list[str]) -> list[str]:
    """Keep the format with the training files' commonest suffix, and files that the card names."""
    training = [name for name in found if tagged[name] == "train"] or found
    data = [name for name in training if PurePosixPath(name).name not in _METADATA] or training
    counts = Counter(map(names.suffix, data))

    def rank(name: str) -> tuple[int, int, str]:
        suffix = names.suffix(name)
        return counts[suffix], _TIE_ORDER.index(suffix) if suffix in _TIE_ORDER else -1, suffix

    winner = names.family(max(data, key=rank))
    return [name for name in found if names.family(name) == winner or name in named]


def _folder(files: dict[str, hub.RemoteFile], found: list[str]) -> Folder:
    return Folder(found, lambda name: files[name].size, lambda name: hub.read(files[name]))


def _whole_repository(repo: hub.Repo, listing: Listing, choice: Choice) -> Found:
    card = _card(repo, choice)
    folder, globs = card or ("", {})
    files: dict[str, hub.RemoteFile] = {}
    tagged: Tagged = {}
    for split, use in choice.of_splits(globs).items():
        matches = _globbed(listing, globs[split], choice.location)
        files, tagged = files | matches, tagged | dict.fromkeys(matches, use)
    if not globs:
        files = _globbed(listing, [f"{folder}/**".lstrip("/")], choice.location)
    if not card and not choice.include and (script := f"{repo.repo_id.split('/')[-1]}.py") in files:
        raise InputError(
            f"{choice.location}: the dataset is made by a loading script, {script}, which is not "
            "run; its other files may be only lists of addresses.\nIf the repository holds the "
            "documents, add their folder or glob to the path. Or else try the Hub's own "
            f"conversion, under hf://{repo.repo_id}@refs/convert/parquet."
        )
    found = list(files)
    if not card and choice.subset is not None:
        found = names.in_subset(found, choice.subset, choice.location)
    found, stated = choice.without_saved_extras(_folder(files, found))
    tagged = tagged or stated or _inferred(found, folder, choice)
    prefer = partial(_of_commonest_format, [g for each in globs.values() for g in each], tagged)
    chosen = choice.among([n for n in found if n in tagged], lambda name: files[name].size, prefer)
    return [(files[name], tagged[name]) for name in chosen]


def hub_files(choice: Choice, revision: str) -> Found:
    """Return the document files at a Hub location.

    A path within a repository is treated like any other file or folder. The dataset card is used
    only when the location is the whole repository.
    """
    where = hub.parse(choice.location)
    if re.match(r"hf://(?:[^/@]+/){0,2}[^/@]+@", choice.location):
        revision = where.revision
    repo = hub.resolve(where.repo_id, revision, where.repo_type)

    @cache
    def listing(folder: str) -> dict[str, hub.RemoteFile]:
        return {file.path: file for file in repo.files(folder)}

    if not where.path:
        return _whole_repository(repo, listing, choice)
    if not names.is_glob(where.path) and (file := repo.file(where.path)):
        return [(file, choice.of_file(file.path)[file.path])]
    files = listing(names.literal_folder(where.path))
    found = [
        name
        for name in names.matching(files, where.path)
        if not names.is_hidden(name) and (choice.include or _is_asked_for(name, where.path))
    ]
    tagged = choice.of_folder(_folder(files, found), names.is_glob(where.path))
    return [(files[name], split) for name, split in tagged.items()]

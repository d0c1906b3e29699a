"""Loading `Settings` from config files and command-line values, with clear error messages."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tokenshard.config.blend import BlendSettings, PhaseSettings
from tokenshard.config.curation import ItemsSettings
from tokenshard.config.fields import Section
from tokenshard.config.parsing import check_limits, read_config
from tokenshard.config.settings import Settings
from tokenshard.config.tokenizer import Parity, TokenizerSettings
from tokenshard.config.variants import variant
from tokenshard.errors import InputError, shortened, suggest
from tokenshard.files import read_text
from tokenshard.units import plural

DEFAULT_FILE = Path("config/config.yaml")
"""This file is read first, if the working directory has it."""

_MOST_FAULTS = 5

KeyPath = tuple[str | int, ...]
Trees = dict[Path, yaml.Node | None]
"""Each config file as YAML nodes, which know their lines."""


def load_settings(files: Sequence[Path] = (), values: Mapping[str, Any] | None = None) -> Settings:
    """Merge and check `DEFAULT_FILE`, `files` and `values`. Each overrides those before it.

    Snakemake's `values` include its own reading of `files`, in which 0100 is 64. That is left out.
    """
    paths = [*([DEFAULT_FILE] if DEFAULT_FILE.is_file() else []), *files]
    layers = [read_config(path) for path in paths]
    check_limits(values, "config")
    if values:
        theirs = _merged(*(yaml.safe_load(read_text(path)) or {} for path in files))
        layers.append(_with_nulls(_differing(values, theirs)))
    return check_settings(_merged(*layers), paths)


def module_settings(config: Mapping[str, Any]) -> Settings:
    """Check the config that a host workflow passes in. No file is read: those are the host's."""
    check_limits(config, "config")
    return check_settings(_with_nulls(config))


def check_settings(config: Mapping[str, Any], files: Sequence[Path] = ()) -> Settings:
    """Validate `config` and return the settings. `files` only locate a faulty key for messages."""
    try:
        settings = Settings.model_validate(config)
    except ValidationError as error:
        trees = {path: yaml.compose(read_text(path), yaml.SafeLoader) for path in files}
        faults = error.errors(include_url=False)
        messages = [_explain(fault, trees) for fault in faults[:_MOST_FAULTS]]
        if others := len(faults[_MOST_FAULTS:]):
            messages.append(f"The config has {plural(others, 'more fault')}.")
        raise InputError("\n".join(messages)) from error
    built = settings.variants if settings.shards_from == "docs" else []  # Any may be published.
    for name in dict.fromkeys([*built, *settings.tokenizers]):
        variant(settings, name)
    return settings


def _differing(values: Mapping[str, Any], base: Any) -> dict[str, Any]:
    known = base if isinstance(base, dict) else {}
    return {
        key: _differing(value, known.get(key)) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if key not in known or value != known[key]
    }


def _with_nulls(value: Any) -> Any:
    """Read the words for null, which Snakemake's --config passes on as text."""
    if isinstance(value, Mapping):
        return {key: _with_nulls(item) for key, item in value.items()}
    return None if value in ("null", "None", "~") else value


def _merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both else value
    return merged


def _explain(fault: ErrorDetails, trees: Trees) -> str:
    location = tuple(part for part in fault["loc"] if part != "[key]")
    key, origin = shortened(".".join(map(str, location)), 150), _origin(location, trees)
    if fault["type"] == "extra_forbidden":
        known = _section(location).model_fields
        message = f"unknown key {key!r}.\n{suggest(str(location[-1]), known)}"
    elif fault["type"] == "missing":
        message = f"{key} is missing.\nAdd it; see docs/configuration.md."
    elif fault["type"] == "string_pattern_mismatch":
        message = (
            f"{key}: {fault['input']!r} cannot be part of a file's name.\n"
            "Use letters, digits and . _ + -, and start with a letter or digit."
        )
    elif fault["type"] in ("string_type", "path_type") and not isinstance(
        fault["input"], list | dict | None
    ):
        # Turning it back into text could give other text: 1.10 has become 1.1, and 010, 10.
        on_the_line = origin == "config"  # Where Snakemake strips quotes.
        remedy = f"Write '{key}=!!str TEXT'" if on_the_line else "Put it in quotes"
        message = f"{key}: this was read as {fault['input']}, and must be text.\n{remedy}."
    elif fault["input"] is None:
        message = f"{key} has no value.\nGive it one, or leave the key out."
    elif fault["type"] == "value_error":
        message = f"{key}{': ' if key else ''}{fault['ctx']['error']}."
    else:
        message = f"{key}: {fault['msg']}, not {fault['input']!r}.\nSee docs/configuration.md."
    return f"{origin}: {shortened(message, 500)}"


def _section(location: KeyPath) -> type[Section]:
    if len(location) == 1:
        return Settings
    if "decontaminate" in location[:-1]:
        return ItemsSettings
    if location[0] == "tokenizers":
        return Parity if "parity" in location[2:-1] else TokenizerSettings
    return PhaseSettings if "phases" in location[2:-1] else BlendSettings


def _origin(location: KeyPath, trees: Trees) -> str:
    """Return the last file and line that set this key, or "config" if no file did."""
    for path, node in reversed(trees.items()):
        line = None
        for part in location:
            if isinstance(node, yaml.MappingNode):
                children = {str(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {str(index): (item, item) for index, item in enumerate(node.value)}
            else:
                children = {}
            named, node = children.get(str(part), (None, None))
            line = named.start_mark.line + 1 if named else None
        if line:
            return f"{path}:{line}"
    return "config"

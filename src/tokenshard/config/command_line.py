"""Checks the config on a Snakemake command line, before Snakemake reads it.

Snakemake parses `--configfile` and `--config` before it opens the Snakefile. It would end in a
traceback on a looping alias or an impossible date, and never end on aliases that multiply.
`tokenshard run` calls this check, and so does the default profile, which Snakemake reads first.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenshard.config.parsing import LimitError, parse_yaml, read_config
from tokenshard.errors import InputError, plain_errors, shortened
from tokenshard.files import read_text

_TARGET_FIRST = "Name any target before this flag, which takes all that follows it."


def exit_if_bad(arguments: Sequence[str]) -> None:
    """End the process with a plain message where `check_arguments` would raise."""
    with plain_errors():
        check_arguments(arguments)


def check_arguments(arguments: Sequence[str]) -> None:
    """Raise if Snakemake could not read the config that these arguments give."""
    for flag, value in _flag_values(arguments):
        if flag in ("--config", "-C"):
            _check_assignment(f"{flag} {shortened(value, 100)}", value)
        elif flag in ("--configfile", "--configfiles"):
            _check_file(flag, Path(value))


def _flag_values(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    flag = ""
    for argument in arguments:
        if not argument.startswith("-"):
            yield flag, argument
            continue
        flag, equals, value = argument.partition("=")
        if equals:
            yield flag, value
            flag = ""


def _check_assignment(origin: str, assignment: str) -> None:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"{origin}: this is not KEY=VALUE.\n{_TARGET_FIRST}")
    if "." in key:
        first, *inner = key.split(".")
        nested = "".join(f"{{{name}: " for name in inner) + value + "}" * len(inner)
        raise InputError(f"{origin}: a key cannot hold a dot.\nWrite '{first}={nested}'.")
    if not re.fullmatch(r"[a-zA-Z_][\w-]*\w", key):
        raise InputError(f"{origin}: this has no config key.\nSee docs/configuration.md.")
    try:
        parse_yaml(value, origin)
    except LimitError:
        raise
    except InputError:
        pass  # Snakemake takes such a value as text, and the Snakefile checks that.


def _check_file(flag: str, path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{flag} {path}: no such file.\nCheck the path. {_TARGET_FIRST}")
    if path.suffix in (".html", ".bin", ".model"):
        raise InputError(f"{flag} {path}: this is not a config file.\n{_TARGET_FIRST}")
    if not read_config(path) and parse_yaml(read_text(path), path) is None:
        raise InputError(f"{path}: this file sets nothing.\nLeave it out of {flag}.")
    if path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path}: Snakemake cannot read UTF-16.\nSave the file as UTF-8.")

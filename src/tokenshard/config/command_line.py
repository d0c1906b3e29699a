"""The config on Snakemake's command line, which it reads before it opens the Snakefile."""

import codecs
import re
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from tokenshard.config.parsing import parse_yaml, read_config
from tokenshard.errors import InputError, shortened
from tokenshard.files import read_text

_TARGET_FIRST = "Name any target before this flag, which takes all that follows it."
_ONE_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""", re.DOTALL)
_STRUCTURED = re.compile(r"[\[{!]|[\w-]+: ")


def as_typed(assignments: Iterable[str]) -> dict[str, object]:
    """Return the `--config` values that Snakemake misreads.

    It strips the quotes from text, and takes every number in a list or a mapping for text.
    """
    values: dict[str, object] = {}
    for key, text in dict(each.split("=", 1) for each in assignments).items():
        text = whole[2] if (whole := _ONE_QUOTED.fullmatch(text)) else text
        if {*text} & {*"'\""} and not _STRUCTURED.match(text):
            values[key] = text
        elif not whole and text.startswith(("[", "{")):
            with suppress(yaml.YAMLError):  # Then it is text, such as a glob.
                yaml.compose(text, yaml.SafeLoader)
                values[key] = parse_yaml(text, f"--config {key}")
    return values


def check_arguments(arguments: Sequence[str]) -> None:
    """Raise where Snakemake would end in a traceback, or never end. profiles/default calls this."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", "-C", nargs="*", default=[])
    parser.add_argument("--configfile", "--configfiles", nargs="*", default=[], type=Path)
    given = parser.parse_known_args(arguments)[0]
    for assignment in given.config:
        origin = f"--config {shortened(assignment, 100)}"
        if dotted := re.fullmatch(r"(\w+)\.([\w.-]+)=(.*)", assignment):
            inner = dotted[2].split(".")
            nested = "".join(f"{{{name}: " for name in inner) + dotted[3] + "}" * len(inner)
            raise InputError(f"{origin}: a key cannot hold a dot.\nWrite '{dotted[1]}={nested}'.")
        if not re.match(r"[a-zA-Z_][\w-]*\w=", assignment):
            raise InputError(f"{origin}: this is not KEY=VALUE.\n{_TARGET_FIRST}")
    for path in given.configfile:
        if not path.is_file():
            raise InputError(f"--configfile {path}: no such file.\nCheck the path. {_TARGET_FIRST}")
        if not read_config(path) and parse_yaml(read_text(path), path) is None:
            raise InputError(f"{path}: this file sets nothing.\nLeave it out of --configfile.")
        if path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{path}: Snakemake cannot read UTF-16.\nSave the file as UTF-8.")

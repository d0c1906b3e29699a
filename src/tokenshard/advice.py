"""Wording remedies to suit the running command, which may rename a setting or lack it.

The command's name is kept in an environment variable, so that the workflow's jobs know it too.
"""

import os
import re

VARIABLE = "TOKENSHARD_COMMAND"
_KEY = re.compile(r"<(\w+)>")
_READING_KEY = re.compile(
    r"`(text_field|text_separator|include|read_as|pattern|parse_special|chat_template)`"
)
_SPELLINGS: dict[str, dict[str, str]] = {
    "rebuild": {
        "data_dir": "--output-root",
        "max_train_shards": "--max-train-shards",
        "max_train_tokens": "--max-train-tokens",
        "num_val_docs": "--num-val-docs",
        "remote_root": "--remote-root",
        "repo_id": "--repo-id",
        "shard_size": "--chunk-tokens",
    },
    "encode": {"pattern": "pattern"},
    "train": {"pattern": "pattern"},
    "compare": {},
    "prune": {},
    "inspect": {},
    "verify": {},
}
"""For each command that reads no config, its own name for each setting that it accepts."""


def command() -> str:
    """Return the subcommand, which is `run` under Snakemake itself and in Python."""
    return os.environ.get(VARIABLE, "run")


def with_flag(message: str) -> str:
    """If an error's remedy names a config key, add the flag that sets it in the running command."""
    named = _READING_KEY.search(message.partition("\n")[2])
    if not named or command() not in ("encode", "train", "compare", "prune"):
        return message
    flag = "--text-field NAME" if named[1] == "text_field" else f"--set {named[1]}=VALUE"
    if "column's number" in message:
        flag += ", or --set text_field=NUMBER"
    return f"{message} For this command, that is {flag}."


def remedies(*choices: str) -> str:
    """Join alternative remedies into one sentence.

    Each `<key>` is replaced by the running command's name for that setting. A remedy is left out if
    the command lacks a setting that it names.
    """
    spellings = _SPELLINGS.get(command())
    kept = [
        _KEY.sub(lambda key: spellings[key[1]] if spellings else key[1], choice)
        for choice in choices
        if spellings is None or spellings.keys() >= set(_KEY.findall(choice))
    ]
    if len(kept) > 1:
        kept[-1] = f"or {kept[-1]}"
    sentence = ", ".join(kept)
    return sentence and f"{sentence[0].upper()}{sentence[1:]}."

"""A remedy names only what the command that gave it accepts."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from support import exports
from support.documents import jsonl, write
from support.exports import tokenshard
from typer.testing import CliRunner

from tokenshard import advice
from tokenshard.cli import app
from tokenshard.config.overrides import ENCODING_KEYS, TRAINING_KEYS
from tokenshard.config.settings import Settings
from tokenshard.errors import describe


@pytest.fixture
def refusal(monkeypatch):
    def refusal(*arguments):
        monkeypatch.setenv(advice.VARIABLE, arguments[0])
        return describe(CliRunner().invoke(app, list(map(str, arguments))).exception)

    return refusal


def test_every_spelling_is_one_that_its_command_takes():
    commands = typer.main.get_command(app).commands
    for name, spellings in advice._SPELLINGS.items():
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        for key, spelling in spellings.items():
            assert spelling in flags or ("--set" in flags and key in ENCODING_KEYS & TRAINING_KEYS)


def test_every_key_that_a_remedy_marks_is_a_setting():
    sources = (path.read_text() for path in Path(advice.__file__).parent.rglob("*.py"))
    calls = (call for text in sources for call in re.findall(r"(?s) remedies\(.*?\)\n", text))
    marked = {key for call in calls for key in re.findall(r"<(\w+)>", call)} - {"key"}
    assert "data_dir" in marked
    assert marked <= {*Settings.model_fields, *TRAINING_KEYS, "train_on", "subset"}


def test_commands_with_no_config_are_not_sent_to_one(refusal, tmp_path, hub, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    docs = write(tmp_path / "docs.jsonl", jsonl(["some words to learn from"] * 2000))
    encode = "encode", "--tokenizer=byte260"
    message = refusal(*encode, write(tmp_path / "a.jsonl", b'{"body": "a"}'), tmp_path / "out.bin")
    assert message.endswith("For this command, that is --text-field NAME.")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=9, free=1))
    message = refusal("train", docs, tmp_path / "t.json", "--kind=superbpe", "--vocab-size=300")
    assert message.endswith("Free some space, or train on less text.")
    hub.commit("org/corpus", {"a.jsonl": docs})
    message = refusal(*encode, "hf://org/corpus", tmp_path / "out.bin")
    assert message.endswith("Free some space, or ask for less.")


def test_the_jobs_of_rebuild_name_its_flags(tmp_path, hub):
    exports.put(hub, {"docs_selected.jsonl": jsonl(["a", "b"])})
    outcome = tokenshard(tmp_path, "rebuild", "--output-root=data", "--num-val-docs=5")
    assert outcome.code and "\nSet a lower --num-val-docs." in outcome.output

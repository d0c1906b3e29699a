"""Configs and blend files keep what people wrote, in any script and any locale."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tokenshard.config.loading import load_settings
from tokenshard.errors import InputError
from tokenshard.files import read_json
from tokenshard.recipes.blend_file import load_blend_file

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, text):
    Path(name).write_text(text, "utf-8")
    return Path(name)


@pytest.mark.parametrize("word", ["می\u200cروم", "👩\u200d🔬", "10\u00a0000", "Tren\u00adnung"])
def test_joiners_are_ordinary_spelling(word):
    where = f"text LIKE '%{word}%'"
    settings = load_settings([written("my.yaml", f"docs: {word}.jsonl\nwhere: {where}")])
    assert (settings.docs, settings.where) == (f"{word}.jsonl", where)
    blend = json.dumps({"datasets": [{"name": word, "path": word, "where": where}]})
    [entry] = load_blend_file(written("mix.json", blend)).train
    assert entry.name == word


@pytest.mark.parametrize("key", ["name", "path", "where"])
def test_control_characters_are_refused(key):
    blend = json.dumps({"datasets": [{"name": "a", "path": "a"} | {key: "a\x1b[2J"}]})
    with pytest.raises(InputError, match="control character"):
        load_blend_file(written("mix.json", blend))


@pytest.mark.parametrize("label", ["01", "2024_10", "no", "1.10", "2024-01-01"])
def test_a_subset_is_read_as_written(label):
    assert load_settings([written("my.yaml", f"docs: a\nsubset: {label}")]).subset == label


def test_a_repeated_key_in_a_blend_file_names_both_lines():
    text = '{"datasets": [{"name": "a", "path": "a",\n"where": "b",\n\n"wh\\u0065re" : "c"}]}'
    with pytest.raises(InputError, match=r"mix.json:4: .*'where' .* line 2 and on line 4"):
        load_blend_file(written("mix.json", text))


def test_keys_in_strings_and_in_other_objects_are_not_repeats():
    value = {"a": '"a": {\\', "b": [{"a": "}"}, {"a": {"c": "a"}}], "c": "c"}
    assert read_json(written("mix.json", json.dumps(value)), unique_keys=True) == value


def test_an_ascii_locale_gives_a_result_or_a_remedy():
    written("my.yaml", "docs: a\nwhere: lang = 'é'")
    written("mix.json", '{"datasets": [{"name": "a", "path": "é"}]}')
    program = """
from pathlib import Path
from tokenshard.config.loading import load_settings
from tokenshard.errors import plain_errors
from tokenshard.recipes.blend_file import load_blend_file
with plain_errors():
    print(load_settings([Path("my.yaml")]).where)
    load_blend_file(Path("mix.json"))
"""
    command, environment = [sys.executable, "-c", program], os.environ | ASCII_LOCALE
    outcome = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert outcome.stdout == "lang = '\\xe9'\n"
    assert "mix.json" in outcome.stderr and "Set PYTHONUTF8=1" in outcome.stderr
    assert "Traceback" not in outcome.stderr

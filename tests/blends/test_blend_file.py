import json
from fractions import Fraction

import pytest

from tokenshard.errors import InputError
from tokenshard.recipes.blend_file import load_blend_file, missing_categories
from tokenshard.recipes.recipe import Benchmarks
from tokenshard.recipes.source import Location, Source

A = {"name": "a", "path": "hf://org/a"}


def phase_of(path):
    return load_blend_file(path).phase("", None, (), Benchmarks())


@pytest.fixture
def load(tmp_path):
    def load(content, encoding="utf-8"):
        (tmp_path / "mix.json").write_text(json.dumps(content), encoding)
        return phase_of(tmp_path / "mix.json")

    return load


def test_nemotrons_files_load_unchanged(fixtures):
    recipes = {path.stem: phase_of(path) for path in (fixtures / "blends").glob("*.json")}
    assert len(recipes) == 6
    for recipe in recipes.values():
        assert sum(recipe.shares.values()) == 1
    assert sum(entry.weight for entry in recipes["nano3_phase1"].entries) == Fraction("63.9")
    assert missing_categories(recipes["nano3_phase1"])[1][:2] == ("crawl++", None)
    assert missing_categories(recipes["super3_phase1"])[0][:2] == ("code", Fraction(14, 100))
    assert len(recipes["ultra3_phase2"].shares) == len(recipes["ultra3_phase2"].entries) - 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shares_are_exact_and_by_source(load, encoding):
    entries = [
        {"name": "a", "path": "hf://org/a", "subset": 3, "weight": 0.1, "category": "web"},
        {"name": "b", "path": "hf://org/a", "split": None},
        {"name": "again", "path": "hf://datasets/org/a@main/", "subset": "3", "weight": "0.2"},
        {"name": "unused", "path": "nowhere", "weight": 0},
    ]
    recipe = load({"datasets": entries, "_comment": "é"}, encoding)
    assert recipe.shares == {
        Source(Location("hf://org/a", "3")): Fraction(3, 13),
        Source(Location("hf://org/a")): Fraction(10, 13),
    }
    assert (recipe.notes, recipe.entries[0].notes) == ({"_comment": "é"}, {"category": "web"})


def test_an_unknown_key_is_refused_unless_it_is_marked_as_a_note(load):
    with pytest.raises(InputError, match=r"mix.json: the key 'version' .*\n.*'_version'"):
        load({"datasets": [A], "version": 3})
    with pytest.raises(InputError, match=r"datasets\[0\] \(a\): the key 'filter' is unknown"):
        load({"datasets": [A | {"filter": "score > 3"}]})
    assert load({"datasets": [A | {"_spilt": "kept"}]}).entries[0].notes == {"_spilt": "kept"}


@pytest.mark.parametrize(
    ("key", "meant"),
    [("wieght", "weight"), ("Weight", "weight"), ("text-field", "text_field"), ("spilt", "split")],
)
def test_a_near_miss_of_a_key_is_named(load, key, meant):
    with pytest.raises(InputError, match=rf"\(a\): the key '{key}'.* '{meant}'\?\n.*'_{key}'"):
        load({"datasets": [A | {key: 2}]})


def test_a_path_may_start_beside_the_file(load, tmp_path):
    (tmp_path / "near.jsonl").touch()
    [source] = load({"train": [{"name": "a", "path": "./near*"}]}).shares
    assert source.location.path == str(tmp_path / "near*")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *(
            ({"datasets": [A | {"weight": weight}]}, r"datasets\[0\] \(a\): the weight cannot be")
            for weight in (-1, float("nan"), float("inf"), None, True, "much", [1], 10**400)
        ),
        ({"datasets": [A | {"weight": 0}]}, "every weight in `datasets` is zero"),
        ({"train": [A, A]}, r"train\[1\] \(a\): the name is repeated"),
        ({"datasets": [A], "valid": [A]}, "both `datasets` and lists by split"),
        ({"datasets": [A, {"name": "b", "path": "b", "weight": 1e-30}]}, r"\(b\): .* digits"),
        ({"datasets": [{"name": "a"}]}, r"\(a\): `path` is missing"),
        ({"datasets": [A | {"subset": ["x"]}]}, "`subset` cannot be"),
        ({"datasets": [{"name": "a", "pth": "a"}]}, "Did you mean 'path'"),
        ({"train": [A], "tset": [A]}, "Did you mean 'test'"),
        ({"datasets": ["a"]}, "not an entry"),
        ({"datasets": A}, "not a list"),
        ({"datasets": []}, "names no source"),
        ({"valid": [A]}, "nothing to train on"),
        ([A], "not a blend file"),
    ],
)
def test_errors_name_the_file_and_entry(load, content, message):
    with pytest.raises(InputError, match=f"mix.json: .*{message}"):
        load(content)

import json
from fractions import Fraction

import pytest
from tokenshard.sources.blend_file import Source, load_blend_file

from tokenshard.errors import InputError

A = {"name": "a", "path": "hf://org/a"}


@pytest.fixture
def load(tmp_path):
    def load(content, encoding="utf-8"):
        (tmp_path / "mix.json").write_text(json.dumps(content), encoding)
        return load_blend_file(tmp_path / "mix.json")

    return load


def test_nemotrons_files_load_unchanged(fixtures):
    recipes = {path.stem: load_blend_file(path) for path in (fixtures / "blends").glob("*.json")}
    assert len(recipes) == 6
    for recipe in recipes.values():
        assert not recipe.warnings and sum(recipe.training_shares().values()) == 1
    assert sum(entry.weight for entry in recipes["nano3_phase1"].train) == Fraction("63.9")
    assert recipes["nano3_phase1"].missing_categories()[1][:2] == ("crawl++", None)
    assert recipes["super3_phase1"].missing_categories()[0][:2] == ("code", Fraction(14, 100))
    assert (
        len(recipes["ultra3_phase2"].training_shares()) == len(recipes["ultra3_phase2"].train) - 1
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shares_are_exact_and_by_source(load, encoding):
    entries = [
        {"name": "a", "path": "hf://org/a", "subset": 3, "weight": 0.1, "category": "web"},
        {"name": "b", "path": "hf://org/a", "split": None},
        {"name": "again", "path": "hf://datasets/org/a@main/", "subset": "3", "weight": "0.2"},
        {"name": "unused", "path": "nowhere", "weight": 0},
    ]
    recipe = load({"datasets": entries, "_comment": "é"}, encoding)
    assert recipe.training_shares() == {
        Source("hf://org/a", "3"): Fraction(3, 13),
        Source("hf://org/a"): Fraction(10, 13),
    }
    assert (recipe.notes, recipe.train[0].notes) == ({"_comment": "é"}, {"category": "web"})


def test_unknown_keys_are_warned_of(load):
    entry = A | {"weight": 1, "weights": 2, "subject": "law", "_spilt": "kept"}
    recipe = load({"datasets": [entry], "version": 3})
    first, second, third = recipe.warnings
    assert "'version'" in first and "'_version'" in first and "'subject'" in third
    assert "datasets[0] (a): the key 'weights'" in second and "Did you mean 'weight'?" in second
    assert recipe.train[0].notes == {"_spilt": "kept"}


@pytest.mark.parametrize(
    ("key", "meant"),
    [("wieght", "weight"), ("Weight", "weight"), ("text-field", "text_field"), ("spilt", "split")],
)
def test_a_near_miss_of_a_key_that_is_lacking_is_refused(load, key, meant):
    with pytest.raises(InputError, match=rf"\(a\): the key '{key}'.* '{meant}'\?\n.*'_{key}'"):
        load({"datasets": [A | {key: 2}]})


def test_a_path_may_start_beside_the_file(load, tmp_path):
    (tmp_path / "near.jsonl").touch()
    [source] = load({"train": [{"name": "a", "path": "./near*"}]}).training_shares()
    assert source.path == str(tmp_path / "near*")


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
        load(content).training_shares()

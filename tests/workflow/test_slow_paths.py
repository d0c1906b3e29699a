import pytest
from support.bytelevel import learned_merges, write_fallback_tokenizer, write_tokenizer
from support.steps import complete


@pytest.mark.parametrize(
    ("pattern", "encoder"),
    [
        (None, "kernel"),
        (r"\w+|\s", "kernel"),
        (r"(?>a|ab)\w*", "library: its pattern uses (?>a|ab), so the regex module matches it"),
    ],
)
def test_the_log_and_the_manifest_name_a_slow_path(project, monkeypatch, capsys, pattern, encoder):
    monkeypatch.chdir(project.folder)
    model = project.folder / "tokenizer.json"
    if pattern:
        write_tokenizer(model, pattern, merges=learned_merges(None))
    else:
        write_fallback_tokenizer(model)
    config = {"variants": ["mine"], "tokenizers": {"mine": {"model": model.name}}}
    complete("datasets/fineweb10B_mine", **project.config | config)
    assert [entry["encoder"] for entry in project.manifest()["tokenizers"]] == [encoder]
    assert ("mine is encoded slowly" in capsys.readouterr().err) == (encoder != "kernel")

import os
import sys
from contextlib import chdir

import pytest
from support.blends import BlendProject
from support.documents import write
from support.exports import tokenshard
from support.workflow import Project, execute

from tokenshard import SNAKEFILE, startup
from tokenshard.cli.run import WORKFLOW, start_workflow
from tokenshard.config.command_line import as_typed, check_arguments
from tokenshard.errors import InputError


@pytest.fixture
def passed_on(tmp_path, monkeypatch):
    """The arguments that Snakemake would get, after the Snakefile and its profile."""
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda _, command: started.append(command[6:]))

    def passed_on(line):
        start_workflow(line.split())
        return " ".join(started.pop())

    return passed_on


@pytest.mark.parametrize("joint", [" ", "="])
def test_a_bundled_profile_is_found_and_the_rest_is_left_alone(passed_on, joint):
    line = "--config=aa=1 target -n --profile" + joint + "{}profiles/slurm --config bb= cc=2"
    assert passed_on(line.format("")) == line.format(f"{WORKFLOW}/")


def test_two_hyphens_reach_snakemake(tmp_path):
    write(tmp_path / "a.jsonl", b'{"text": "a"}\n')
    command = [sys.executable, "-m", "tokenshard", "run", "-n", "--config", "docs=a.jsonl"]
    ran = execute([*command, "--", "data/datasets/fineweb10B_byte260"], tmp_path, os.environ)
    assert ran.code == 0, ran.output


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("lang = 'en'", "lang = 'en'"),
        ("'en' = lang", "'en' = lang"),
        ("'a' < lang AND lang < 'f'", "'a' < lang AND lang < 'f'"),
        ("\"lang = 'en'\"", "lang = 'en'"),
        ("tag = 'a #b: c' OR true", "tag = 'a #b: c' OR true"),
        ("'plain'", None),
        ("{a: 'b'}", {"a": "b"}),
        ("[{a: 1, b: '1', c: null}]", [{"a": 1, "b": "1", "c": None}]),
        ("[ab]*.jsonl", None),
        ("a: 'b'", None),
    ],
)
def test_quotes_in_a_config_value_are_kept(typed, meant):
    assert as_typed(["where='overridden' = x", f"where={typed}"]).get("where") == meant


def test_a_condition_works_as_it_is_typed(tmp_path):
    write(tmp_path / "a.jsonl", b'{"text": "a", "lang": "en"}\n{"text": "b", "lang": "de"}\n')
    config = ("docs=a.jsonl", "variants=byte260", "num_val_docs=0", "where=lang = 'en'")
    outcome = tokenshard(tmp_path, "run", "--config", *config)
    assert Project(tmp_path).tokens("datasets/*/*.bin") == [1, ord("a") + 4], outcome.output


def test_a_config_with_only_blends_builds_them_and_asks_the_hub_nothing(tmp_path, hub):
    project = BlendProject(tmp_path)
    project.source("a", [f"text {number}" for number in range(27)])
    project.phases(({"a": 1}, 20))
    project.run()
    assert project.tokens("blends/mix/p1/train_*.bin")
    assert not hub.requests and not (project.data / "datasets").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--config docs=a data/datasets/fineweb10B_sp1024", "Name any target before"),
        ("--configfile report.html", "this is not a config"),
        ("--configfile=absent.yaml", "absent.yaml: no such file"),
        ("--configfile tabs.yaml", "tabs.yaml:2: invalid YAML"),
    ],
)
def test_a_mistaken_flag_is_explained(tmp_path, line, cause):
    (tmp_path / "tabs.yaml").write_text("docs: a\n\tcorpus: b\n")
    (tmp_path / "report.html").write_text("<html>")
    with chdir(tmp_path), pytest.raises(InputError, match=cause):
        check_arguments(line.split())


def test_the_remedy_for_a_number_as_text_works(tmp_path):
    (tmp_path / "docs.jsonl").write_text('{"text": "a"}')
    arguments = ("run", "data/datasets/1.10_byte260", "-n", "--config", "docs=docs.jsonl")
    assert "'corpus=!!str TEXT'" in tokenshard(tmp_path, *arguments, "corpus=1.10").output
    assert tokenshard(tmp_path, *arguments, "corpus=!!str 1.10").code == 0


def test_our_profile_is_found_in_any_folder_and_a_sites_cores_win(tmp_path):
    write(tmp_path / "docs.jsonl", b'{"text": "a"}')
    write(tmp_path / "default/config.yaml", b"no-such-flag: true")
    write(tmp_path / "profiles/default/config.yaml", b"no-such-flag: true")
    write(tmp_path / "site/config.yaml", b"cores: 3\nset-resources: {checksum: {mem_mb: 77}}")
    arguments = ("--profile", "site", "--until", "checksum", "--config", "docs=docs.jsonl")
    outcome = tokenshard(tmp_path, "run", *arguments)
    assert (outcome.code, outcome.jobs) == (0, ["checksum"]), outcome.output
    assert "Provided cores: 3" in outcome.log
    assert "mem_mb=77," in outcome.log


def test_a_dotted_key_is_spelled_out():
    with pytest.raises(InputError, match=r"'tokenizers=\{sp1024: \{model: published\}\}'"):
        check_arguments(["--config", "tokenizers.sp1024.model=published"])


@pytest.mark.parametrize(
    ("line", "content", "cause"),
    [
        ("--configfile my.yaml", b"# corpus: a\n", "sets nothing"),
        ("--configfile=my.yaml", "corpus: a".encode("utf-16"), "cannot read UTF-16"),
        ("--config =1", b"", "not KEY=VALUE"),
    ],
    ids=["empty", "utf-16", "no key"],
)
def test_a_config_that_snakemake_cannot_read_is_explained(tmp_path, line, content, cause):
    (tmp_path / "my.yaml").write_bytes(content)
    with chdir(tmp_path), pytest.raises(InputError, match=cause):
        check_arguments(line.split())


def test_plain_snakemake_has_its_config_checked_before_it_reads_it(tmp_path):
    (tmp_path / "my.yaml").write_text("corpus: a\ntokenizers: &a {b: *a}")
    command = [sys.executable, "-m", "snakemake", "-s", SNAKEFILE, "--configfile", "my.yaml"]
    outcome = execute(command, tmp_path)
    assert outcome.code == 1
    assert "Error: my.yaml:2: values are nested" in outcome.output


def test_a_deferred_module_is_imported_only_when_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("ANSWER = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with startup.deferring("slow_to_import"):
        import slow_to_import
    assert "slow_to_import" not in sys.modules
    assert slow_to_import.ANSWER == 42 == sys.modules.pop("slow_to_import").ANSWER

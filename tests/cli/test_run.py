import os
import sys
from importlib.metadata import version

import pytest
from support.documents import write
from support.exports import tokenshard
from support.workflow import execute

from tokenshard import SNAKEFILE
from tokenshard.cli.run import WORKFLOW, start_workflow
from tokenshard.errors import InputError


@pytest.fixture
def passed_on(tmp_path, monkeypatch):
    """The arguments that Snakemake would get, after the Snakefile and its profile."""
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda _, command: started.append(command[6:]))
    (tmp_path / "tabs.yaml").write_text("docs: a\n\tcorpus: b\n")
    (tmp_path / "report.html").write_text("<html>")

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


def test_two_leading_hyphens_are_dropped(tmp_path):
    ran = execute(
        [sys.executable, "-m", "tokenshard", "run", "--", "--version"], tmp_path, os.environ
    )
    assert ran.code == 0 and ran.output.split()[-1] == version("snakemake")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--config docs=a data/datasets/fineweb10B_sp1024", "Name any target before"),
        ("--configfile report.html", "Name any target before"),
        ("--configfile=absent.yaml", "absent.yaml: no such file"),
        ("--configfile tabs.yaml", "tabs.yaml:2: invalid YAML"),
    ],
)
def test_a_mistaken_flag_is_explained(passed_on, line, cause):
    with pytest.raises(InputError, match=cause):
        passed_on(line)


def test_the_remedy_for_a_number_as_text_works(tmp_path):
    (tmp_path / "docs.jsonl").write_text('{"text": "a"}')
    arguments = ("run", "data/datasets/1.10_byte260", "-n", "--config", "docs=docs.jsonl")
    assert "'corpus=!!str TEXT'" in tokenshard(tmp_path, *arguments, "corpus=1.10").output
    assert tokenshard(tmp_path, *arguments, "corpus=!!str 1.10").code == 0


def test_our_profile_is_found_in_any_folder_and_a_sites_cores_win(tmp_path):
    write(tmp_path / "docs.jsonl", b'{"text": "a"}')
    write(tmp_path / "default/config.yaml", b"no-such-flag: true")
    write(tmp_path / "profiles/default/config.yaml", b"no-such-flag: true")
    write(tmp_path / "site/config.yaml", b"cores: 3\nset-resources: {verify: {mem_mb: 77}}")
    arguments = ("--profile", "site", "--until", "verify", "--config", "docs=docs.jsonl")
    outcome = tokenshard(tmp_path, "run", *arguments)
    assert (outcome.code, outcome.jobs) == (0, ["checksum"]), outcome.output
    assert "Provided cores: 3" in outcome.output
    assert "mem_mb=77," in outcome.output  # The rule's former name still counts.


def test_a_dotted_key_is_spelled_out(passed_on):
    with pytest.raises(InputError, match=r"'tokenizers=\{sp1024: \{model: published\}\}'"):
        start_workflow(["--config", "tokenizers.sp1024.model=published"])


@pytest.mark.parametrize(
    ("line", "content", "cause"),
    [
        ("--configfile my.yaml", b"# corpus: a\n", "sets nothing"),
        ("--configfile=my.yaml", "corpus: a".encode("utf-16"), "cannot read UTF-16"),
        ("--config =1", b"", "no config key"),
        ("-C docs=" + "[" * 2000, b"", "nested over 32 deep"),
    ],
    ids=["empty", "utf-16", "no key", "deep"],
)
def test_a_config_that_snakemake_cannot_read_is_explained(
    passed_on, tmp_path, line, content, cause
):
    (tmp_path / "my.yaml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        passed_on(line)


def test_plain_snakemake_has_its_config_checked_before_it_reads_it(tmp_path):
    (tmp_path / "my.yaml").write_text("corpus: a\ntokenizers: &a {b: *a}")
    command = [sys.executable, "-m", "snakemake", "-s", SNAKEFILE, "--configfile", "my.yaml"]
    outcome = execute(command, tmp_path)
    assert outcome.code == 1
    assert "Error: my.yaml:2: values are nested" in outcome.output

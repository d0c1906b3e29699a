import os

import pytest
from support.documents import write
from support.exports import tokenshard

from tokenshard.cli.run import WORKFLOW, start_workflow
from tokenshard.errors import InputError


@pytest.fixture
def passed_on(tmp_path, monkeypatch):
    """The arguments that Snakemake would get, after the Snakefile and its profile."""
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda _, command: started.append(command[6:]))
    (tmp_path / "tabs.yaml").write_text("docs: a\n\tcorpus: b\n")

    def passed_on(line):
        start_workflow(line.split())
        return " ".join(started.pop())

    return passed_on


@pytest.mark.parametrize("joint", [" ", "="])
def test_a_bundled_profile_is_found_and_the_rest_is_left_alone(passed_on, joint):
    line = "--config=a=1 target -n --profile" + joint + "{}profiles/slurm --config b= c=2"
    assert passed_on(line.format("")) == line.format(f"{WORKFLOW}/")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--config docs=a data/datasets/fineweb10B_sp1024", "Name any target before"),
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

"""`merging_once`, in rules/run.smk, replaces a private method of Snakemake. No SLURM is needed."""

import sys

from support.documents import jsonl, write
from support.workflow import Project, execute

import tokenshard

HOST = """
import tokenshard

module data:
    snakefile: tokenshard.SNAKEFILE
    config: {}

use rule * from data

rule parts:
    input: expand("part{number}", number=range(40))

rule part:
    input: "ready"
    output: "part{number}"
    group: "parts"
    resources: runtime=5, turns=1
    shell: "touch {output}"

rule between:  # The jobs right after a checkpoint are made anew, and so are their groups.
    input: "decided"
    output: touch("ready")
    localrule: True

checkpoint decide:
    output: touch("decided")
    localrule: True
"""
WITHOUT_THE_METHOD = """
from snakemake.cli import main
from snakemake.dag import DAG

del DAG._update_group_components
DAG.update_groups = lambda dag: None  # Its only caller.
main()
"""


def test_groups_keep_their_size_when_a_checkpoint_changes_the_graph(tmp_path, stand_ins):
    environment = stand_ins(sbatch='echo "$@" >> submitted; exit 1')
    (tmp_path / "Snakefile").write_text(HOST)
    command = [sys.executable, "-m", "snakemake", "parts", "--keep-going", "--jobs=40"]
    command += ["--executor=slurm", "--slurm-no-account", "--slurm-status-command=squeue"]
    command += ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]
    command += ["--default-resources", "slurm_partition=batch", "--group-components", "parts=2"]
    outcome = execute(command, tmp_path, environment)
    submitted = (tmp_path / "submitted").read_text().splitlines()
    assert [" -t 10 " in line for line in submitted] == [True] * 20, outcome.output


def test_a_local_run_does_not_need_the_private_method(tmp_path):
    write(tmp_path / "docs.jsonl", jsonl(["a"]))
    command = [sys.executable, "-c", WITHOUT_THE_METHOD, "--snakefile", tokenshard.SNAKEFILE]
    command += ["--cores=2", "--config", "docs=docs.jsonl", "variants=byte260", "num_val_docs=0"]
    outcome = execute(command, tmp_path)
    assert outcome.code == 0, outcome.output
    assert Project(tmp_path).tokens("datasets/*/*_train_*.bin")

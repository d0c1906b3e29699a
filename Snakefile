# Documents in; tokenizers and token shards out.
#
#     snakemake --cores 16 data/datasets/fineweb10B_sp1024
#
# The rules are in the order of the work: documents, tokenizers, shards. docs/architecture.md has
# their graph, and docs/workflows.md shows how to use them as a module of your own workflow.

from snakemake.utils import min_version

min_version("9.27")


include: "rules/internals.smk"
include: "rules/run.smk"
include: "rules/common.smk"
include: "rules/task.smk"
include: "rules/documents.smk"
include: "rules/curation.smk"
include: "rules/tokenizers.smk"
include: "rules/shards.smk"
include: "rules/published.smk"
include: "rules/report.smk"
include: "rules/targets.smk"


if IS_MODULE:
    restore_default_target()
else:

    report: "rules/captions/workflow.rst"

    rule all:
        """Build the dataset of every variant or, if the config has only blends, those."""
        default_target: True
        input:
            [provider(*names) for names in CONFIGURED],
            captioned_results(),

# Documents in; tokenizers and token shards out.
#
#     snakemake --cores 16 data/datasets/fineweb10B_sp1024
#
# Each rule runs one kind of step from `tokenshard.pipeline`. docs/architecture.md has the design.

from snakemake.utils import min_version

from tokenshard.config.loading import load_settings
from tokenshard.errors import plain_errors
from tokenshard.pipeline.jobs import Run
from tokenshard.pipeline.steps import Build

min_version("9.27")

with plain_errors():
    settings = load_settings([Path(file) for file in workflow.configfiles], config)
    build = Build(settings)
    this_run = Run(build)


include: "rules/common.smk"
include: "rules/documents.smk"
include: "rules/tokenizers.smk"
include: "rules/shards.smk"
include: "rules/published.smk"
include: "rules/blends.smk"
include: "rules/report.smk"
include: "rules/targets.smk"


rule all:
    """Build the dataset of every variant in the config."""
    input:
        [provider(*names) for names in CONFIGURED],
        captioned_results(),


onstart:
    with plain_errors():
        this_run.start()


onsuccess:
    this_run.report()
    if not (workflow.dag_settings.until or workflow.dag_settings.omit_from):
        with plain_errors():
            this_run.check_promises()


onerror:
    this_run.report()

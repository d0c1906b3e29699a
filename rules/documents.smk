# From a location to checked documents.
#
# `fetch` and `scan` are requested by whichever step needs files that are not ready. That step runs
# again when they are done. So a remote source is fetched only as far as it is used.

from tokenshard.sources.files import FetchFiles, ScanFiles
from tokenshard.steps.corpus import Checksum
from tokenshard.steps.fetching import FetchPublishedDocuments, ResolveRevision
from tokenshard.steps.listing import ListSources


checkpoint resolve_revision:
    """Fix the commit from which everything published is taken."""
    input:
        inputs(ResolveRevision),
    output:
        record(ResolveRevision),
    log:
        log_of(ResolveRevision),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=step_command(ResolveRevision),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint fetch_published_documents:
    """Download docs_selected.jsonl and its sidecar."""
    input:
        inputs(FetchPublishedDocuments, after=["resolve_revision"]),
    output:
        record(FetchPublishedDocuments),
    log:
        log_of(FetchPublishedDocuments),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=step_command(FetchPublishedDocuments),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint list_sources:
    """Fix the list of files at each hf://, s3:// or gs:// address."""
    input:
        inputs(ListSources),
    output:
        record(ListSources),
    log:
        log_of(ListSources),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=step_command(ListSources),
    shell:
        "{params.job:q} {log:q} {threads}"


use rule any_task as fetch with:
    """Download some of those files, eight at once."""
    input:
        inputs(FetchFiles),
    output:
        record(FetchFiles),
    log:
        log_of(FetchFiles),
    priority: 1  # The next wave is fetched while this one is read.
    localrule: True


use rule any_task as scan with:
    """Hash and parse some files, and cut them into chunks. The result is cached by file."""
    input:
        inputs(ScanFiles, after=["fetch"]),
    output:
        record(ScanFiles),
    log:
        log_of(ScanFiles),
    threads: planned_threads(ScanFiles)
    resources:
        **memory_and_time(ScanFiles),


checkpoint checksum:
    """Check the corpus against its stated hash and count."""
    input:
        inputs(
            Checksum,
            after=[
                "fetch_published_documents",
                "list_sources",
                "keep_model",
                "tokenizer_file",
                "plan",
                "encode",
            ],
        ),
    output:
        record(Checksum),
    log:
        log_of(Checksum),
    conda:
        ENVIRONMENT
    threads: 2
    resources:
        **memory_and_time(Checksum),
    params:
        job=step_command(Checksum),
    shell:
        "{params.job:q} {log:q} {threads}"

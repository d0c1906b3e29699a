from tokenshard.pipeline.corpus import Verify
from tokenshard.pipeline.fetching import FetchDocuments, FetchPublishedDocuments, ResolveRevision


checkpoint resolve_revision:
    """Fix the commit from which everything published is taken."""
    input:
        needs(ResolveRevision),
    output:
        record(ResolveRevision),
    log:
        log_of(ResolveRevision),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(ResolveRevision),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint fetch_published_documents:
    """Download the published documents and their sidecar."""
    input:
        needs(FetchPublishedDocuments),
    output:
        record(FetchPublishedDocuments),
    log:
        log_of(FetchPublishedDocuments),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(FetchPublishedDocuments),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint fetch_documents:
    """Download documents from an hf://, s3:// or gs:// address."""
    input:
        needs(FetchDocuments),
    output:
        record(FetchDocuments),
    log:
        log_of(FetchDocuments),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(FetchDocuments),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint verify:
    """Check the documents' hash and count, and find the spans that jobs will encode."""
    input:
        needs(Verify),
    output:
        record(Verify),
    log:
        log_of(Verify),
    conda:
        ENVIRONMENT
    threads: 4
    resources:
        mem_mb=megabytes(Verify),
        runtime=minutes(Verify),
    params:
        job=job(Verify),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"

from tokenshard.pipeline.remote import FetchManifest, FetchPublishedTokenizer
from tokenshard.published.downloading import ClaimFolder, Download, FinishDownload


checkpoint fetch_manifest:
    """Fetch the published manifest, and the Hub's hash of every file."""
    input:
        needs(FetchManifest),
    output:
        record(FetchManifest),
    log:
        log_of(FetchManifest),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(FetchManifest),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint fetch_published_tokenizer:
    """Copy the published tokenizer into the data folder, to encode documents with."""
    input:
        needs(FetchPublishedTokenizer),
    output:
        record(FetchPublishedTokenizer),
    log:
        log_of(FetchPublishedTokenizer),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(FetchPublishedTokenizer),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule claim_folder:
    """Adopt the export's files that are already here, and refuse to mix it with another."""
    input:
        needs(ClaimFolder),
    output:
        record(ClaimFolder),
    log:
        log_of(ClaimFolder),
    localrule: True
    conda:
        ENVIRONMENT
    threads: 4
    params:
        job=job(ClaimFolder),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule download:
    """Download one published shard or tokenizer file."""
    input:
        needs(Download),
    output:
        record(Download),
    log:
        log_of(Download),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        downloads=1,
    params:
        job=job(Download),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule finish_download:
    """Enter a downloaded dataset in the manifest."""
    input:
        needs(FinishDownload),
    output:
        record(FinishDownload),
    log:
        log_of(FinishDownload),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(FinishDownload),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"

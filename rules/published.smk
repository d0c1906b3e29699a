# Shards and tokenizers that are downloaded, and not built.

from tokenshard.published.downloading import ClaimFolder, FinishDownload
from tokenshard.steps.remote import FetchManifest, FetchPublishedTokenizer

[PUBLISHED_SHARD] = DEFAULT_FORMAT.files(DATA / "{folder}" / "{shard}")


checkpoint fetch_manifest:
    """Fetch the published manifest, and the Hub's hash of every file."""
    input:
        inputs(FetchManifest, after=["resolve_revision"]),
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
        "{params.job:q} {log:q} {threads}"


checkpoint fetch_published_tokenizer:
    """Take a copy of the published tokenizer, to encode documents with."""
    input:
        inputs(FetchPublishedTokenizer, after=["fetch_manifest"]),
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
        "{params.job:q} {log:q} {threads}"


checkpoint claim_folder:
    """Adopt the export's files that are already here, and refuse to mix it with another."""
    input:
        inputs(ClaimFolder, after=["fetch_manifest"]),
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
        "{params.job:q} {log:q} {threads}"


rule download:
    """Download one published shard."""
    input:
        file_inputs(PUBLISHED_SHARD, after=["claim_folder"]),
    output:
        PUBLISHED_SHARD,
    log:
        LOGS / "download" / "{folder}" / "{shard}.log",
    wildcard_constraints:
        folder=DATASET if settings.shards_from == "published" else "(?!)",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        downloads=1,
    params:
        job=job(PUBLISHED_SHARD),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint finish_download:
    """Enter a downloaded dataset in manifest.json."""
    input:
        inputs(FinishDownload, after=["claim_folder", "download"]),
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
        "{params.job:q} {log:q} {threads}"

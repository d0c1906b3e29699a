# Shards and tokenizers that are downloaded, and not built.

from tokenshard.formats import origins
from tokenshard.published.downloading import ClaimFolder, FinishDownload
from tokenshard.steps.remote import FetchManifest, FetchPublishedTokenizer

# A blend that the config describes is built. Only the export knows the format of the others.
PUBLISHED_FILE = DATA / "{folder}" / "{file}"
PUBLISHED_FOLDER = rf"{DATASET}|(?!{BLEND}/)blends/[^/]+"
SUFFIXES = {origins.SUFFIX, *(suffix for each in FORMATS.values() for suffix in each.suffixes)}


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
        job=step_command(FetchManifest),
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
        job=step_command(FetchPublishedTokenizer),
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
        job=step_command(ClaimFolder),
    shell:
        "{params.job:q} {log:q} {threads}"


use rule any_task as download with:
    """Download one file of a published shard."""
    input:
        file_inputs(PUBLISHED_FILE, after=["claim_folder"]),
    output:
        PUBLISHED_FILE,
    log:
        LOGS / "download" / "{folder}" / "{file}.log",
    wildcard_constraints:
        folder=PUBLISHED_FOLDER if settings.shards_from == "published" else "(?!)",
        file=f".+(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))})",
    localrule: True
    resources:
        downloads=1,


checkpoint finish_download:
    """Enter a downloaded dataset or blend in manifest.json."""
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
        job=step_command(FinishDownload),
    shell:
        "{params.job:q} {log:q} {threads}"

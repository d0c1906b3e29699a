# From checked documents and a tokenizer to numbered shards, for datasets and blends alike.

import re

from tokenshard.formats import DEFAULT_FORMAT, FORMATS
from tokenshard.layout.sorted_runs import SortRuns
from tokenshard.layout.spool import EncodeRange
from tokenshard.steps.shards import Finish, Layout, PlanRanges

# As in data/datasets/fineweb10B_sp1024/fineweb_train_000000.bin, or
# data/blends/mix/phase1/train_000000.bin. A shard of some formats is more than one file.
SHARD = FORMATS[settings.format].files(DATA / "{folder}" / "{shard}")
[BYTE_COUNTS] = DEFAULT_FORMAT.files(DATA / "{folder}" / "{shard}")

DATASET = rf"datasets/{re.escape(settings.corpus)}_[^/]+"
BLEND = blend_folders(*FORMATS)
OTHER_FORMATS = sorted({blend.format for blend in settings.blends.values()} - {settings.format})
BUILT_FOLDER = f"{BLEND}|{DATASET}" if settings.shards_from == "docs" else BLEND
BYTES_STEM = rf"(?:{re.escape(settings.prefix)}_)?bytes_(?!(?:train|val|test)_[0-9]+\.)[^/]*[0-9]"
if settings.format == DEFAULT_FORMAT.name:  # The byte sidecars of a CaseOps dataset.
    BYTES_STEM = rf"(?:{BYTES_STEM}|{re.escape(settings.prefix)}_val_bytes_[0-9]+)"


checkpoint plan:
    """Estimate which documents are needed, and share them out as ranges."""
    input:
        inputs(PlanRanges, after=["checksum", "list_sources", "tokenizer_file"]),
    output:
        record(PlanRanges),
    log:
        log_of(PlanRanges),
    conda:
        ENVIRONMENT
    threads: 2
    resources:
        mem_mb=megabytes(PlanRanges),
        runtime=minutes(PlanRanges),
    params:
        job=job(PlanRanges),
    shell:
        "{params.job:q} {log:q} {threads}"


rule encode:
    """Encode one range into the spool."""
    input:
        inputs(EncodeRange),
    output:
        record(EncodeRange),
    log:
        log_of(EncodeRange),
    conda:
        ENVIRONMENT
    threads: planned_threads(EncodeRange)
    resources:
        mem_mb=megabytes(EncodeRange),
        runtime=minutes(EncodeRange),
    params:
        job=job(EncodeRange),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint layout:
    """Write the plan of each shard, from the documents' lengths, and remove stale shards."""
    input:
        inputs(Layout, after=["plan", "encode", "checksum", "list_sources", "tokenizer_file"]),
    output:
        record(Layout),
    log:
        log_of(Layout),
    conda:
        ENVIRONMENT
    threads: 4
    resources:
        mem_mb=megabytes(Layout),
        runtime=minutes(Layout),
    params:
        job=job(Layout),
    shell:
        "{params.job:q} {log:q} {threads}"


rule shuffle:
    """Sort some documents into sorted runs. `layout` requests it, for what is too large to read whole."""
    input:
        inputs(SortRuns),
    output:
        record(SortRuns),
    log:
        log_of(SortRuns),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=megabytes(SortRuns),
        runtime=minutes(SortRuns),
    params:
        job=job(SortRuns),
    shell:
        "{params.job:q} {log:q} {threads}"


rule shard:
    """Write one numbered shard from its plan and the spool."""
    input:
        file_inputs(SHARD[0], after=["layout", "tokenizer_file"]),
    output:
        SHARD,
    log:
        LOGS / "shard" / "{folder}" / "{shard}.log",
    wildcard_constraints:
        folder=rf"(?!{blend_folders(*OTHER_FORMATS)}/)(?:{BUILT_FOLDER})",
        shard=rf"(?!{BYTES_STEM}\.).+",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=megabytes(SHARD[0]),
        runtime=minutes(SHARD[0]),
    params:
        job=job(SHARD[0]),
    shell:
        "{params.job:q} {log:q} {threads}"


# A rule has one set of outputs, so a blend with a format of its own needs a rule of its own.
for other in OTHER_FORMATS:
    files = FORMATS[other].files(DATA / "{folder}" / "{shard}")

    rule:
        name:
            f"shard_{other}"
        input:
            file_inputs(files[0], after=["layout", "tokenizer_file"]),
        output:
            files,
        log:
            LOGS / "shard" / "{folder}" / "{shard}.log",
        wildcard_constraints:
            folder=blend_folders(other),
            shard=rf"(?!{BYTES_STEM}\.).+",
        conda:
            ENVIRONMENT
        resources:
            mem_mb=megabytes(files[0]),
            runtime=minutes(files[0]),
        params:
            job=job(files[0]),
        shell:
            "{params.job:q} {log:q} {threads}"


rule val_bytes:
    """Write how many bytes of text each token of one validation shard came from."""
    input:
        file_inputs(BYTE_COUNTS, after=["layout", "tokenizer_file"]),
    output:
        BYTE_COUNTS,
    log:
        LOGS / "val_bytes" / "{folder}" / "{shard}.log",
    wildcard_constraints:
        folder=BUILT_FOLDER,
        shard=BYTES_STEM,
    conda:
        ENVIRONMENT
    resources:
        mem_mb=megabytes(BYTE_COUNTS),
        runtime=minutes(BYTE_COUNTS),
    params:
        job=job(BYTE_COUNTS),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint finish:
    """Enter a dataset or blend in manifest.json."""
    input:
        inputs(Finish, after=["layout", "shard", "val_bytes", "tokenizer_file"]),
    output:
        record(Finish),
    log:
        log_of(Finish),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=megabytes(Finish),
        runtime=minutes(Finish),
    params:
        job=job(Finish),
    shell:
        "{params.job:q} {log:q} {threads}"

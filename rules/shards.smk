# From checked documents and a tokenizer to numbered shards, for datasets and blends alike.

import re

from tokenshard.formats import DEFAULT_FORMAT, FORMATS
from tokenshard.layout.sorted_runs import SortRuns
from tokenshard.layout.spool import EncodeRange
from tokenshard.steps.planning import PlanRanges
from tokenshard.steps.shards import Finish, Layout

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
        **memory_and_time(PlanRanges),
    params:
        job=step_command(PlanRanges),
    shell:
        "{params.job:q} {log:q} {threads}"


use rule any_task as encode with:
    """Encode one range into the spool. If all of some unread files is needed, scan them too."""
    input:
        inputs(EncodeRange),
    output:
        record(EncodeRange),
    log:
        log_of(EncodeRange),
    threads: planned_threads(EncodeRange)
    resources:
        **memory_and_time(EncodeRange),


checkpoint layout:
    """Write the plan of each shard, from the documents' lengths, and remove stale shards."""
    input:
        inputs(
            Layout,
            after=["plan", "fetch", "encode", "checksum", "list_sources", "tokenizer_file"],
        ),
    output:
        record(Layout),
    log:
        log_of(Layout),
    conda:
        ENVIRONMENT
    threads: 4
    resources:
        **memory_and_time(Layout),
    params:
        job=step_command(Layout),
    shell:
        "{params.job:q} {log:q} {threads}"


use rule any_task as shuffle with:
    """Sort some documents into sorted runs. `layout` requests it, for what is too large to read whole."""
    input:
        inputs(SortRuns),
    output:
        record(SortRuns),
    log:
        log_of(SortRuns),
    resources:
        **memory_and_time(SortRuns),


use rule any_task as shard with:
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
    resources:
        **memory_and_time(SHARD[0]),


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
            **memory_and_time(files[0]),
        params:
            job=task_command,
        shell:
            "{params.job:q} {log:q} {threads}"


use rule any_task as val_bytes with:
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
    resources:
        **memory_and_time(BYTE_COUNTS),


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
        **memory_and_time(Finish),
    params:
        job=step_command(Finish),
    shell:
        "{params.job:q} {log:q} {threads}"

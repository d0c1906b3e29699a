# Choosing documents, for `where`, `dedup` and `decontaminate`.
#
# Like `fetch` and `scan`, these are requested by whichever step needs files that are not ready.

from tokenshard.sources.judging import ExamineRange, IndexItems, JudgeFiles


rule index_items:
    """Index the runs of words in benchmark items and held-out documents."""
    input:
        inputs(IndexItems),
    output:
        record(IndexItems),
    log:
        log_of(IndexItems),
    conda:
        ENVIRONMENT
    threads: planned_threads(IndexItems)
    resources:
        mem_mb=megabytes(IndexItems),
        runtime=minutes(IndexItems),
    params:
        job=job(IndexItems),
    shell:
        "{params.job:q} {log:q} {threads}"


rule examine:
    """Test, sign and look up the documents of a range. The result is cached by content."""
    input:
        inputs(ExamineRange),
    output:
        record(ExamineRange),
    log:
        log_of(ExamineRange),
    conda:
        ENVIRONMENT
    threads: planned_threads(ExamineRange)
    resources:
        mem_mb=megabytes(ExamineRange),
        runtime=minutes(ExamineRange),
    params:
        job=job(ExamineRange),
    shell:
        "{params.job:q} {log:q} {threads}"


rule judge:
    """Match the signatures of a source, and decide which documents are kept."""
    input:
        inputs(JudgeFiles, after=["examine"]),
    output:
        record(JudgeFiles),
    log:
        log_of(JudgeFiles),
    conda:
        ENVIRONMENT
    threads: planned_threads(JudgeFiles)
    resources:
        mem_mb=megabytes(JudgeFiles),
        runtime=minutes(JudgeFiles),
    params:
        job=job(JudgeFiles),
    shell:
        "{params.job:q} {log:q} {threads}"

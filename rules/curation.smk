# Choosing documents, for `where`, `dedup` and `decontaminate`.
#
# Like `fetch` and `scan`, these are requested by whichever step needs files that are not ready.

from tokenshard.sources.judging import ExamineRange, IndexItems, JudgeFiles


use rule any_task as index_items with:
    """Index the runs of words in benchmark items and held-out documents."""
    input:
        inputs(IndexItems),
    output:
        record(IndexItems),
    log:
        log_of(IndexItems),
    threads: planned_threads(IndexItems)
    resources:
        **memory_and_time(IndexItems),


use rule any_task as examine with:
    """Test, sign and look up the documents of a range. The result is cached by content."""
    input:
        inputs(ExamineRange),
    output:
        record(ExamineRange),
    log:
        log_of(ExamineRange),
    threads: planned_threads(ExamineRange)
    resources:
        **memory_and_time(ExamineRange),


use rule any_task as judge with:
    """Match the signatures of a source, and decide which documents are kept."""
    input:
        inputs(JudgeFiles, after=["examine"]),
    output:
        record(JudgeFiles),
    log:
        log_of(JudgeFiles),
    threads: planned_threads(JudgeFiles)
    resources:
        **memory_and_time(JudgeFiles),

# data/report.html.

from tokenshard.report.step import Report


checkpoint write_report:
    """Measure what the data folder holds, and draw it on one page."""
    input:
        inputs(
            Report,
            after=[
                "finish",
                "finish_download",
                "shard",
                "val_bytes",
                "download",
                "tokenizer_file",
                "save_tokenizer",
                "fetch_published_documents",
            ],
        ),
    output:
        record(Report),
    log:
        log_of(Report),
    conda:
        ENVIRONMENT
    resources:
        **memory_and_time(Report),
    params:
        job=step_command(Report),
    shell:
        "{params.job:q} {log:q} {threads}"

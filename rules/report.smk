# data/report.html, and what `snakemake --report` shows.

from tokenshard.report.step import Report


report: "captions/workflow.rst"


rule write_report:
    """Measure what the data folder holds, and draw it on one page."""
    input:
        needs(Report),
    output:
        record(Report),
    log:
        log_of(Report),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=megabytes(Report),
        runtime=minutes(Report),
    params:
        job=job(Report),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"

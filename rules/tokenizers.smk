from tokenshard.pipeline.models import FetchTokenizer, KeepModel
from tokenshard.pipeline.training import CountWords, TrainTokenizer


checkpoint fetch_tokenizer:
    """Copy a ready-made tokenizer into the data folder."""
    input:
        needs(FetchTokenizer),
    output:
        record(FetchTokenizer),
    log:
        log_of(FetchTokenizer),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(FetchTokenizer),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint keep_model:
    """Keep a copy of a model that decodes `docs`, or that a variant extends."""
    input:
        needs(KeepModel),
    output:
        record(KeepModel),
    log:
        log_of(KeepModel),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(KeepModel),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule count_words:
    """Count the words of a training sample, once for every vocabulary size."""
    input:
        needs(CountWords),
    output:
        record(CountWords),
    log:
        log_of(CountWords),
    conda:
        ENVIRONMENT
    threads: 8
    resources:
        mem_mb=megabytes(CountWords),
        runtime=minutes(CountWords),
    params:
        job=job(CountWords),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint train_tokenizer:
    """Train a tokenizer."""
    input:
        needs(TrainTokenizer),
    output:
        record(TrainTokenizer),
    log:
        log_of(TrainTokenizer),
    conda:
        ENVIRONMENT
    threads: 8
    resources:
        mem_mb=megabytes(TrainTokenizer),
        runtime=minutes(TrainTokenizer),
    params:
        job=job(TrainTokenizer),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"

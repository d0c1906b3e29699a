# From documents, or from a ready-made model, to the files under tokenizers/.

from tokenshard.steps.counting import CountShare
from tokenshard.steps.models import FetchTokenizer, KeepModel
from tokenshard.steps.samples import DrawSample
from tokenshard.steps.saving import SaveTokenizer
from tokenshard.steps.training import CountWords, TrainTokenizer

TOKENIZER_FILE = DATA / "tokenizers" / "{file}"


checkpoint fetch_tokenizer:
    """Take a copy of a ready-made tokenizer."""
    input:
        inputs(FetchTokenizer),
    output:
        record(FetchTokenizer),
    log:
        log_of(FetchTokenizer),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=step_command(FetchTokenizer),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint keep_model:
    """Take a copy of a model that decodes `docs`, or that a variant extends."""
    input:
        inputs(KeepModel),
    output:
        record(KeepModel),
    log:
        log_of(KeepModel),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=step_command(KeepModel),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint draw_sample:
    """Choose the documents on which a `train_on` tokenizer is trained."""
    input:
        inputs(DrawSample, after=["list_sources", "checksum"]),
    output:
        record(DrawSample),
    log:
        log_of(DrawSample),
    conda:
        ENVIRONMENT
    threads: 2
    resources:
        **memory_and_time(DrawSample),
    params:
        job=step_command(DrawSample),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint count_words:
    """Count the words of a training sample, once for every vocabulary size."""
    input:
        inputs(CountWords, after=["draw_sample"]),
    output:
        record(CountWords),
    log:
        log_of(CountWords),
    conda:
        ENVIRONMENT
    threads: 8
    resources:
        **memory_and_time(CountWords),
    params:
        job=step_command(CountWords),
    shell:
        "{params.job:q} {log:q} {threads}"


use rule any_task as count_share with:
    """Count the words of one share of a large sample, at the request of `count_words`."""
    input:
        inputs(CountShare),
    output:
        record(CountShare),
    log:
        log_of(CountShare),
    threads: planned_threads(CountShare)
    resources:
        **memory_and_time(CountShare),


checkpoint train_tokenizer:
    """Train a tokenizer."""
    input:
        inputs(TrainTokenizer, after=["count_words", "checksum", "draw_sample", "keep_model"]),
    output:
        record(TrainTokenizer),
    log:
        log_of(TrainTokenizer),
    conda:
        ENVIRONMENT
    threads: 8
    resources:
        **memory_and_time(TrainTokenizer),
    params:
        job=step_command(TrainTokenizer),
    shell:
        "{params.job:q} {log:q} {threads}"


checkpoint save_tokenizer:
    """Add the files with which transformers loads a trained tokenizer."""
    input:
        inputs(SaveTokenizer, after=["tokenizer_file"]),
    output:
        record(SaveTokenizer),
    log:
        log_of(SaveTokenizer),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=step_command(SaveTokenizer),
    shell:
        "{params.job:q} {log:q} {threads}"


use rule any_task as tokenizer_file with:
    """Put one file of a tokenizer in place. The model comes after the others."""
    input:
        file_inputs(
            TOKENIZER_FILE,
            after=[
                "train_tokenizer",
                "fetch_tokenizer",
                "fetch_published_tokenizer",
                "save_tokenizer",
                "claim_folder",
                "tokenizer_file",
            ],
        ),
    output:
        TOKENIZER_FILE,
    log:
        LOGS / "tokenizer_file" / "{file}.log",
    localrule: True

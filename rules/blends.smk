from tokenshard.blends.sample import DrawSample
from tokenshard.blends.steps import BlendShard, BlendValBytes, FinishBlend, MixBlend
from tokenshard.blends.supplying import EncodeSources, FetchSources, PlanBlend


checkpoint draw_sample:
    """Fetch and choose the documents on which a `train_on` tokenizer is trained."""
    input:
        needs(DrawSample),
    output:
        record(DrawSample),
    log:
        log_of(DrawSample),
    localrule: True
    conda:
        ENVIRONMENT
    threads: 2
    params:
        job=job(DrawSample),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint fetch_sources:
    """Pin a blend's remote sources, and download what its budgets are expected to need."""
    input:
        needs(FetchSources),
    output:
        record(FetchSources),
    log:
        log_of(FetchSources),
    localrule: True
    conda:
        ENVIRONMENT
    threads: 2
    params:
        job=job(FetchSources),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint plan_blend:
    """Check the files that a blend is expected to need, and list the ranges to encode."""
    input:
        needs(PlanBlend),
    output:
        record(PlanBlend),
    log:
        log_of(PlanBlend),
    conda:
        ENVIRONMENT
    threads: 4
    resources:
        mem_mb=megabytes(PlanBlend),
        runtime=minutes(PlanBlend),
    params:
        job=job(PlanBlend),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule encode_sources:
    """Encode one range of a blend's sources into the spool."""
    input:
        needs(EncodeSources),
    output:
        record(EncodeSources),
    log:
        log_of(EncodeSources),
    conda:
        ENVIRONMENT
    threads: encoder_threads(EncodeSources, default=1)
    resources:
        mem_mb=megabytes(EncodeSources),
        runtime=minutes(EncodeSources),
    params:
        job=job(EncodeSources),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint mix_blend:
    """Lay out a blend's shards. It is local, since it downloads what the estimate missed."""
    input:
        needs(MixBlend),
    output:
        record(MixBlend),
    log:
        log_of(MixBlend),
    localrule: True
    conda:
        ENVIRONMENT
    threads: encoder_threads(MixBlend, default=2)
    params:
        job=job(MixBlend),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule blend_shard:
    """Write one shard of a blend from the spool."""
    input:
        needs(BlendShard),
    output:
        record(BlendShard),
    log:
        log_of(BlendShard),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=megabytes(BlendShard),
        runtime=minutes(BlendShard),
    params:
        job=job(BlendShard),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule blend_val_bytes:
    """Write how many bytes of text each of a blend's validation tokens came from."""
    input:
        needs(BlendValBytes),
    output:
        record(BlendValBytes),
    log:
        log_of(BlendValBytes),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=megabytes(BlendValBytes),
        runtime=minutes(BlendValBytes),
    params:
        job=job(BlendValBytes),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule finish_blend:
    """Enter a blend in the manifest."""
    input:
        needs(FinishBlend),
    output:
        record(FinishBlend),
    log:
        log_of(FinishBlend),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(FinishBlend),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"

from tokenshard.pipeline.encoding import Encode, Plan
from tokenshard.pipeline.finishing import Finish
from tokenshard.pipeline.sharding import Count, Shard
from tokenshard.pipeline.val_bytes import ValBytes


checkpoint plan:
    """Estimate how many ranges it takes to reach the cap."""
    input:
        needs(Plan),
    output:
        record(Plan),
    log:
        log_of(Plan),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(Plan),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule encode:
    """Encode one range of documents into the spool."""
    input:
        needs(Encode),
    output:
        record(Encode),
    log:
        log_of(Encode),
    conda:
        ENVIRONMENT
    threads: encoder_threads(Encode, default=1)
    resources:
        mem_mb=megabytes(Encode),
        runtime=minutes(Encode),
    params:
        job=job(Encode),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


checkpoint count:
    """Count the tokens, lay out the shards, and remove stale ones."""
    input:
        needs(Count),
    output:
        record(Count),
    log:
        log_of(Count),
    localrule: True
    conda:
        ENVIRONMENT
    threads: encoder_threads(Count, default=2)
    params:
        job=job(Count),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule shard:
    """Write one shard from the spool, encoding again whatever has left it."""
    input:
        needs(Shard),
    output:
        record(Shard),
    log:
        log_of(Shard),
    conda:
        ENVIRONMENT
    threads: encoder_threads(Shard, default=1)
    resources:
        mem_mb=megabytes(Shard),
        runtime=minutes(Shard),
    params:
        job=job(Shard),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule val_bytes:
    """Write how many bytes of text each validation token came from."""
    input:
        needs(ValBytes),
    output:
        record(ValBytes),
    log:
        log_of(ValBytes),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=megabytes(ValBytes),
        runtime=minutes(ValBytes),
    params:
        job=job(ValBytes),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"


rule finish:
    """Enter a dataset in the manifest, and empty its spool."""
    input:
        needs(Finish),
    output:
        record(Finish),
    log:
        log_of(Finish),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=job(Finish),
    shell:
        "{params.job:q} {output:q} {log:q} {threads}"

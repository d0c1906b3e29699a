# What the rules of all tasks share. Steps spell it out, since `use rule` cannot make a checkpoint.


rule any_task:
    """Run the plan that a step has written. This is only a template for the other tasks' rules."""
    output:
        RECORDS / "any_task" / "{name}",
    log:
        LOGS / "any_task" / "{name}",
    conda:
        ENVIRONMENT
    params:
        job=task_command,
    shell:
        "{params.job:q} {log:q} {threads}"

from anchorprobe.steps.sources import Questions


rule questions:
    """Merge duplicates, draw the samples and split them."""
    input:
        inputs(Questions),
    output:
        **outputs(Questions),
    log:
        log_file(Questions),
    benchmark:
        benchmark_file(Questions)
    priority: 2
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(2),
        runtime=minutes(10),
    params:
        **params(Questions),
    script:
        "../scripts/job.py"

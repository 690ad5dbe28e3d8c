from anchorprobe.steps.sources import Questions


rule questions:
    """Merge duplicates, draw the samples and split them."""
    input:
        inputs(Questions),
    output:
        **outputs(Questions),
    params:
        **params(Questions),
    log:
        log_file(Questions),
    benchmark:
        benchmark_file(Questions)
    resources:
        mem_mb=memory(2),
        runtime=minutes(10),
    priority: 2
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/job.py"

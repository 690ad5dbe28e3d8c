from anchorprobe.steps.knockout import Knockout


rule knockout:
    """Apply the probes before and after each knockout."""
    input:
        inputs(Knockout),
    output:
        **outputs(Knockout),
    log:
        log_file(Knockout),
    benchmark:
        benchmark_file(Knockout)
    priority: figure_first
    conda:
        "../../envs/model.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(Knockout),
    script:
        "../scripts/job.py"

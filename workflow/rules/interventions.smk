from anchorprobe.steps.knockout import Knockout


rule knockout:
    """Apply the probes before and after each knockout."""
    input:
        inputs(Knockout),
    output:
        **outputs(Knockout),
    params:
        **params(Knockout),
    log:
        log_file(Knockout),
    benchmark:
        benchmark_file(Knockout)
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/job.py"

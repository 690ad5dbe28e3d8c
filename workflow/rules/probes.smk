from anchorprobe.steps.knockout import Probes


rule probes:
    """Fit a probe for every layer, site and token."""
    input:
        inputs(Probes),
    output:
        **outputs(Probes),
    log:
        log_file(Probes),
    benchmark:
        benchmark_file(Probes)
    priority: figure_first
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        mem_mb=memory(3),
        runtime=minutes(120),
    params:
        **params(Probes),
    script:
        "../scripts/job.py"

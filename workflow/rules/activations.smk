from anchorprobe.steps.knockout import Activations


rule activations:
    """Read the probed tokens under each knockout, in one pass for all layers."""
    input:
        inputs(Activations),
    output:
        **outputs(Activations),
    log:
        log_file(Activations),
    benchmark:
        benchmark_file(Activations)
    priority: figure_first
    group:
        PASSES if STUDY.keep_activations else AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(Activations),
    script:
        "../scripts/job.py"


rule free_disk:
    """Delete a model's activations, once every job has read them. Only with `keep_activations: false`."""
    input:
        inputs(FreeDisk),
    output:
        **outputs(FreeDisk),
    log:
        log_file(FreeDisk),
    benchmark:
        benchmark_file(FreeDisk)
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        **params(FreeDisk),
    script:
        "../scripts/job.py"

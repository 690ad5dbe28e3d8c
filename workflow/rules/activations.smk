from anchorprobe.steps.knockout import Activations


rule activations:
    """Read the probed tokens, untouched and under each knockout, in one pass for all layers."""
    input:
        inputs(Activations),
    output:
        **outputs(Activations),
    log:
        log_file(Activations),
    benchmark:
        benchmark_file(Activations)
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    params:
        **params(Activations),
    script:
        "../scripts/job.py"

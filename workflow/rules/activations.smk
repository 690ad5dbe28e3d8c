rule activations:
    """Read the probed tokens, untouched and under each knockout, in one pass for all layers."""
    input:
        samples=rules.label.output.samples,
        checkpoint=rules.resolve_model.output.checkpoint,
        weights=ancient(rules.download_weights.output.weights),
    output:
        activations=f"{RUN}/activations/index.json",
    params:
        settings=settings("activations"),
        gpus=gpus_to_lease,
    log:
        log_file("activations/{model}/{dataset}"),
    benchmark:
        benchmark_file("activations/{model}/{dataset}")
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/activations.py"

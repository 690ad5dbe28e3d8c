rule knockout:
    """Apply the probes before and after each knockout."""
    input:
        samples=rules.label.output.samples,
        activations=rules.activations.output.activations,
        probes=rules.probes.output.probes,
    output:
        knockout=per_probe("knockout.parquet"),
    params:
        settings=settings("knockout"),
    log:
        log_file("knockout/{model}/{dataset}"),
    benchmark:
        benchmark_file("knockout/{model}/{dataset}")
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/knockout.py"

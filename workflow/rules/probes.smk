rule probes:
    """Fit a probe for every layer, site and token."""
    input:
        samples=rules.label.output.samples,
        activations=rules.activations.output.activations,
    output:
        probes=per_probe("probes.safetensors"),
        scores=per_probe("probes.csv"),
    params:
        settings=settings("probes"),
    log:
        log_file("probes/{model}/{dataset}"),
    benchmark:
        benchmark_file("probes/{model}/{dataset}")
    threads: shared_threads
    resources:
        mem_mb=memory(3),
        runtime=minutes(120),
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/probes.py"

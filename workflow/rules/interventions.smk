from anchorprobe.steps.knockout import ApplyProbes


rule knockout:
    """Apply the probes before and after each knockout."""
    input:
        samples="<run>/samples.parquet",
        features="<run>/features/index.json",
        activations="<run>/activations/index.json",
        probes=each_probe("<run>/{probed}/probes.safetensors"),
        scores=each_probe("<run>/{probed}/probes.csv"),
    output:
        knockout=each_probe("<run>/{probed}/knockout.parquet"),
    log:
        "<logs>/knockout/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/knockout/{model}/{dataset}.tsv"
    priority: figure_first
    conda:
        "../../envs/model.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(ApplyProbes),
    script:
        "../scripts/step.py"

from anchorprobe.steps.knockout import FitProbes


rule probes:
    """Fit a probe for every layer, site and token."""
    input:
        samples="<run>/samples.parquet",
        features="<run>/features/index.json",
    output:
        probes=each_probe("<run>/{probed}/probes.safetensors"),
        scores=each_probe("<run>/{probed}/probes.csv"),
    log:
        "<logs>/probes/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/probes/{model}/{dataset}.tsv"
    priority: figure_first
    group:
        fitting_group(PASSES)
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **fitting(),
    params:
        step=step(FitProbes),
    script:
        "../scripts/step.py"

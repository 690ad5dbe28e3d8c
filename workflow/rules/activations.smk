from anchorprobe.steps.activations import CompleteFeatures, RunKnockouts, RunTrainingKnockouts


rule features:
    """List the untouched pass, and compute whatever part of it generation has not recorded."""
    input:
        samples="<run>/samples.parquet",
        untouched="<run>/untouched.json",
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        index="<run>/features/index.json",
    log:
        "<logs>/features/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/features/{model}/{dataset}{setup}.tsv"
    priority: figure_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(CompleteFeatures),
    script:
        "../scripts/step.py"


rule activations:
    """Read the probed tokens under each knockout, in one pass for all layers."""
    input:
        samples="<run>/samples.parquet",
        features="<run>/features/index.json",
        probes=other_probes,
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        index="<run>/activations/index.json",
    log:
        "<logs>/activations/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/activations/{model}/{dataset}{setup}.tsv"
    priority: figure_first
    group:
        AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(RunKnockouts),
    script:
        "../scripts/step.py"


rule training_knockouts:
    """Cut E_Q on the train and validation rows too, for what learns to predict the pathway."""
    input:
        samples="<run>/samples.parquet",
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        index="<run>/training_knockouts/index.json",
    log:
        "<logs>/training_knockouts/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/training_knockouts/{model}/{dataset}{setup}.tsv"
    priority: largest_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(RunTrainingKnockouts),
    script:
        "../scripts/step.py"

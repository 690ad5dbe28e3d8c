from anchorprobe.steps.activations import CompleteFeatures, FreeDisk, RunKnockouts, RunTrainingKnockouts

# The probes of every site and token but the first. Only they read those knockouts, which so need not be kept.
OTHER_PROBES = [f"<run>/{site}.{token}/probes.safetensors" for site, token in sorted(STUDY.probed[1:])]


rule features:
    """List the untouched pass, and compute whatever part of it generation has not recorded."""
    input:
        samples="<run>/samples.parquet",
        untouched="<run>/untouched.json",
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        index="<run>/features/index.json",
    log:
        "<logs>/features/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/features/{model}/{dataset}.tsv"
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
        probes=ancient(OTHER_PROBES) if STUDY.keep_activations else OTHER_PROBES,
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        index="<run>/activations/index.json",
    log:
        "<logs>/activations/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/activations/{model}/{dataset}.tsv"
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
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        index="<run>/training_knockouts/index.json",
    log:
        "<logs>/training_knockouts/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/training_knockouts/{model}/{dataset}.tsv"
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


rule free_disk:
    """Delete a model's activations, once every job has read them. Only with `keep_activations: false`."""
    input:
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=own(RUNS + FREE_FORM_RUNS), probed=PROBED),
        measures=expand("<runs>/{file}.parquet", file=own(MEASURES)),
        detectors=only_if(STUDY.detectors and RUNS, "<runs>/{model}/_transfer.parquet"),
        tokens=expand("<runs>/{run}/token_scores.parquet", run=own(LONG_RUNS)),
        methods=lambda wildcards: plugin_scores(only_if(STUDY.detectors, wildcards.model)),
        variants=expand("<runs>/{run}/variants.parquet", run=own(ROBUSTNESS_RUNS if STUDY.robustness else [])),
    output:
        freed="<runs>/{model}/_freed.json",
    log:
        "<logs>/free_disk/{model}.log",
    benchmark:
        "<benchmarks>/free_disk/{model}.tsv"
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        step=step(FreeDisk),
    script:
        "../scripts/step.py"

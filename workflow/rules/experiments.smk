# The paper's other experiments and our controls. Each experiment that the study knows is a target.

from anchorprobe.steps.experiments import GatherEvidence, Intervene, Refit


rule intervene:
    """One experiment that runs the model."""
    input:
        answers="<run>/answers.parquet",
        samples="<run>/samples.parquet",
        features="<run>/features/index.json",
        activations="<run>/activations/index.json",
        probes=each_probe("<run>/{probed}/probes.safetensors"),
        scores=each_probe("<run>/{probed}/probes.csv"),
        training_knockouts=lambda wildcards: only_if(
            "knockout" in EXPERIMENTS[wildcards.experiment].needs, "<run>/training_knockouts/index.json"
        ),
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        results="<run>/experiments/{experiment}.parquet",
    log:
        "<logs>/intervene/{model}/{dataset}/{experiment}.log",
    benchmark:
        "<benchmarks>/intervene/{model}/{dataset}/{experiment}.tsv"
    wildcard_constraints:
        experiment=one_of(name for name, one in EXPERIMENTS.items() if "model" in one.needs),
    priority: fills_gaps
    group:
        AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(Intervene),
    script:
        "../scripts/step.py"


rule refit:
    """One experiment that works on stored activations."""
    input:
        answers="<run>/answers.parquet",
        samples="<run>/samples.parquet",
        features="<run>/features/index.json",
        activations="<run>/activations/index.json",
        probes=each_probe("<run>/{probed}/probes.safetensors"),
        scores=each_probe("<run>/{probed}/probes.csv"),
        training_knockouts=lambda wildcards: only_if(
            "knockout" in EXPERIMENTS[wildcards.experiment].needs, "<run>/training_knockouts/index.json"
        ),
    output:
        results="<run>/experiments/{experiment}.parquet",
    log:
        "<logs>/refit/{model}/{dataset}/{experiment}.log",
    benchmark:
        "<benchmarks>/refit/{model}/{dataset}/{experiment}.tsv"
    wildcard_constraints:
        experiment=one_of(name for name, one in EXPERIMENTS.items() if "model" not in one.needs),
    group:
        fitting_group(AFTER_PROBES)
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **fitting(),
    params:
        step=step(Refit),
    script:
        "../scripts/step.py"


rule evidence:
    """One experiment's table and figure, over all runs."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=experiment_runs),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=experiment_runs, probed=PROBED),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=experiment_runs, probed=PROBED),
        measures=expand("<runs>/{run}/experiments/{{experiment}}.parquet", run=measured_runs),
    output:
        table=report("<tables>/{experiment}.csv", category="Experiments"),
        pdf="<figures>/experiments/{experiment}.pdf",
        png=report("<figures>/experiments/{experiment}.png", category="Experiments"),
        csv="<figures>/experiments/{experiment}.csv",
    log:
        "<logs>/evidence/{experiment}.log",
    benchmark:
        "<benchmarks>/evidence/{experiment}.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(GatherEvidence),
    script:
        "../scripts/step.py"


for experiment in EXPERIMENTS:

    rule:
        name:
            experiment
        input:
            expand(rules.evidence.output, experiment=experiment),

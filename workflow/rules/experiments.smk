"""The paper's other experiments and our controls. anchorprobe/experiments.py lists them, and each is a target."""


rule training_knockouts:
    """Cut E_Q on the train and validation rows too, for what learns to predict the pathway."""
    input:
        samples=rules.label.output.samples,
        checkpoint=rules.resolve_model.output.checkpoint,
        weights=ancient(rules.download_weights.output.weights),
    output:
        index=f"{RUN}/training_knockouts/index.json",
    params:
        settings=settings("training_knockouts"),
        gpus=gpus_to_lease,
    log:
        log_file("training_knockouts/{model}/{dataset}"),
    benchmark:
        benchmark_file("training_knockouts/{model}/{dataset}")
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/training_knockouts.py"


rule intervene:
    """One experiment that runs the model."""
    input:
        samples=rules.label.output.samples,
        activations=rules.activations.output.activations,
        probes=rules.probes.output,
        answers=rules.generate.output.answers,
        checkpoint=rules.resolve_model.output.checkpoint,
        weights=ancient(rules.download_weights.output.weights),
    output:
        results=EXPERIMENT_RESULTS,
    wildcard_constraints:
        experiment=one_of(name for name, entry in CATALOGUE.items() if entry.uses_model),
    params:
        settings=settings("experiment"),
        gpus=gpus_to_lease,
    log:
        log_file("intervene/{model}/{dataset}/{experiment}"),
    benchmark:
        benchmark_file("intervene/{model}/{dataset}/{experiment}")
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/intervene.py"


rule refit:
    """One experiment that fits more probes on stored activations."""
    input:
        knockouts_for_training,
        samples=rules.label.output.samples,
        activations=rules.activations.output.activations,
        probes=rules.probes.output,
    output:
        results=EXPERIMENT_RESULTS,
    wildcard_constraints:
        experiment=one_of(name for name, entry in CATALOGUE.items() if not entry.uses_model),
    params:
        settings=settings("experiment"),
    log:
        log_file("refit/{model}/{dataset}/{experiment}"),
    benchmark:
        benchmark_file("refit/{model}/{dataset}/{experiment}")
    threads: shared_threads
    resources:
        mem_mb=memory(4),
        runtime=minutes(120),
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/intervene.py"


rule evidence:
    """One experiment's table and figure, over all runs."""
    input:
        experiment_inputs,
    output:
        table=report(f"{RESULTS}/tables/{{experiment}}.csv", category="Experiments"),
        pdf=f"{RESULTS}/figures/experiments/{{experiment}}.pdf",
        png=report(f"{RESULTS}/figures/experiments/{{experiment}}.png", category="Experiments"),
        csv=f"{RESULTS}/figures/experiments/{{experiment}}.csv",
    params:
        settings=settings("evidence"),
    log:
        log_file("evidence/{experiment}"),
    benchmark:
        benchmark_file("evidence/{experiment}")
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/evidence.py"


for experiment in CATALOGUE:

    rule:
        name:
            experiment
        input:
            expand(rules.evidence.output, experiment=experiment),

# The paper's other experiments and our controls.

from anchorprobe.steps.experiments import GatherEvidence, Intervene, Refit, SetInLatex

IN_LATEX = [name for name, experiment in EXPERIMENTS.items() if experiment.latex]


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
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        results="<run>/experiments/{experiment}.parquet",
    log:
        "<logs>/intervene/{model}/{dataset}{setup}/{experiment}.log",
    benchmark:
        "<benchmarks>/intervene/{model}/{dataset}{setup}/{experiment}.tsv"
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
        "<logs>/refit/{model}/{dataset}{setup}/{experiment}.log",
    benchmark:
        "<benchmarks>/refit/{model}/{dataset}{setup}/{experiment}.tsv"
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
        samples=of_runs(experiment_runs, "samples.parquet"),
        scores=of_runs(experiment_runs, "{probed}/probes.csv"),
        knockouts=of_runs(experiment_runs, "{probed}/knockout.parquet"),
        measures=measures,
    output:
        table=report("<tables>{setup}/{experiment}.csv", category="Experiments"),
        pdf="<figures>{setup}/experiments/{experiment}.pdf",
        png=report("<figures>{setup}/experiments/{experiment}.png", category="Experiments"),
        csv="<figures>{setup}/experiments/{experiment}.csv",
    log:
        "<logs>/evidence/{experiment}{setup}.log",
    benchmark:
        "<benchmarks>/evidence/{experiment}{setup}.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(GatherEvidence),
    script:
        "../scripts/step.py"


rule experiment_latex:
    """An experiment's table for a paper."""
    input:
        table="<tables>/{experiment}.csv",
    output:
        latex="<tables>/{experiment}.tex",
    log:
        "<logs>/experiment_latex/{experiment}.log",
    benchmark:
        "<benchmarks>/experiment_latex/{experiment}.tsv"
    wildcard_constraints:
        experiment=one_of(IN_LATEX),
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(SetInLatex),
    script:
        "../scripts/step.py"

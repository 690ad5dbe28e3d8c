# The paper's other experiments and our controls. Each experiment that the study knows is a target.

from anchorprobe.steps.experiments import Evidence, Intervene, Refit
from anchorprobe.steps.knockout import TrainingKnockouts


rule training_knockouts:
    """Cut E_Q on the train and validation rows too, for what learns to predict the pathway."""
    input:
        inputs(TrainingKnockouts),
    output:
        **outputs(TrainingKnockouts),
    log:
        log_file(TrainingKnockouts),
    benchmark:
        benchmark_file(TrainingKnockouts)
    priority: largest_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(TrainingKnockouts),
    script:
        "../scripts/job.py"


rule intervene:
    """One experiment that runs the model."""
    input:
        inputs(Intervene),
    output:
        **outputs(Intervene),
    log:
        log_file(Intervene),
    benchmark:
        benchmark_file(Intervene)
    wildcard_constraints:
        experiment=one_of(name for name, one in STUDY.registry.experiments.items() if "model" in one.needs),
    priority: fills_gaps
    group:
        AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(Intervene),
    script:
        "../scripts/job.py"


rule refit:
    """One experiment that works on stored activations."""
    input:
        inputs(Refit),
    output:
        **outputs(Refit),
    log:
        log_file(Refit),
    benchmark:
        benchmark_file(Refit)
    wildcard_constraints:
        experiment=one_of(name for name, one in STUDY.registry.experiments.items() if "model" not in one.needs),
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        mem_mb=memory(4),
        runtime=minutes(120),
    params:
        **params(Refit),
    script:
        "../scripts/job.py"


rule evidence:
    """One experiment's table and figure, over all runs."""
    input:
        inputs(Evidence),
    output:
        **outputs(Evidence, table="Experiments", png="Experiments"),
    log:
        log_file(Evidence),
    benchmark:
        benchmark_file(Evidence)
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(Evidence),
    script:
        "../scripts/job.py"


for experiment in STUDY.registry.experiments:

    rule:
        name:
            experiment
        input:
            expand(rules.evidence.output, experiment=experiment),

from anchorprobe.steps.breakdown import BreakdownFigure
from anchorprobe.steps.figures import Companion, Figure


rule figure:
    """ΔP by layer, a panel per model."""
    input:
        inputs(Figure),
    output:
        **outputs(Figure, png="Knockout"),
    log:
        log_file(Figure),
    benchmark:
        benchmark_file(Figure)
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        **params(Figure),
    script:
        "../scripts/job.py"


rule companion:
    """The Q-Anchored share beside its control, and probe AUROC, by layer."""
    input:
        inputs(Companion),
    output:
        **outputs(Companion, png="Knockout"),
    log:
        log_file(Companion),
    benchmark:
        benchmark_file(Companion)
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        **params(Companion),
    script:
        "../scripts/job.py"


rule breakdown_figure:
    """A figure again, with a panel for each model and value of the column that `by` names."""
    input:
        inputs(BreakdownFigure),
    output:
        **outputs(BreakdownFigure),
    log:
        log_file(BreakdownFigure),
    benchmark:
        benchmark_file(BreakdownFigure)
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(BreakdownFigure),
    script:
        "../scripts/job.py"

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

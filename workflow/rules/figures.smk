from anchorprobe.steps.figures import Companion, Figure


rule figure:
    """ΔP by layer, a panel per model."""
    input:
        inputs(Figure),
    output:
        **outputs(Figure, png="Knockout"),
    params:
        **params(Figure),
    log:
        log_file(Figure),
    benchmark:
        benchmark_file(Figure)
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/job.py"


rule companion:
    """The Q-Anchored share beside its control, and probe AUROC, by layer."""
    input:
        inputs(Companion),
    output:
        **outputs(Companion, png="Knockout"),
    params:
        **params(Companion),
    log:
        log_file(Companion),
    benchmark:
        benchmark_file(Companion)
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/job.py"

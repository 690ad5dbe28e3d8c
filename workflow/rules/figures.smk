rule figure:
    """ΔP by layer, a panel per model."""
    input:
        curves=shown("Q.csv", "A.csv"),
    output:
        pdf=f"{RESULTS}/figures/{{figure}}.pdf",
        png=report(f"{RESULTS}/figures/{{figure}}.png", category="Knockout"),
        csv=f"{RESULTS}/figures/{{figure}}.csv",
    params:
        settings=settings("figures"),
    log:
        log_file("figure/{figure}"),
    benchmark:
        benchmark_file("figure/{figure}")
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/figure.py"


rule companion:
    """The Q-Anchored share beside its control, and probe AUROC, by layer."""
    input:
        curves=shown("Q.csv"),
        scores=shown("probes.csv"),
    output:
        pdf=f"{RESULTS}/figures/{{figure}}.companion.pdf",
        png=report(f"{RESULTS}/figures/{{figure}}.companion.png", category="Knockout"),
        csv=f"{RESULTS}/figures/{{figure}}.companion.csv",
    params:
        settings=settings("figures"),
    log:
        log_file("companion/{figure}"),
    benchmark:
        benchmark_file("companion/{figure}")
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/companion.py"

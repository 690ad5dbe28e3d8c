from anchorprobe.steps.figures import DrawBreakdown, DrawCompanion, DrawFigure


rule figure:
    """ΔP by layer, a panel per model."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=figure_runs),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=figure_runs, probed=PROBED),
        curves=expand("<runs>/{run}/{probed}/{anchor}.csv", run=figure_runs, probed=PROBED, anchor=["Q", "A"]),
    output:
        pdf="<figures>/{figure}.pdf",
        png=report("<figures>/{figure}.png", category="Knockout"),
        csv="<figures>/{figure}.csv",
        svg="<figures>/{figure}.svg",
    log:
        "<logs>/figure/{figure}.log",
    benchmark:
        "<benchmarks>/figure/{figure}.tsv"
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        step=step(DrawFigure),
    script:
        "../scripts/step.py"


rule companion:
    """The Q-Anchored share beside its control, and probe AUROC, by layer."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=figure_runs),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=figure_runs, probed=PROBED),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=figure_runs, probed=PROBED),
        curves=expand("<runs>/{run}/{probed}/{anchor}.csv", run=figure_runs, probed=PROBED, anchor=["Q", "A"]),
    output:
        pdf="<figures>/{figure}.companion.pdf",
        png=report("<figures>/{figure}.companion.png", category="Knockout"),
        csv="<figures>/{figure}.companion.csv",
    log:
        "<logs>/companion/{figure}.log",
    benchmark:
        "<benchmarks>/companion/{figure}.tsv"
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        step=step(DrawCompanion),
    script:
        "../scripts/step.py"


rule breakdown_figure:
    """A figure again, with a panel for each model and value of the column that `by` names."""
    input:
        delta_p="<tables>/by/delta_p.csv",
        control="<tables>/by/delta_p_control.csv",
    output:
        pdf="<figures>/by/{figure}.pdf",
        png="<figures>/by/{figure}.png",
        csv="<figures>/by/{figure}.csv",
    log:
        "<logs>/breakdown_figure/{figure}.log",
    benchmark:
        "<benchmarks>/breakdown_figure/{figure}.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(DrawBreakdown),
    script:
        "../scripts/step.py"

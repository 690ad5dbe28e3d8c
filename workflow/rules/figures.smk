from anchorprobe.steps.figures import DrawBreakdown, DrawCompanion, DrawFigure


rule figure:
    """ΔP by layer, a panel per model."""
    input:
        samples=of_runs(panel_runs, "samples.parquet"),
        knockouts=of_runs(panel_runs, "{probed}/knockout.parquet"),
        curves=of_runs(panel_runs, "{probed}/Q.csv", "{probed}/A.csv"),
    output:
        pdf="<figures>/{figure}.pdf",
        png=report("<figures>/{figure}.png", category="Knockout"),
        csv="<figures>/{figure}.csv",
        svg="<figures>/{figure}.svg",
        caption="<figures>/{figure}.txt",
    log:
        "<logs>/figure/{figure}.log",
    benchmark:
        "<benchmarks>/figure/{figure}.tsv"
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=1, minutes=10),
    params:
        step=step(DrawFigure),
    script:
        "../scripts/step.py"


rule companion:
    """The Q-Anchored share beside its control, and probe AUROC, by layer."""
    input:
        samples=of_runs(figure_runs, "samples.parquet"),
        scores=of_runs(figure_runs, "{probed}/probes.csv"),
        knockouts=of_runs(figure_runs, "{probed}/knockout.parquet"),
        curves=of_runs(figure_runs, "{probed}/Q.csv", "{probed}/A.csv"),
    output:
        pdf="<figures>/{figure}.companion.pdf",
        png=report("<figures>/{figure}.companion.png", category="Knockout"),
        csv="<figures>/{figure}.companion.csv",
        caption="<figures>/{figure}.companion.txt",
    log:
        "<logs>/companion/{figure}.log",
    benchmark:
        "<benchmarks>/companion/{figure}.tsv"
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=1, minutes=10),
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
        caption="<figures>/by/{figure}.txt",
    log:
        "<logs>/breakdown_figure/{figure}.log",
    benchmark:
        "<benchmarks>/breakdown_figure/{figure}.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(DrawBreakdown),
    script:
        "../scripts/step.py"


rule figures:
    """Every figure of ΔP. A finished study's need no language model."""
    input:
        expand(rules.figure.output + rules.companion.output, figure=STUDY.figures if RUNS else []),

from anchorprobe.steps.report import JudgeClaims, WriteReport

WITH_CLAIMS = [name for name in CHOSEN if EXPERIMENTS[name].claims or name == "crossed"]


rule claims:
    """Judge each claim of the paper on each model, compare the models, and set the main tables in LaTeX."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=RUNS),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=RUNS, probed=PROBED),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=RUNS, probed=PROBED),
        experiments=expand("<tables>/{name}.csv", name=WITH_CLAIMS),
        detectors=only_if(STUDY.detectors, "<tables>/detection_pathways.csv"),
    output:
        claims=report("<tables>/claims.csv", category="Claims"),
        by_dataset="<tables>/claims_by_dataset.csv",
        differences="<tables>/differences.csv",
        claims_latex="<tables>/claims.tex",
        summary_latex="<tables>/summary.tex",
        differences_latex="<tables>/differences.tex",
        crossed_latex=only_if("crossed" in CHOSEN, "<tables>/crossed.tex"),
    log:
        "<logs>/claims.log",
    benchmark:
        "<benchmarks>/claims.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(JudgeClaims),
    script:
        "../scripts/step.py"


rule report:
    """The whole study in one offline page."""
    input:
        tables=only_if(RUNS, *rules.tables.output),
        claims=only_if(RUNS, *rules.claims.output),
        figures=expand(rules.figure.output + rules.companion.output, figure=STUDY.figures if RUNS else []),
        experiments=expand(rules.evidence.output, experiment=CHOSEN),
        detectors=only_if(STUDY.detectors and RUNS, *rules.detection.output),
        robustness=only_if(STUDY.robustness and RUNS, *rules.robustness.output),
        breakdown=only_if(
            STUDY.by and RUNS, *rules.breakdown.output, *expand(rules.breakdown_figure.output, figure=STUDY.figures)
        ),
        long_answers=only_if(LONG_RUNS, *rules.long_answers.output),
        tokens=expand("<runs>/{run}/{name}.parquet", run=LONG_RUNS, name=["samples", "token_scores", "token_knockout"]),
        reader=expand("<models>/{name}/model.json", name=READERS if RUNS else []),
        answers=expand("<runs>/{run}/answers.parquet", run=RUNS),
        samples=expand("<runs>/{run}/samples.parquet", run=RUNS),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=RUNS, probed=PROBED),
        probes=expand("<runs>/{run}/{probed}/probes.safetensors", run=RUNS, probed=PROBED),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=RUNS, probed=PROBED),
    output:
        page=report("<report>", category="Claims"),
    log:
        "<logs>/report.log",
    benchmark:
        "<benchmarks>/report.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(WriteReport),
    script:
        "../scripts/step.py"

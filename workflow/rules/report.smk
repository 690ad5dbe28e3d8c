from anchorprobe.steps.report import JudgeClaims, WriteReport

WITH_CLAIMS = [name for name in CHOSEN if EXPERIMENTS[name].claims]


rule claims:
    """Judge each claim of the paper on each model."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=RUNS),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=RUNS, probed=PROBED),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=RUNS, probed=PROBED),
        experiments=expand("<tables>/{name}.csv", name=WITH_CLAIMS),
        detectors=only_if(STUDY.detectors, "<tables>/detection_pathways.csv"),
    output:
        claims=report("<tables>/claims.csv", category="Claims"),
        by_dataset="<tables>/claims_by_dataset.csv",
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
        tables=rules.tables.output,
        claims=rules.claims.output,
        figures=expand(rules.figure.output + rules.companion.output, figure=STUDY.figures),
        experiments=expand(rules.evidence.output, experiment=CHOSEN),
        detectors=only_if(STUDY.detectors, *rules.detection.output),
        robustness=only_if(STUDY.robustness, *rules.robustness.output),
        breakdown=only_if(
            STUDY.by, *rules.breakdown.output, *expand(rules.breakdown_figure.output, figure=STUDY.figures)
        ),
        reader=expand("<models>/{name}/model.json", name=READERS),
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

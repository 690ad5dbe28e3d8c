from anchorprobe.steps.report import WriteReport


rule report:
    """The whole study in one offline page."""
    input:
        tables=only_if(RUNS, *rules.tables.output),
        claims=only_if(RUNS, *rules.claims.output),
        figures=list(rules.figures.input),
        experiments=[path for name in CHOSEN for path in experiment_files(name)],
        detectors=only_if(STUDY.detectors, *DETECTION),
        setups=only_if(len(STUDY.variants) > 1, *rules.setups.output),
        robustness=only_if(STUDY.robustness and RUNS, *rules.robustness.output),
        breakdown=only_if(
            STUDY.by and RUNS, *rules.breakdown.output, *expand(rules.breakdown_figure.output, figure=STUDY.figures)
        ),
        transfer=only_if(STUDY.probe_transfer, *rules.probe_transfer.output),
        trends=expand(rules.trend.output, figure=STUDY.trends),
        long_answers=only_if(LONG_RUNS, *rules.long_answers.output),
        tokens=of_runs(LONG_RUNS, "samples.parquet", "token_scores.parquet", "token_knockout.parquet"),
        reader=expand("<models>/{name}/model.json", name=readers(STUDY) if RUNS else []),
        samples=of_runs(RUNS, "answers.parquet", "samples.parquet"),
        results=of_runs(RUNS, "{probed}/probes.csv", "{probed}/probes.safetensors", "{probed}/knockout.parquet"),
    output:
        page=report("<results>/report.html", category="Claims"),
    log:
        "<logs>/report.log",
    benchmark:
        "<benchmarks>/report.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(WriteReport),
    script:
        "../scripts/step.py"

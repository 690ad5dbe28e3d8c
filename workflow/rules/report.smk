rule claims:
    """Judge each claim of the paper on each model."""
    input:
        main=per_run("probes.csv", "knockout.parquet"),
        detectors=[rules.detection.output.pathways] if STUDY.detectors else [],
        tables=expand(rules.evidence.output.table, experiment=STUDY.experiments.chosen),
    output:
        claims=report(f"{RESULTS}/tables/claims.csv", category="Claims"),
    params:
        settings=settings("claims"),
    log:
        log_file("claims"),
    benchmark:
        benchmark_file("claims")
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/claims.py"


rule report:
    """The whole study in one offline page."""
    input:
        rules.tables.output,
        rules.claims.output,
        rules.detection.output if STUDY.detectors else [],
        expand(rules.figure.output, figure=STUDY.figures),
        expand(rules.companion.output, figure=STUDY.figures),
        expand(rules.evidence.output, experiment=STUDY.experiments.chosen),
        expand(rules.generate.output, model=STUDY.models, dataset=STUDY.datasets),
    output:
        page=report(f"{RESULTS}/report.html", category="Claims"),
    params:
        settings=settings("report"),
    log:
        log_file("report"),
    benchmark:
        benchmark_file("report")
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/report.py"

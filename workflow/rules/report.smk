from anchorprobe.steps.report import Report
from anchorprobe.steps.summaries import Claims


rule claims:
    """Judge each claim of the paper on each model."""
    input:
        inputs(Claims),
    output:
        **outputs(Claims, claims="Claims"),
    log:
        log_file(Claims),
    benchmark:
        benchmark_file(Claims)
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(Claims),
    script:
        "../scripts/job.py"


rule report:
    """The whole study in one offline page."""
    input:
        inputs(Report),
    output:
        **outputs(Report, page="Claims"),
    log:
        log_file(Report),
    benchmark:
        benchmark_file(Report)
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(Report),
    script:
        "../scripts/job.py"

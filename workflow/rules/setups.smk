# The study's results under its set-ups, side by side.

from anchorprobe.steps.setups import CompareSetups, JudgeRobustness


rule setups:
    """The main measures and the verdicts under each set-up, and their differences from the study's own."""
    input:
        results=of_runs(
            runs_under(*STUDY.variants), "samples.parquet", "{probed}/probes.csv", "{probed}/knockout.parquet"
        ),
        claims=expand("<tables>{setup}/claims.csv", setup=STUDY.variants),
    output:
        table=report("<tables>/setups.csv", category="Claims"),
    log:
        "<logs>/setups.log",
    benchmark:
        "<benchmarks>/setups.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(CompareSetups),
    script:
        "../scripts/step.py"


rule robustness:
    """Every verdict under the ready-made set-ups, as a table and a figure."""
    input:
        claims=varied_claims,
        stored=lambda wildcards: RUNNER.stored_variants,
    output:
        table=report("<tables>/robustness.csv", category="Claims"),
        pdf="<figures>/experiments/robustness.pdf",
        png=report("<figures>/experiments/robustness.png", category="Claims"),
        csv="<figures>/experiments/robustness.csv",
    log:
        "<logs>/robustness.log",
    benchmark:
        "<benchmarks>/robustness.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(JudgeRobustness),
    script:
        "../scripts/step.py"

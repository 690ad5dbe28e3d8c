# The claims again, under another recipe, site, cut or token.

from anchorprobe.steps.robustness import JudgeRobustness, RunVariants
from anchorprobe.study.setups import judged_again

AGAIN, METHODS_AGAIN = judged_again(STUDY)
CUTS_TRAINING_ROWS = METHODS_AGAIN or any("knockout" in experiment.needs for experiment in AGAIN)


rule variants:
    """One run's experiments and claimed detectors under each of the other set-ups."""
    input:
        answers="<run>/answers.parquet",
        samples="<run>/samples.parquet",
        features="<run>/features/index.json",
        activations="<run>/activations/index.json",
        probes=each_probe("<run>/{probed}/probes.safetensors"),
        scores=each_probe("<run>/{probed}/probes.csv"),
        training_knockouts=only_if(CUTS_TRAINING_ROWS, "<run>/training_knockouts/index.json"),
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        estimates="<run>/variants.parquet",
    log:
        "<logs>/variants/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/variants/{model}/{dataset}.tsv"
    priority: largest_first
    group:
        AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(RunVariants),
    script:
        "../scripts/step.py"


rule robustness:
    """Every verdict under every set-up, as a table and a figure."""
    input:
        claims="<tables>/claims.csv",
        variants=expand("<runs>/{run}/variants.parquet", run=ROBUSTNESS_RUNS),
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
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(JudgeRobustness),
    script:
        "../scripts/step.py"

# Datasets with marked spans: from their responses to a detector that scores every token.

from anchorprobe.config.paths import ENTAILMENT
from anchorprobe.steps.long_answers import CompareTokenMethods, ReadTokens, ScoreTokenRivals, TrainTokenDetector

JUDGES = only_if(STUDY.detector_options.entailment_rival, ENTAILMENT)


# Snakemake does not constrain the wildcards inside <run>, so these two rules would take a dataset with spans as well.
ruleorder: read_tokens > label
ruleorder: read_tokens > features


rule read_tokens:
    """Run the model over each response after its prompt, and store what a token probe reads."""
    input:
        questions="<datasets>/{dataset}/questions.parquet",
        prompts="<run>/prompts.parquet",
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        samples="<runs>/{model}/{dataset}/samples.parquet",
        index="<runs>/{model}/{dataset}/features/index.json",
    log:
        "<logs>/read_tokens/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/read_tokens/{model}/{dataset}.tsv"
    wildcard_constraints:
        dataset=one_of(STUDY.long_datasets),
    priority: largest_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(ReadTokens),
    script:
        "../scripts/step.py"


rule token_detector:
    """Fit the token probes, save the detector, and score the held-out rows."""
    input:
        samples="<run>/samples.parquet",
        index="<run>/features/index.json",
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        description="<detectors>/{model}/{dataset}/detector.json",
        tensors="<detectors>/{model}/{dataset}/detector.safetensors",
        card="<detectors>/{model}/{dataset}/card.md",
        scores="<run>/token_scores.parquet",
        knockout="<run>/token_knockout.parquet",
    log:
        "<logs>/token_detector/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/token_detector/{model}/{dataset}.tsv"
    wildcard_constraints:
        dataset=one_of(STUDY.long_datasets),
    priority: largest_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(TrainTokenDetector),
    script:
        "../scripts/step.py"


rule token_rivals:
    """Score the same rows by their length, their overlap with the prompt and, if asked for, entailment."""
    input:
        samples="<run>/samples.parquet",
        judge=expand("<models>/{name}/model.json", name=JUDGES),
        judge_weights=ancient(expand("<models>/{name}/weights.json", name=JUDGES)),
    output:
        scores="<run>/token_rivals.parquet",
    log:
        "<logs>/token_rivals/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/token_rivals/{model}/{dataset}.tsv"
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        mem_mb=memory(3),
        runtime=minutes(240 if JUDGES else 10),
    params:
        step=step(ScoreTokenRivals),
    script:
        "../scripts/step.py"


rule long_answers:
    """Compare the methods on the test rows."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=LONG_RUNS),
        scores=expand("<runs>/{run}/token_scores.parquet", run=LONG_RUNS),
        rivals=expand("<runs>/{run}/token_rivals.parquet", run=LONG_RUNS),
        detectors=expand("<detectors>/{run}/{file}", run=LONG_RUNS, file=DETECTOR_FILES),
    output:
        table=report("<tables>/long_answers.csv", category="Detectors"),
    log:
        "<logs>/long_answers.log",
    benchmark:
        "<benchmarks>/long_answers.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(CompareTokenMethods),
    script:
        "../scripts/step.py"


rule detectors:
    input:
        only_if(RUNS, *rules.detection.output),
        only_if(LONG_RUNS, *rules.long_answers.output),

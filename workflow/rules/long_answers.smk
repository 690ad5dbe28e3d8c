# Long answers: from whole replies to a detector that scores every token.

from anchorprobe.config.paths import ENTAILMENT
from anchorprobe.steps.long_answers import (
    CompareTokenMethods,
    CutPassages,
    MarkReplies,
    ReadTokens,
    ScoreTokenRivals,
    TrainTokenDetector,
)

RIVALS = only_if(STUDY.detector_options.entailment_rival, ENTAILMENT)


# <run> stands for any dataset, so these two rules would take a dataset with spans as well.
ruleorder: mark_replies > label
ruleorder: read_tokens > features


rule read_tokens:
    """Have the model write or read each reply, and store what a token probe reads. No input holds a gold answer."""
    input:
        prompts="<run>/prompts.parquet",
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        replies="<runs>/{model}/{dataset}{setup}/replies.parquet",
        index="<runs>/{model}/{dataset}{setup}/features/index.json",
    log:
        "<logs>/read_tokens/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/read_tokens/{model}/{dataset}{setup}.tsv"
    wildcard_constraints:
        dataset=one_of(STUDY.long_datasets),
    priority: largest_first
    group:
        ANSWERS
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(ReadTokens),
    script:
        "../scripts/step.py"


rule mark_replies:
    """Take the dataset's spans, or else grade the replies and mark the key entity of each wrong one."""
    input:
        questions="<datasets>/{dataset}/questions.parquet",
        replies="<run>/replies.parquet",
        grader=unless_marked(helpers("model.json", graders)),
        grader_weights=ancient(unless_marked(helpers("weights.json", graders))),
        reader=unless_marked(helpers("model.json", readers)),
        reader_weights=ancient(unless_marked(helpers("weights.json", readers))),
    output:
        samples="<runs>/{model}/{dataset}{setup}/samples.parquet",
    log:
        "<logs>/mark_replies/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/mark_replies/{model}/{dataset}{setup}.tsv"
    wildcard_constraints:
        dataset=one_of(STUDY.long_datasets),
    priority: largest_first
    localrule: JUDGES or EXTRACTS
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **without_model(gb=3, minutes=60),
    params:
        step=step(MarkReplies),
    script:
        "../scripts/step.py"


rule token_detector:
    """Fit the token probes, save the detector, and score the held-out rows."""
    input:
        samples="<run>/samples.parquet",
        index="<run>/features/index.json",
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        description="<detectors>/{model}/{dataset}{setup}/detector.json",
        tensors="<detectors>/{model}/{dataset}{setup}/detector.safetensors",
        card="<detectors>/{model}/{dataset}{setup}/card.md",
        scores="<run>/token_scores.parquet",
    log:
        "<logs>/token_detector/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/token_detector/{model}/{dataset}{setup}.tsv"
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


rule token_knockout:
    """Cut the passages of the test rows that the report shows."""
    input:
        samples="<run>/samples.parquet",
        index="<run>/features/index.json",
        description="<detectors>/{model}/{dataset}{setup}/detector.json",
        tensors="<detectors>/{model}/{dataset}{setup}/detector.safetensors",
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        knockout="<run>/token_knockout.parquet",
    log:
        "<logs>/token_knockout/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/token_knockout/{model}/{dataset}{setup}.tsv"
    wildcard_constraints:
        dataset=one_of(STUDY.long_datasets),
    priority: fills_gaps
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(CutPassages),
    script:
        "../scripts/step.py"


rule token_rivals:
    """Score the same rows by their length, their overlap with the prompt and, if asked for, entailment."""
    input:
        samples="<run>/samples.parquet",
        judge=expand("<models>/{name}/model.json", name=RIVALS),
        judge_weights=ancient(expand("<models>/{name}/weights.json", name=RIVALS)),
    output:
        scores="<run>/token_rivals.parquet",
    log:
        "<logs>/token_rivals/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/token_rivals/{model}/{dataset}{setup}.tsv"
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **without_model(gb=3, minutes=240 if RIVALS else 10),
    params:
        step=step(ScoreTokenRivals),
    script:
        "../scripts/step.py"


rule long_answers:
    """Compare the methods on the test rows."""
    input:
        samples=of_runs(LONG_RUNS, "samples.parquet"),
        scores=of_runs(LONG_RUNS, "token_scores.parquet"),
        rivals=of_runs(LONG_RUNS, "token_rivals.parquet"),
        detectors=[f"<detectors>/{model}/{name}/{file}" for model, name, _ in LONG_RUNS for file in DETECTOR_FILES],
    output:
        table=report("<tables>/long_answers.csv", category="Detectors"),
    log:
        "<logs>/long_answers.log",
    benchmark:
        "<benchmarks>/long_answers.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(CompareTokenMethods),
    script:
        "../scripts/step.py"


rule detectors:
    input:
        DETECTION,
        only_if(LONG_RUNS, *rules.long_answers.output),

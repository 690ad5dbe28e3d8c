from anchorprobe.steps.samples import FindExactTokens, Label


rule exact_tokens:
    """Find E_Q, E_A and the control tokens. No input holds a gold answer."""
    input:
        answers="<run>/answers.parquet",
        reader_spans="<run>/reader_spans.json",
        reader=expand("<models>/{name}/model.json", name=READERS),
        reader_weights=ancient(expand("<models>/{name}/weights.json", name=READERS)),
    output:
        spans="<run>/spans.parquet",
    log:
        "<logs>/exact_tokens/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/exact_tokens/{model}/{dataset}.tsv"
    priority: figure_first
    localrule: STUDY.spans.extractor is not None  # compute nodes may have no network
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        mem_mb=memory(3),
        runtime=minutes(60),
    params:
        step=step(FindExactTokens),
    script:
        "../scripts/step.py"


rule label:
    """Grade the answers."""
    input:
        questions=lambda wildcards: f"<datasets>/{questions_of(wildcards)}/questions.parquet",
        spans="<run>/spans.parquet",
        grader=expand("<models>/{name}/model.json", name=GRADERS),
        grader_weights=ancient(expand("<models>/{name}/weights.json", name=GRADERS)),
    output:
        samples="<run>/samples.parquet",
    log:
        "<logs>/label/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/label/{model}/{dataset}.tsv"
    priority: figure_first
    localrule: STUDY.labels.judge is not None or not STUDY.labels.entailment
    conda:
        "../../envs/model.yaml" if STUDY.labels.entailment else "../../envs/data.yaml"
    resources:
        mem_mb=memory(3 if STUDY.labels.entailment else 1),
        runtime=minutes(60 if STUDY.labels.entailment else 10),
    params:
        step=step(Label),
    script:
        "../scripts/step.py"

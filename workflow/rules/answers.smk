from anchorprobe.steps.samples import Generate, TokenizePrompts


rule prompts:
    """Put the questions into the prompt, and tokenize them."""
    input:
        questions=lambda wildcards: f"<datasets>/{questions_of(wildcards)}/questions.parquet",
        model="<models>/{model}/model.json",
    output:
        prompts="<run>/prompts.parquet",
    log:
        "<logs>/prompts/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/prompts/{model}/{dataset}.tsv"
    priority: 1
    localrule: True
    conda:
        "../../envs/model.yaml"
    resources:
        mem_mb=memory(2),
        runtime=minutes(10),
    params:
        step=step(TokenizePrompts),
    script:
        "../scripts/step.py"


rule generate:
    """Answer the questions greedily. On the way, record the untouched pass and the spans that the reader finds."""
    input:
        prompts="<run>/prompts.parquet",
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
        # The reader only tells which tokens to record, so another one changes no answer.
        reader=ancient(expand("<models>/{name}/{file}.json", name=READERS, file=["model", "weights"])),
    output:
        answers="<run>/answers.parquet",
        untouched="<run>/untouched.json",
        reader_spans="<run>/reader_spans.json",
    log:
        "<logs>/generate/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/generate/{model}/{dataset}.tsv"
    priority: figure_first
    group:
        ANSWERS
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(Generate),
    script:
        "../scripts/step.py"

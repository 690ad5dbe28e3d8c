from anchorprobe.steps.samples import Generate, TokenizePrompts


rule prompts:
    """Put the questions into the prompt, and tokenize them."""
    input:
        questions="<datasets>/{dataset}/questions.parquet",  # a set-up can only split them otherwise
        model="<model>/model.json",
    output:
        prompts="<run>/prompts.parquet",
    log:
        "<logs>/prompts/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/prompts/{model}/{dataset}{setup}.tsv"
    priority: 1
    localrule: True
    conda:
        "../../envs/model.yaml"
    resources:
        **without_model(gb=2, minutes=10),
    params:
        step=step(TokenizePrompts),
    script:
        "../scripts/step.py"


rule generate:
    """Answer the questions greedily. On the way, record the untouched pass and the spans that the reader finds."""
    input:
        prompts="<run>/prompts.parquet",
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
        # The reader only tells which tokens to record, so another one changes no answer.
        reader=ancient(helpers("model.json", readers)),
        reader_weights=ancient(helpers("weights.json", readers)),
    output:
        answers="<run>/answers.parquet",
        untouched="<run>/untouched.json",
        reader_spans="<run>/reader_spans.json",
    log:
        "<logs>/generate/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/generate/{model}/{dataset}{setup}.tsv"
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

from anchorprobe.steps.samples import FindExactTokens, Label

# Where a rule runs, and in which environment, must suit all of its jobs. Compute nodes may have no network.
EXTRACTS = any(one.spans.extractor for one in STUDY.variants.values())
JUDGES = any(one.labels.judge for one in STUDY.variants.values())
ENTAILS = any(one.labels.entailment for one in STUDY.variants.values())


rule exact_tokens:
    """Find E_Q, E_A and the control tokens. No input holds a gold answer."""
    input:
        answers="<run>/answers.parquet",
        reader_spans="<run>/reader_spans.json",
        reader=helpers("model.json", readers),
        reader_weights=ancient(helpers("weights.json", readers)),
    output:
        spans="<run>/spans.parquet",
    log:
        "<logs>/exact_tokens/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/exact_tokens/{model}/{dataset}{setup}.tsv"
    priority: 1
    localrule: EXTRACTS
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **without_model(gb=3, minutes=60),
    params:
        step=step(FindExactTokens),
    script:
        "../scripts/step.py"


rule label:
    """Grade the answers."""
    input:
        questions="<datasets>/{dataset}{setup}/questions.parquet",
        spans="<run>/spans.parquet",
        grader=helpers("model.json", graders),
        grader_weights=ancient(helpers("weights.json", graders)),
    output:
        samples="<run>/samples.parquet",
    log:
        "<logs>/label/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/label/{model}/{dataset}{setup}.tsv"
    priority: 1
    localrule: JUDGES or not ENTAILS
    conda:
        "../../envs/model.yaml" if ENTAILS else "../../envs/data.yaml"
    resources:
        **without_model(gb=3 if ENTAILS else 1, minutes=60 if ENTAILS else 10),
    params:
        step=step(Label),
    script:
        "../scripts/step.py"

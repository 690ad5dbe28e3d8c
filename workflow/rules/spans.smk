from anchorprobe.steps.samples import ExactTokens, Label


rule exact_tokens:
    """Find E_Q, E_A and the control tokens. No input holds a gold answer."""
    input:
        inputs(ExactTokens),
    output:
        **outputs(ExactTokens),
    log:
        log_file(ExactTokens),
    benchmark:
        benchmark_file(ExactTokens)
    priority: figure_first
    localrule: STUDY.spans.extractor is not None  # compute nodes may have no network
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        mem_mb=memory(3),
        runtime=minutes(60),
    params:
        **params(ExactTokens),
    script:
        "../scripts/job.py"


rule label:
    """Grade the answers."""
    input:
        inputs(Label),
    output:
        **outputs(Label),
    log:
        log_file(Label),
    benchmark:
        benchmark_file(Label)
    priority: figure_first
    localrule: STUDY.labels.judge is not None or not STUDY.labels.entailment
    conda:
        "../../envs/model.yaml" if STUDY.labels.entailment else "../../envs/data.yaml"
    resources:
        mem_mb=memory(3 if STUDY.labels.entailment else 1),
        runtime=minutes(60 if STUDY.labels.entailment else 10),
    params:
        **params(Label),
    script:
        "../scripts/job.py"

from anchorprobe.steps.samples import Generate, Prompts


rule prompts:
    """Put the questions into the prompt, and tokenize them."""
    input:
        inputs(Prompts),
    output:
        **outputs(Prompts),
    log:
        log_file(Prompts),
    benchmark:
        benchmark_file(Prompts)
    priority: 1
    localrule: True
    conda:
        "../../envs/model.yaml"
    resources:
        mem_mb=memory(2),
        runtime=minutes(10),
    params:
        **params(Prompts),
    script:
        "../scripts/job.py"


rule generate:
    """Answer the questions greedily, and keep the untouched pass that this computes."""
    input:
        inputs(Generate),
        reader_files(),
    output:
        **outputs(Generate),
    log:
        log_file(Generate),
    benchmark:
        benchmark_file(Generate)
    priority: figure_first
    group:
        ANSWERS
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(Generate),
    script:
        "../scripts/job.py"

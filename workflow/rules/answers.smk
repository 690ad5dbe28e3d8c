from anchorprobe.steps.samples import Generate, Prompts


rule prompts:
    """Put the questions into the prompt, and tokenize them."""
    input:
        inputs(Prompts),
    output:
        **outputs(Prompts),
    params:
        **params(Prompts),
    log:
        log_file(Prompts),
    benchmark:
        benchmark_file(Prompts)
    resources:
        mem_mb=memory(2),
        runtime=minutes(10),
    priority: 1
    localrule: True
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/job.py"


rule generate:
    """Answer the questions greedily."""
    input:
        inputs(Generate),
    output:
        **outputs(Generate),
    params:
        **params(Generate),
    log:
        log_file(Generate),
    benchmark:
        benchmark_file(Generate)
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/job.py"

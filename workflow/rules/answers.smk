rule prompts:
    """Put the questions into the prompt, and tokenize them."""
    input:
        questions=questions_of_run,
        checkpoint=rules.resolve_model.output.checkpoint,
    output:
        prompts=f"{RUN}/prompts.parquet",
    params:
        settings=settings("prompts"),
    log:
        log_file("prompts/{model}/{dataset}"),
    benchmark:
        benchmark_file("prompts/{model}/{dataset}")
    resources:
        mem_mb=memory(2),
        runtime=minutes(10),
    priority: 1
    localrule: True
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/prompts.py"


rule generate:
    """Answer the questions greedily."""
    input:
        prompts=rules.prompts.output.prompts,
        checkpoint=rules.resolve_model.output.checkpoint,
        weights=ancient(rules.download_weights.output.weights),
    output:
        answers=f"{RUN}/answers.parquet",
    params:
        settings=settings("answers"),
        gpus=gpus_to_lease,
    log:
        log_file("generate/{model}/{dataset}"),
    benchmark:
        benchmark_file("generate/{model}/{dataset}")
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/generate.py"

rule exact_tokens:
    """Find E_Q, E_A and the control tokens. No input holds a gold answer."""
    input:
        unpack(reader_files),
        answers=rules.generate.output.answers,
    output:
        spans=f"{RUN}/spans.parquet",
    params:
        settings=settings("spans"),
    log:
        log_file("exact_tokens/{model}/{dataset}"),
    benchmark:
        benchmark_file("exact_tokens/{model}/{dataset}")
    threads: shared_threads
    resources:
        mem_mb=memory(3),
        runtime=minutes(60),
    priority: largest_first
    localrule: STUDY.spans.extractor is not None  # compute nodes may have no network
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/exact_tokens.py"


rule label:
    """Grade the answers."""
    input:
        questions=questions_of_run,
        spans=rules.exact_tokens.output.spans,
    output:
        samples=f"{RUN}/samples.parquet",
    params:
        settings=settings("labels"),
    log:
        log_file("label/{model}/{dataset}"),
    benchmark:
        benchmark_file("label/{model}/{dataset}")
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    priority: largest_first
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/label.py"

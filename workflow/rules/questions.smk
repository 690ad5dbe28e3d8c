rule questions:
    """Merge duplicates, draw the samples and split them."""
    input:
        redo_stale_jobs,
        unpack(question_source),
    output:
        questions=f"{RESULTS}/datasets/{{dataset}}/questions.parquet",
    params:
        settings=settings("questions"),
    log:
        log_file("questions/{dataset}"),
    benchmark:
        benchmark_file("questions/{dataset}")
    resources:
        mem_mb=memory(2),
        runtime=minutes(10),
    priority: 2
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/questions.py"

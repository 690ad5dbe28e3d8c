from anchorprobe.steps.sources import DrawQuestions


rule questions:
    """Merge duplicates, draw the samples and split them. A local file is known by its hash, which is a setting."""
    input:
        download=lambda wildcards: only_if(
            STUDY.on_hub(wildcards.dataset), "<datasets>/{dataset}/raw.jsonl", "<datasets>/{dataset}/source.json"
        ),
    output:
        questions="<datasets>/{dataset}/questions.parquet",
    log:
        "<logs>/questions/{dataset}.log",
    benchmark:
        "<benchmarks>/questions/{dataset}.tsv"
    wildcard_constraints:
        dataset=ANY_DATASET,
    priority: 2
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(2),
        runtime=minutes(10),
    params:
        step=step(DrawQuestions),
    script:
        "../scripts/step.py"

from anchorprobe.steps.sources import DrawQuestions


rule questions:
    """Merge duplicates, draw the samples and split them. A local file is known by its hash, which is a setting."""
    input:
        download=lambda wildcards: only_if(
            STUDY.on_hub(wildcards.dataset), "<datasets>/{dataset}/raw.jsonl", "<datasets>/{dataset}/source.json"
        ),
    output:
        questions="<datasets>/{dataset}{setup}/questions.parquet",
    log:
        "<logs>/questions/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/questions/{dataset}{setup}.tsv"
    wildcard_constraints:
        dataset=ANY_DATASET,
    priority: 2
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=2, minutes=10),
    params:
        step=step(DrawQuestions),
    script:
        "../scripts/step.py"

from anchorprobe.steps.activations import FreeDisk


rule free_disk:
    """Delete a model's activations, once every job has read them. Only with `keep_activations: false`."""
    input:
        readers=lambda wildcards: RUNNER.activations(rules.report.output, wildcards.model)[1],
    output:
        freed="<runs>/{model}/_freed.json",
    log:
        "<logs>/free_disk/{model}.log",
    benchmark:
        "<benchmarks>/free_disk/{model}.tsv"
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=1, minutes=10),
    params:
        step=step(FreeDisk, folders_to_free),
    script:
        "../scripts/step.py"

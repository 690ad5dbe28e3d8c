"""The only rules that use the network. The quick ones go first, so that a gated model stops a run at its start."""


rule resolve_model:
    """Pin the model's revision, and fetch its config and tokenizer."""
    input:
        redo_stale_jobs,
    output:
        checkpoint=f"{RESULTS}/models/{{model}}/model.json",
    params:
        settings=settings("checkpoint"),
    log:
        log_file("resolve_model/{model}"),
    benchmark:
        benchmark_file("resolve_model/{model}")
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    priority: 3
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/resolve_model.py"


rule download_weights:
    """Fetch the weights into the Hugging Face cache."""
    input:
        checkpoint=rules.resolve_model.output.checkpoint,
    output:
        weights=f"{RESULTS}/models/{{model}}/weights.json",
    params:
        settings=settings("weights"),
    log:
        log_file("download_weights/{model}"),
    benchmark:
        benchmark_file("download_weights/{model}")
    resources:
        mem_mb=memory(1),
        runtime=minutes(240),
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/download_weights.py"


rule download_dataset:
    """Fetch one split of a dataset."""
    output:
        rows=f"{RESULTS}/datasets/{{dataset}}/raw.jsonl",
        source=f"{RESULTS}/datasets/{{dataset}}/source.json",
    params:
        settings=settings("benchmark"),
    log:
        log_file("download_dataset/{dataset}"),
    benchmark:
        benchmark_file("download_dataset/{dataset}")
    resources:
        mem_mb=memory(2),
        runtime=minutes(30),
    priority: 3
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/download_dataset.py"

# The only rules that use the hub. The quick ones go first, so that a gated model stops a run at its start.

from anchorprobe.steps.sources import DownloadDataset, DownloadWeights, ResolveModel


rule resolve_model:
    """Pin the model's revision, fetch its config and tokenizer, and find out from those whether it can be run."""
    output:
        model="<model>/model.json",
    log:
        "<logs>/resolve_model/{model}{setup}.log",
    benchmark:
        "<benchmarks>/resolve_model/{model}{setup}.tsv"
    priority: 3
    localrule: True
    conda:
        "../../envs/model.yaml"
    resources:
        **without_model(gb=2, minutes=10),
    params:
        step=step(ResolveModel),
    script:
        "../scripts/step.py"


rule download_weights:
    """Fetch the weights into the Hugging Face cache. Their list is `ancient` to its readers: fetching changes nothing."""
    input:
        model="<model>/model.json",
    output:
        weights="<model>/weights.json",
    log:
        "<logs>/download_weights/{model}{setup}.log",
    benchmark:
        "<benchmarks>/download_weights/{model}{setup}.tsv"
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=1, minutes=240),
    params:
        step=step(DownloadWeights),
    script:
        "../scripts/step.py"


rule download_dataset:
    """Fetch one split of a dataset."""
    output:
        rows="<datasets>/{dataset}/raw.jsonl",
        source="<datasets>/{dataset}/source.json",
    log:
        "<logs>/download_dataset/{dataset}.log",
    benchmark:
        "<benchmarks>/download_dataset/{dataset}.tsv"
    wildcard_constraints:
        dataset=ANY_DATASET,
    priority: 3
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=2, minutes=30),
    params:
        step=step(DownloadDataset),
    script:
        "../scripts/step.py"

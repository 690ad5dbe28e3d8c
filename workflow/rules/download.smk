# The only rules that use the network. The quick ones go first, so that a gated model stops a run at its start.

from anchorprobe.steps.sources import DownloadDataset, DownloadWeights, ResolveModel


rule resolve_model:
    """Pin the model's revision, and fetch its config and tokenizer."""
    input:
        inputs(ResolveModel),
    output:
        **outputs(ResolveModel),
    log:
        log_file(ResolveModel),
    benchmark:
        benchmark_file(ResolveModel)
    priority: 3
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        **params(ResolveModel),
    script:
        "../scripts/job.py"


rule download_weights:
    """Fetch the weights into the Hugging Face cache."""
    input:
        inputs(DownloadWeights),
    output:
        **outputs(DownloadWeights),
    log:
        log_file(DownloadWeights),
    benchmark:
        benchmark_file(DownloadWeights)
    priority: 1
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(240),
    params:
        **params(DownloadWeights),
    script:
        "../scripts/job.py"


rule download_dataset:
    """Fetch one split of a dataset."""
    input:
        inputs(DownloadDataset),
    output:
        **outputs(DownloadDataset),
    log:
        log_file(DownloadDataset),
    benchmark:
        benchmark_file(DownloadDataset)
    priority: 3
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(2),
        runtime=minutes(30),
    params:
        **params(DownloadDataset),
    script:
        "../scripts/job.py"

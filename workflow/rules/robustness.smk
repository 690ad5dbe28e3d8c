# The claims again, under another recipe, site, cut or token.

from anchorprobe.steps.summaries import Robustness
from anchorprobe.steps.variants import Variants


rule variants:
    """One run's experiments and claimed detectors under each of the other set-ups."""
    input:
        inputs(Variants),
    output:
        **outputs(Variants),
    log:
        log_file(Variants),
    benchmark:
        benchmark_file(Variants)
    priority: largest_first
    group:
        AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(runtime=lambda wildcards, attempt: 6 * model_minutes(wildcards, attempt)),
    params:
        **params(Variants),
    script:
        "../scripts/job.py"


rule robustness:
    """Every verdict under every set-up, as a table and a figure."""
    input:
        inputs(Robustness),
    output:
        **outputs(Robustness, table="Claims", png="Claims"),
    log:
        log_file(Robustness),
    benchmark:
        benchmark_file(Robustness)
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(Robustness),
    script:
        "../scripts/job.py"

from anchorprobe.steps.knockout import Curves
from anchorprobe.steps.summaries import Tables


rule curves:
    """One anchor's mean ΔP by layer."""
    input:
        inputs(Curves),
    output:
        **outputs(Curves),
    params:
        **params(Curves),
    log:
        log_file(Curves),
    benchmark:
        benchmark_file(Curves)
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/job.py"


rule tables:
    """Gather all runs."""
    input:
        inputs(Tables),
    output:
        **outputs(Tables),
    params:
        **params(Tables),
    log:
        log_file(Tables),
    benchmark:
        benchmark_file(Tables)
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/job.py"

from anchorprobe.steps.breakdown import Breakdown
from anchorprobe.steps.knockout import Curves
from anchorprobe.steps.summaries import Tables


rule curves:
    """One anchor's mean ΔP by layer."""
    input:
        inputs(Curves),
    output:
        **outputs(Curves),
    log:
        log_file(Curves),
    benchmark:
        benchmark_file(Curves)
    priority: figure_first
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        **params(Curves),
    script:
        "../scripts/job.py"


rule tables:
    """Gather all runs."""
    input:
        inputs(Tables),
    output:
        **outputs(Tables),
    log:
        log_file(Tables),
    benchmark:
        benchmark_file(Tables)
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(Tables),
    script:
        "../scripts/job.py"


rule breakdown:
    """The main tables for each value of the column that `by` names."""
    input:
        inputs(Breakdown),
    output:
        **outputs(Breakdown),
    log:
        log_file(Breakdown),
    benchmark:
        benchmark_file(Breakdown)
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(Breakdown),
    script:
        "../scripts/job.py"

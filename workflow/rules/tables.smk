from anchorprobe.steps.knockout import AverageCurves
from anchorprobe.steps.tables import BreakDown, GatherTables


rule curves:
    """One anchor's mean ΔP by layer."""
    input:
        samples="<run>/samples.parquet",
        knockouts=each_probe("<run>/{probed}/knockout.parquet"),
    output:
        curves=each_probe("<run>/{probed}/{anchor}.csv"),
    log:
        "<logs>/curves/{model}/{dataset}/{anchor}.log",
    benchmark:
        "<benchmarks>/curves/{model}/{dataset}/{anchor}.tsv"
    priority: figure_first
    localrule: True
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    params:
        step=step(AverageCurves),
    script:
        "../scripts/step.py"


rule tables:
    """Gather all runs."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=RUNS),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=RUNS, probed=PROBED),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=RUNS, probed=PROBED),
        curves=expand("<runs>/{run}/{probed}/{anchor}.csv", run=RUNS, probed=PROBED, anchor=["Q", "A"]),
        free_form=expand("<runs>/{run}/samples.parquet", run=FREE_FORM_RUNS),
    output:
        delta_p="<tables>/delta_p.csv",
        delta_p_matched="<tables>/delta_p_matched.csv",
        delta_p_control="<tables>/delta_p_control.csv",
        anchoring="<tables>/anchoring.csv",
        excess="<tables>/excess.csv",
        probes="<tables>/probes.csv",
        summary="<tables>/summary.csv",
        exclusions="<tables>/exclusions.csv",
        gaps="<tables>/gaps.csv",
        doubtful_labels="<tables>/doubtful_labels.csv",
    log:
        "<logs>/tables.log",
    benchmark:
        "<benchmarks>/tables.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(GatherTables),
    script:
        "../scripts/step.py"


rule breakdown:
    """The main tables for each value of the column that `by` names."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=RUNS),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=RUNS, probed=PROBED),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=RUNS, probed=PROBED),
        detection=expand("<runs>/{run}/detection.parquet", run=RUNS if STUDY.detectors else []),
        methods=plugin_scores(STUDY.models if STUDY.detectors else []),
    output:
        summary="<tables>/by/summary.csv",
        delta_p="<tables>/by/delta_p.csv",
        delta_p_control="<tables>/by/delta_p_control.csv",
        detection="<tables>/by/detection.csv",
    log:
        "<logs>/breakdown.log",
    benchmark:
        "<benchmarks>/breakdown.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(BreakDown),
    script:
        "../scripts/step.py"

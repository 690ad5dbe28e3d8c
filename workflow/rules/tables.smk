from anchorprobe.steps.knockout import AverageCurves
from anchorprobe.steps.tables import BreakDown, GatherTables
from anchorprobe.tables.table import gathered_tables

for ending, setups, folders in by_probes():

    rule:
        """One anchor's mean ΔP by layer."""
        name:
            "curves" + ending
        input:
            samples="<run>/samples.parquet",
            knockouts=each_probe("<run>/{probed}/knockout.parquet"),
        output:
            curves=expand("<runs>/{model}/{dataset}{setup}/{probed}/{anchor}.csv", probed=folders, allow_missing=True),
        log:
            "<logs>/curves/{model}/{dataset}{setup}/{anchor}.log",
        benchmark:
            "<benchmarks>/curves/{model}/{dataset}{setup}/{anchor}.tsv"
        wildcard_constraints:
            setup=setups,
        priority: figure_first
        localrule: True
        conda:
            "../../envs/data.yaml"
        resources:
            **without_model(gb=1, minutes=10),
        params:
            step=step(AverageCurves),
        script:
            "../scripts/step.py"


rule tables:
    """Gather all runs into each table of src/anchorprobe/tables/gathered."""
    input:
        samples=of_runs(runs_under(*STUDY.setups_for(*STUDY.chosen_experiments)), "samples.parquet"),
        results=of_runs(RUNS, "{probed}/probes.csv", "{probed}/knockout.parquet", "{probed}/Q.csv", "{probed}/A.csv"),
    output:
        tables=expand("<tables>/{name}.csv", name=gathered_tables()),
        latex=[f"<tables>/{name}.tex" for name, table in gathered_tables().items() if table.latex],
    log:
        "<logs>/tables.log",
    benchmark:
        "<benchmarks>/tables.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(GatherTables),
    script:
        "../scripts/step.py"


rule breakdown:
    """The main tables for each value of the column that `by` names."""
    input:
        samples=of_runs(RUNS, "samples.parquet"),
        scores=of_runs(RUNS, "{probed}/probes.csv"),
        knockouts=of_runs(RUNS, "{probed}/knockout.parquet"),
        detection=of_runs(RUNS if STUDY.detectors else [], *scores_of_methods(STUDY)),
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
        **without_model(gb=3, minutes=30),
    params:
        step=step(BreakDown),
    script:
        "../scripts/step.py"

rule curves:
    """One anchor's mean ΔP by layer."""
    input:
        knockout=rules.knockout.output.knockout,
    output:
        curves=per_probe("{anchor}.csv"),
    params:
        settings=settings("curves"),
    log:
        log_file("curves/{model}/{dataset}/{anchor}"),
    benchmark:
        benchmark_file("curves/{model}/{dataset}/{anchor}")
    resources:
        mem_mb=memory(1),
        runtime=minutes(10),
    localrule: True
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/curves.py"


rule tables:
    """Gather all runs."""
    input:
        samples=expand(rules.label.output.samples, model=STUDY.models, dataset=STUDY.datasets),
        results=per_run("probes.csv", "knockout.parquet", "Q.csv", "A.csv"),
    output:
        delta_p=f"{RESULTS}/tables/delta_p.csv",
        delta_p_matched=f"{RESULTS}/tables/delta_p_matched.csv",
        anchoring=f"{RESULTS}/tables/anchoring.csv",
        excess=f"{RESULTS}/tables/excess.csv",
        probes=f"{RESULTS}/tables/probes.csv",
        summary=f"{RESULTS}/tables/summary.csv",
        exclusions=f"{RESULTS}/tables/exclusions.csv",
    params:
        settings=settings("tables"),
    log:
        log_file("tables"),
    benchmark:
        benchmark_file("tables")
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/tables.py"

# What sets the models beside each other, if the study asks for it.

from anchorprobe.steps.across_models import CompareTransfers, DrawTrend, KeepTestFeatures, TransferProbes

MAIN_PROBE = ".".join(STUDY.probed[0])
MAIN_RESULTS = ["samples.parquet", f"{MAIN_PROBE}/probes.csv", f"{MAIN_PROBE}/knockout.parquet"]


rule transfer_features:
    """Keep the test rows' untouched activations at the main site and token, for the other models' probes."""
    input:
        samples="<run>/samples.parquet",
        features="<run>/features/index.json",
    output:
        index="<run>/transfer_features/index.json",
    log:
        "<logs>/transfer_features/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/transfer_features/{model}/{dataset}{setup}.tsv"
    conda:
        "../../envs/model.yaml"
    resources:
        **without_model(gb=4, minutes=30),
    params:
        step=step(KeepTestFeatures),
    script:
        "../scripts/step.py"


rule transfer_probes:
    """Try each model's probe on the test rows of every model of its shape."""
    input:
        samples=of_runs(dataset_runs, "samples.parquet"),
        features=of_runs(dataset_runs, "transfer_features/index.json"),
        probes=of_runs(dataset_runs, f"{MAIN_PROBE}/probes.safetensors", f"{MAIN_PROBE}/probes.csv"),
    output:
        scores="<datasets>/{dataset}/probe_transfer.parquet",
    log:
        "<logs>/transfer_probes/{dataset}.log",
    benchmark:
        "<benchmarks>/transfer_probes/{dataset}.tsv"
    conda:
        "../../envs/model.yaml"
    resources:
        **without_model(gb=4, minutes=120),
    params:
        step=step(TransferProbes),
    script:
        "../scripts/step.py"


rule probe_transfer:
    """How well the probes transfer between the models, as a table and a figure."""
    input:
        results=of_runs(RUNS, *MAIN_RESULTS),
        scores=expand(rules.transfer_probes.output, dataset=STUDY.short_datasets),
    output:
        table=report("<tables>/probe_transfer.csv", category="Experiments"),
        pdf="<figures>/experiments/probe_transfer.pdf",
        png=report("<figures>/experiments/probe_transfer.png", category="Experiments"),
        csv="<figures>/experiments/probe_transfer.csv",
    log:
        "<logs>/probe_transfer.log",
    benchmark:
        "<benchmarks>/probe_transfer.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(CompareTransfers),
    script:
        "../scripts/step.py"


rule trend:
    """The main measures against a number that the study gives each model."""
    input:
        results=of_runs(trend_runs, *MAIN_RESULTS),
    output:
        pdf="<figures>/trends/{figure}.pdf",
        png=report("<figures>/trends/{figure}.png", category="Knockout"),
        csv="<figures>/trends/{figure}.csv",
    log:
        "<logs>/trend/{figure}.log",
    benchmark:
        "<benchmarks>/trend/{figure}.tsv"
    wildcard_constraints:
        figure=one_of(STUDY.trends),
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(DrawTrend),
    script:
        "../scripts/step.py"

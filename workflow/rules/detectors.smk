# Trains, saves and evaluates the detectors.

from anchorprobe.detectors.shared_pass import shared_passes
from anchorprobe.figures.layout import DETECTOR_LAYOUTS
from anchorprobe.steps.detection import CompareDetectors, CompareWithinPathways
from anchorprobe.steps.detectors import (
    RunCrossedPairs,
    RunSharedPass,
    ScoreWithinQuestion,
    TrainDetector,
    TrainPluginMethod,
    TransferDetectors,
)

DETECTOR_FILES = ["detector.json", "detector.safetensors", "card.md"]
TRAINED = [f"{{model}}/{name}" for name in STUDY.training_sets]  # a model's detectors: on each dataset, and each pool
TRANSFERRED = [method.name for method in STUDY.methods_for("", plugins=True) if method.transfers]
SAMPLED_RUNS = RUNS if any(shared.name == "sampled" for shared in STUDY.chosen_passes) else []
COMPARISONS = [name for name in DETECTOR_LAYOUTS if name != "pathways"]


for shared in shared_passes().values():

    rule:
        """One of the passes in src/anchorprobe/detectors/passes, such as p_true."""
        name:
            shared.name
        input:
            samples="<run>/samples.parquet",
            model="<model>/model.json",
            weights=ancient("<model>/weights.json"),
            helpers=helpers("model.json", passes_helpers(shared)),
            helpers_weights=ancient(helpers("weights.json", passes_helpers(shared))),
        output:
            stored=f"<run>/{shared.file}",
        log:
            f"<logs>/{shared.name}/{{model}}/{{dataset}}{{setup}}.log",
        benchmark:
            f"<benchmarks>/{shared.name}/{{model}}/{{dataset}}{{setup}}.tsv"
        priority: largest_first
        group:
            PASSES
        conda:
            "../../envs/model.yaml"
        threads: shared_threads
        resources:
            **with_model(),
        params:
            step=step(RunSharedPass, shared_pass=shared.name),
        script:
            "../scripts/step.py"


rule crossed_pairs:
    """Run training questions with other questions' answers, for the combined detector to learn from."""
    input:
        samples="<run>/samples.parquet",
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        index="<run>/crossed_pairs/index.json",
    log:
        "<logs>/crossed_pairs/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/crossed_pairs/{model}/{dataset}{setup}.tsv"
    priority: largest_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(RunCrossedPairs),
    script:
        "../scripts/step.py"


rule detector:
    """Train every built-in method on a dataset or a pool of them, and save the detector."""
    input:
        samples=of_runs(pooled_runs, "samples.parquet"),
        features=of_runs(pooled_runs, "features/index.json"),
        activations=of_runs(pooled_runs, "activations/index.json"),
        training_knockouts=of_runs(pooled_runs, "training_knockouts/index.json"),
        probes=of_runs(pooled_runs, "{probed}/probes.safetensors"),
        scores=of_runs(pooled_runs, "{probed}/probes.csv"),
        shared=shared_files,
        crossed=of_runs(crossed_runs, "crossed_pairs/index.json"),
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
        reader=helpers("model.json", readers),
        reader_weights=ancient(helpers("weights.json", readers)),
    output:
        description="<detectors>/{model}/{dataset}{setup}/detector.json",
        tensors="<detectors>/{model}/{dataset}{setup}/detector.safetensors",
        card="<detectors>/{model}/{dataset}{setup}/card.md",
        scores="<run>/detection.parquet",
    log:
        "<logs>/detector/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/detector/{model}/{dataset}{setup}.tsv"
    wildcard_constraints:
        dataset=one_of(STUDY.training_sets),
    priority: largest_first
    group:
        AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(TrainDetector),
    script:
        "../scripts/step.py"


rule plugin_method:
    """Train one plugin's method, and save it beside the detector."""
    input:
        samples=of_runs(pooled_runs, "samples.parquet"),
        features=of_runs(pooled_runs, "features/index.json"),
        activations=of_runs(pooled_runs, "activations/index.json"),
        training_knockouts=of_runs(pooled_runs, "training_knockouts/index.json"),
        probes=of_runs(pooled_runs, "{probed}/probes.safetensors"),
        scores=of_runs(pooled_runs, "{probed}/probes.csv"),
        shared=shared_files,
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
        detector=expand("<detectors>/{{model}}/{{dataset}}{{setup}}/{file}", file=DETECTOR_FILES),
        detection="<run>/detection.parquet",
    output:
        scores="<run>/methods/{method}.parquet",
        description="<detectors>/{model}/{dataset}{setup}/plugins/{method}.json",
        tensors="<detectors>/{model}/{dataset}{setup}/plugins/{method}.safetensors",
    log:
        "<logs>/plugin_method/{model}/{dataset}{setup}/{method}.log",
    benchmark:
        "<benchmarks>/plugin_method/{model}/{dataset}{setup}/{method}.tsv"
    wildcard_constraints:
        dataset=one_of(STUDY.training_sets),
        method=one_of(STUDY.registry.methods),
    priority: largest_first
    group:
        method_group
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(model_worker=method_loads, gpu=method_gpus),
    params:
        step=step(TrainPluginMethod),
    script:
        "../scripts/step.py"


rule within_question:
    """Score the sampled answers with the saved detector."""
    input:
        samples="<run>/samples.parquet",
        sampled="<run>/sampled.parquet",
        detector=expand("<detectors>/{{model}}/{{dataset}}{{setup}}/{file}", file=DETECTOR_FILES),
        detection="<run>/detection.parquet",
        model="<model>/model.json",
        weights=ancient("<model>/weights.json"),
    output:
        scores="<run>/within_question.parquet",
    log:
        "<logs>/within_question/{model}/{dataset}{setup}.log",
    benchmark:
        "<benchmarks>/within_question/{model}/{dataset}{setup}.tsv"
    priority: largest_first
    group:
        AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        step=step(ScoreWithinQuestion),
    script:
        "../scripts/step.py"


rule transfer:
    """Try each of a model's detectors on every dataset."""
    input:
        samples=of_runs(model_runs, "samples.parquet"),
        features=of_runs(model_runs, "features/index.json"),
        activations=of_runs(model_runs, "activations/index.json"),
        scores=expand("<runs>/{trained}/detection.parquet", trained=TRAINED),
        detectors=expand("<detectors>/{trained}/{file}", trained=TRAINED, file=DETECTOR_FILES),
        method_scores=expand("<runs>/{trained}/methods/{name}.parquet", trained=TRAINED, name=TRANSFERRED),
        methods=expand(
            "<detectors>/{trained}/plugins/{name}.{kind}",
            trained=TRAINED,
            name=TRANSFERRED,
            kind=["json", "safetensors"],
        ),
    output:
        scores="<runs>/{model}/_transfer.parquet",
    log:
        "<logs>/transfer/{model}.log",
    benchmark:
        "<benchmarks>/transfer/{model}.tsv"
    conda:
        "../../envs/model.yaml"
    resources:
        **without_model(gb=4, minutes=120),
    params:
        step=step(TransferDetectors),
    script:
        "../scripts/step.py"


rule detection:
    """The detectors' tables and figures."""
    input:
        samples=of_runs(RUNS, "samples.parquet"),
        scores=of_runs(RUNS, "{probed}/probes.csv"),
        knockouts=of_runs(RUNS, "{probed}/knockout.parquet"),
        detection=of_runs(RUNS, *scores_of_methods(STUDY)),
        within_question=of_runs(SAMPLED_RUNS, "within_question.parquet"),
        transfer=expand("<runs>/{model}/_transfer.parquet", model=STUDY.models),
        # No table needs these. They are named so that a lost detector is saved again.
        detectors=[f"<detectors>/{model}/{dataset}/{file}" for model, dataset, _ in RUNS for file in DETECTOR_FILES],
        pools=[
            f"<runs>/{model}/{pool}/methods/{method.name}.parquet"
            for model in STUDY.models
            for pool in STUDY.pools
            for method in STUDY.methods_for(pool, plugins=True)
        ],
    output:
        detection=report("<tables>/detection.csv", category="Detectors"),
        latex="<tables>/detection.tex",
        mean="<tables>/detection_mean.csv",
        coverage="<tables>/coverage.csv",
        transfer="<tables>/transfer.csv",
        within_question="<tables>/within_question.csv",
        png=report(expand("<figures>/detectors/{name}.png", name=COMPARISONS), category="Detectors"),
        others=expand("<figures>/detectors/{name}.{kind}", name=COMPARISONS, kind=["pdf", "csv"]),
    log:
        "<logs>/detection.log",
    benchmark:
        "<benchmarks>/detection.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(CompareDetectors),
    script:
        "../scripts/step.py"


rule detection_pathways:
    """Each method's AUROC and gains, also within each pathway. Their claims rest on this."""
    input:
        results=of_runs(own_runs, "samples.parquet", "{probed}/probes.csv", "{probed}/knockout.parquet"),
        detection=lambda wildcards: of_runs(own_runs(wildcards), *scores_of_methods(study(wildcards))),
    output:
        table="<tables>{setup}/detection_pathways.csv",
        pdf="<figures>{setup}/detectors/pathways.pdf",
        png=report("<figures>{setup}/detectors/pathways.png", category="Detectors"),
        csv="<figures>{setup}/detectors/pathways.csv",
    log:
        "<logs>/detection_pathways{setup}.log",
    benchmark:
        "<benchmarks>/detection_pathways{setup}.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        **without_model(gb=3, minutes=30),
    params:
        step=step(CompareWithinPathways),
    script:
        "../scripts/step.py"


DETECTION = only_if(RUNS, *rules.detection.output, *expand(rules.detection_pathways.output, setup=""))

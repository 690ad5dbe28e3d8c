# Trains, saves and evaluates the detectors.

from anchorprobe.detectors.shared_pass import shared_passes
from anchorprobe.figures.layout import DETECTOR_LAYOUTS
from anchorprobe.steps.detection import CompareDetectors
from anchorprobe.steps.detectors import (
    RunCrossedPairs,
    RunSharedPass,
    ScoreWithinQuestion,
    TrainDetector,
    TrainPluginMethod,
    TransferDetectors,
)

DETECTOR_FILES = ["detector.json", "detector.safetensors", "card.md"]
CROSSED = STUDY.detector_options.crossed
TRAINED = [f"{{model}}/{name}" for name in STUDY.training_sets]  # a model's detectors: on each dataset, and each pool
TRANSFERRED = [method.name for method in STUDY.methods_for("", plugins=True) if method.transfers]
SAMPLED_RUNS = RUNS if any(shared.name == "sampled" for shared in STUDY.chosen_passes) else []


for shared in shared_passes().values():

    rule:
        """One of the passes in src/anchorprobe/detectors/passes, such as p_true."""
        name:
            shared.name
        input:
            samples="<run>/samples.parquet",
            model="<models>/{model}/model.json",
            weights=ancient("<models>/{model}/weights.json"),
            helpers=expand("<models>/{name}/model.json", name=list(shared.helpers(STUDY.detector_options))),
            helpers_weights=ancient(
                expand("<models>/{name}/weights.json", name=list(shared.helpers(STUDY.detector_options)))
            ),
        output:
            stored=f"<run>/{shared.file}",
        log:
            f"<logs>/{shared.name}/{{model}}/{{dataset}}.log",
        benchmark:
            f"<benchmarks>/{shared.name}/{{model}}/{{dataset}}.tsv"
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
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        index="<run>/crossed_pairs/index.json",
    log:
        "<logs>/crossed_pairs/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/crossed_pairs/{model}/{dataset}.tsv"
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
        samples=expand("<runs>/{run}/samples.parquet", run=pooled_runs),
        features=expand("<runs>/{run}/features/index.json", run=pooled_runs),
        activations=expand("<runs>/{run}/activations/index.json", run=pooled_runs),
        training_knockouts=expand("<runs>/{run}/training_knockouts/index.json", run=pooled_runs),
        probes=expand("<runs>/{run}/{probed}/probes.safetensors", run=pooled_runs, probed=PROBED),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=pooled_runs, probed=PROBED),
        shared=expand("<runs>/{run}/{file}", run=pooled_runs, file=shared_files),
        crossed=expand("<runs>/{run}/crossed_pairs/index.json", run=pooled_runs if CROSSED else []),
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
        reader=expand("<models>/{name}/model.json", name=READERS),
        reader_weights=ancient(expand("<models>/{name}/weights.json", name=READERS)),
    output:
        description="<detectors>/{model}/{dataset}/detector.json",
        tensors="<detectors>/{model}/{dataset}/detector.safetensors",
        card="<detectors>/{model}/{dataset}/card.md",
        scores="<run>/detection.parquet",
    log:
        "<logs>/detector/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/detector/{model}/{dataset}.tsv"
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
        samples=expand("<runs>/{run}/samples.parquet", run=pooled_runs),
        features=expand("<runs>/{run}/features/index.json", run=pooled_runs),
        activations=expand("<runs>/{run}/activations/index.json", run=pooled_runs),
        training_knockouts=expand("<runs>/{run}/training_knockouts/index.json", run=pooled_runs),
        probes=expand("<runs>/{run}/{probed}/probes.safetensors", run=pooled_runs, probed=PROBED),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=pooled_runs, probed=PROBED),
        shared=expand("<runs>/{run}/{file}", run=pooled_runs, file=shared_files),
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
        detector=expand("<detectors>/{{model}}/{{dataset}}/{file}", file=DETECTOR_FILES),
        detection="<run>/detection.parquet",
    output:
        scores="<run>/methods/{method}.parquet",
        description="<detectors>/{model}/{dataset}/plugins/{method}.json",
        tensors="<detectors>/{model}/{dataset}/plugins/{method}.safetensors",
    log:
        "<logs>/plugin_method/{model}/{dataset}/{method}.log",
    benchmark:
        "<benchmarks>/plugin_method/{model}/{dataset}/{method}.tsv"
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
        detector=expand("<detectors>/{{model}}/{{dataset}}/{file}", file=DETECTOR_FILES),
        detection="<run>/detection.parquet",
        model="<models>/{model}/model.json",
        weights=ancient("<models>/{model}/weights.json"),
    output:
        scores="<run>/within_question.parquet",
    log:
        "<logs>/within_question/{model}/{dataset}.log",
    benchmark:
        "<benchmarks>/within_question/{model}/{dataset}.tsv"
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
        samples=expand("<runs>/{run}/samples.parquet", run=model_runs),
        features=expand("<runs>/{run}/features/index.json", run=model_runs),
        activations=expand("<runs>/{run}/activations/index.json", run=model_runs),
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
        mem_mb=memory(4),
        runtime=minutes(120),
    params:
        step=step(TransferDetectors),
    script:
        "../scripts/step.py"


rule detection:
    """The detectors' tables and figures."""
    input:
        samples=expand("<runs>/{run}/samples.parquet", run=RUNS),
        scores=expand("<runs>/{run}/{probed}/probes.csv", run=RUNS, probed=PROBED),
        knockouts=expand("<runs>/{run}/{probed}/knockout.parquet", run=RUNS, probed=PROBED),
        detection=expand("<runs>/{run}/detection.parquet", run=RUNS),
        methods=plugin_scores(STUDY.models),
        within_question=expand("<runs>/{run}/within_question.parquet", run=SAMPLED_RUNS),
        transfer=expand("<runs>/{model}/_transfer.parquet", model=STUDY.models),
        # No table needs these. They are named so that a lost detector is saved again.
        detectors=expand("<detectors>/{run}/{file}", run=RUNS, file=DETECTOR_FILES),
    output:
        detection=report("<tables>/detection.csv", category="Detectors"),
        latex="<tables>/detection.tex",
        mean="<tables>/detection_mean.csv",
        pathways="<tables>/detection_pathways.csv",
        coverage="<tables>/coverage.csv",
        transfer="<tables>/transfer.csv",
        within_question="<tables>/within_question.csv",
        png=report(expand("<figures>/detectors/{name}.png", name=DETECTOR_LAYOUTS), category="Detectors"),
        others=expand("<figures>/detectors/{name}.{kind}", name=DETECTOR_LAYOUTS, kind=["pdf", "csv"]),
    log:
        "<logs>/detection.log",
    benchmark:
        "<benchmarks>/detection.tsv"
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        step=step(CompareDetectors),
    script:
        "../scripts/step.py"

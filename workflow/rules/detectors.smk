"""Trains, saves and evaluates the detectors. The target `detectors` builds all of it."""


rule features:
    """Read every layer at several tokens, and the model's confidence in its answer."""
    input:
        samples=rules.label.output.samples,
        checkpoint=rules.resolve_model.output.checkpoint,
        weights=ancient(rules.download_weights.output.weights),
    output:
        index=f"{RUN}/features/index.json",
    params:
        settings=settings("features"),
        gpus=gpus_to_lease,
    log:
        log_file("features/{model}/{dataset}"),
    benchmark:
        benchmark_file("features/{model}/{dataset}")
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/features.py"


rule p_true:
    """Ask the model whether its test answers are true."""
    input:
        samples=rules.label.output.samples,
        checkpoint=rules.resolve_model.output.checkpoint,
        weights=ancient(rules.download_weights.output.weights),
    output:
        index=f"{RUN}/p_true/index.json",
    params:
        settings=settings("p_true"),
        gpus=gpus_to_lease,
    log:
        log_file("p_true/{model}/{dataset}"),
    benchmark:
        benchmark_file("p_true/{model}/{dataset}")
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/p_true.py"


rule detector:
    """Train every method on a dataset or a pool of them, and save the detector."""
    input:
        training_inputs,
        unpack(reader_files),
        checkpoint=rules.resolve_model.output.checkpoint,
        weights=ancient(rules.download_weights.output.weights),
    output:
        description=f"{DETECTOR}/detector.json",
        tensors=f"{DETECTOR}/detector.safetensors",
        scores=f"{RUN}/detection.parquet",
    wildcard_constraints:
        dataset=one_of(STUDY.training_sets),
    params:
        settings=settings("detector"),
        gpus=gpus_to_lease,
    log:
        log_file("detector/{model}/{dataset}"),
    benchmark:
        benchmark_file("detector/{model}/{dataset}")
    threads: shared_threads
    resources:
        gpu=model_gpus,
        mem_mb=model_memory,
        runtime=model_minutes,
    priority: largest_first
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/detector.py"


rule transfer:
    """Try each of a model's detectors on every dataset."""
    input:
        detectors=expand(rules.detector.output.description, dataset=STUDY.training_sets, allow_missing=True),
        runs=expand([*rules.features.output, *rules.activations.output], dataset=STUDY.datasets, allow_missing=True),
    output:
        scores=f"{RESULTS}/runs/{{model}}/_transfer.parquet",
    params:
        settings=settings("transfer"),
    log:
        log_file("transfer/{model}"),
    benchmark:
        benchmark_file("transfer/{model}")
    resources:
        mem_mb=memory(4),
        runtime=minutes(120),
    conda:
        "../../envs/model.yaml"
    script:
        "../scripts/transfer.py"


rule detection:
    """The detectors' tables and figures."""
    input:
        expand(rules.detector.output.scores, model=STUDY.models, dataset=STUDY.datasets),
        expand(rules.transfer.output, model=STUDY.models),
        per_run("probes.csv", "knockout.parquet"),
    output:
        detection=report(f"{RESULTS}/tables/detection.csv", category="Detectors"),
        latex=f"{RESULTS}/tables/detection.tex",
        mean=f"{RESULTS}/tables/detection_mean.csv",
        pathways=f"{RESULTS}/tables/detection_pathways.csv",
        coverage=f"{RESULTS}/tables/coverage.csv",
        transfer=f"{RESULTS}/tables/transfer.csv",
        images=report(detector_figures("png"), category="Detectors"),
        others=detector_figures("pdf", "csv"),
    params:
        settings=settings("detection"),
    log:
        log_file("detection"),
    benchmark:
        benchmark_file("detection")
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    conda:
        "../../envs/data.yaml"
    script:
        "../scripts/detection.py"


rule detectors:
    input:
        rules.detection.output,

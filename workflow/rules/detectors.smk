# Trains, saves and evaluates the detectors. The target `detectors` builds all of it.

from anchorprobe.steps.detection import Detection
from anchorprobe.steps.detectors import Detector, PTrue, PluginMethod, Transfer, WithinQuestion
from anchorprobe.steps.knockout import Features
from anchorprobe.steps.rivals import AttentionPass, Sampled


rule features:
    """List the untouched pass for the detectors, and compute it if generation has not."""
    input:
        inputs(Features),
    output:
        **outputs(Features),
    log:
        log_file(Features),
    benchmark:
        benchmark_file(Features)
    priority: figure_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(Features),
    script:
        "../scripts/job.py"


rule p_true:
    """Ask the model whether its test answers are true."""
    input:
        inputs(PTrue),
    output:
        **outputs(PTrue),
    log:
        log_file(PTrue),
    benchmark:
        benchmark_file(PTrue)
    priority: largest_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(PTrue),
    script:
        "../scripts/job.py"


rule attention_pass:
    """Sum up the attention weights, for the rivals that read them."""
    input:
        inputs(AttentionPass),
    output:
        **outputs(AttentionPass),
    log:
        log_file(AttentionPass),
    benchmark:
        benchmark_file(AttentionPass)
    priority: largest_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(AttentionPass),
    script:
        "../scripts/job.py"


rule sampled:
    """Sample further answers to the test questions, and group them by meaning."""
    input:
        inputs(Sampled),
    output:
        **outputs(Sampled),
    log:
        log_file(Sampled),
    benchmark:
        benchmark_file(Sampled)
    priority: largest_first
    group:
        PASSES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(Sampled),
    script:
        "../scripts/job.py"


rule detector:
    """Train every built-in method on a dataset or a pool of them, and save the detector."""
    input:
        inputs(Detector),
    output:
        **outputs(Detector),
    log:
        log_file(Detector),
    benchmark:
        benchmark_file(Detector)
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
        **params(Detector),
    script:
        "../scripts/job.py"


rule plugin_method:
    """Train one plugin's method, and save it beside the detector."""
    input:
        inputs(PluginMethod),
    output:
        **outputs(PluginMethod),
    log:
        log_file(PluginMethod),
    benchmark:
        benchmark_file(PluginMethod)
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
        **params(PluginMethod),
    script:
        "../scripts/job.py"


rule within_question:
    """Score the sampled answers with the saved detector."""
    input:
        inputs(WithinQuestion),
    output:
        **outputs(WithinQuestion),
    log:
        log_file(WithinQuestion),
    benchmark:
        benchmark_file(WithinQuestion)
    priority: largest_first
    group:
        AFTER_PROBES
    conda:
        "../../envs/model.yaml"
    threads: shared_threads
    resources:
        **with_model(),
    params:
        **params(WithinQuestion),
    script:
        "../scripts/job.py"


rule transfer:
    """Try each of a model's detectors on every dataset."""
    input:
        inputs(Transfer),
    output:
        **outputs(Transfer),
    log:
        log_file(Transfer),
    benchmark:
        benchmark_file(Transfer)
    conda:
        "../../envs/model.yaml"
    resources:
        mem_mb=memory(4),
        runtime=minutes(120),
    params:
        **params(Transfer),
    script:
        "../scripts/job.py"


rule detection:
    """The detectors' tables and figures."""
    input:
        inputs(Detection),
    output:
        **outputs(Detection, detection="Detectors", images="Detectors"),
    log:
        log_file(Detection),
    benchmark:
        benchmark_file(Detection)
    conda:
        "../../envs/data.yaml"
    resources:
        mem_mb=memory(3),
        runtime=minutes(30),
    params:
        **params(Detection),
    script:
        "../scripts/job.py"


rule detectors:
    input:
        rules.detection.output,

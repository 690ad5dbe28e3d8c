"""Which files a rule needs or makes, where that depends on the study."""

from anchorprobe.s8_figures.layouts import DETECTOR_LAYOUTS
from anchorprobe.settings import experiment_runs
from anchorprobe.study import FREE_FORM


def per_probe(name):
    """A file of the run for each site and token."""
    return [f"{RUN}/{probed}/{name}" for probed in PROBED]


def per_run(*names):
    """Files of every run, for each site and token."""
    patterns = [path for name in names for path in per_probe(name)]
    return expand(patterns, model=STUDY.models, dataset=STUDY.datasets)


def shown(*names):
    """Files of the runs, site and token that a figure shows."""

    def paths(wildcards):
        figure = STUDY.figure(wildcards.figure)
        patterns = [f"{RUN}/{figure['site']}.{figure['token']}/{name}" for name in names]
        return expand(patterns, model=dict(figure["models"]), dataset=dict(figure["datasets"]))

    return paths


def question_source(wildcards):
    if STUDY.on_hub(wildcards.dataset):
        return {key: path.format(**wildcards) for key, path in rules.download_dataset.output.items()}
    file = STUDY.data_file(wildcards.dataset)
    # A local file's content is in the params, so its date does not matter.
    return {"rows": ancient(str(file))} if file else {}


def questions_of_run(wildcards):
    return rules.questions.output.questions.format(dataset=wildcards.dataset.removesuffix(FREE_FORM))


def knockouts_for_training(wildcards):
    return expand(rules.training_knockouts.output, **wildcards) if wildcards.experiment == "self_awareness" else []


def experiment_inputs(wildcards):
    name = wildcards.experiment
    patterns = [rules.label.output.samples, *per_probe("probes.csv"), *per_probe("knockout.parquet")]
    patterns += [EXPERIMENT_RESULTS] if CATALOGUE[name].measure else []
    return [
        str(pattern).format(model=model, dataset=dataset, experiment=name)
        for model, dataset in experiment_runs(STUDY, name)
        for pattern in patterns
    ]


def training_inputs(wildcards):
    datasets = STUDY.training_sets[wildcards.dataset]
    needed = [rules.label, rules.activations, rules.probes, rules.training_knockouts, rules.features]
    if len(datasets) == 1 and stage_settings(STUDY, "detector", **wildcards)["p_true"]:
        needed.append(rules.p_true)
    return expand([path for rule in needed for path in rule.output], model=wildcards.model, dataset=datasets)


def detector_figures(*kinds):
    return expand(f"{RESULTS}/figures/detectors/{{name}}.{{kind}}", name=DETECTOR_LAYOUTS, kind=kinds)


def reader_files(wildcards):
    if STUDY.spans.answer != "reader":
        return {}
    return {
        "reader": rules.resolve_model.output.checkpoint.format(model=READER),
        "reader_weights": ancient(rules.download_weights.output.weights.format(model=READER)),
    }

# From questions to the report. Each rules file is one stage, in the order that data flows.

from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/inputs.smk"
include: "workflow/rules/resources.smk"
include: "workflow/rules/download.smk"
include: "workflow/rules/questions.smk"
include: "workflow/rules/answers.smk"
include: "workflow/rules/spans.smk"
include: "workflow/rules/activations.smk"
include: "workflow/rules/probes.smk"
include: "workflow/rules/interventions.smk"
include: "workflow/rules/tables.smk"
include: "workflow/rules/figures.smk"
include: "workflow/rules/experiments.smk"
include: "workflow/rules/detectors.smk"
include: "workflow/rules/long_answers.smk"
include: "workflow/rules/claims.smk"
include: "workflow/rules/setups.smk"
include: "workflow/rules/across_models.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/disk.smk"


rule all:
    default_target: True
    input:
        rules.report.input,
        rules.report.output,
        expand("<runs>/{model}/_freed.json", model=[] if STUDY.keep_activations else STUDY.models),


# Each experiment that the study knows is a target.
for experiment in EXPERIMENTS:
    RUNNER.require_free(experiment)

    rule:
        name:
            experiment
        input:
            experiment_files(experiment),


RUNNER.all_read(rules.all.input)


onstart:
    RUNNER.on_start()


onsuccess:
    RUNNER.on_success()


onerror:
    RUNNER.on_error()

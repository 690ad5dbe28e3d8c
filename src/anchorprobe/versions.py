"""Snakemake does not notice edits to the library. Raise a stage's number whenever its results change."""

VERSIONS = {
    "checkpoint": 1,
    "weights": 1,
    "benchmark": 1,
    "questions": 1,
    "prompts": 1,
    "answers": 1,
    "spans": 1,
    "labels": 2,
    "activations": 1,
    "probes": 1,
    "knockout": 1,
    "training_knockouts": 1,
    "experiment": 1,
    "saliency": 1,
    "curves": 1,
    "tables": 1,
    "figures": 1,
    "evidence": 1,
    "claims": 1,
    "report": 1,
}

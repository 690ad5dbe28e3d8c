"""The catalogue of experiments and controls. The Snakefile reads it, so functions are named and not imported."""

from importlib import import_module
from typing import Any, NamedTuple


class Experiment(NamedTuple):
    measure: str | None  # in s6_interventions: from a `Run` to its results. None if the knockout is all it needs
    table: str  # in s7_tables: from those results to estimates
    uses_model: bool = False
    options: tuple[str, ...] = ()  # the keys of `experiments` that the measure reads


CATALOGUE = {
    "knockouts": Experiment("cuts.other_knockouts", "evidence.knockouts", True),
    "saliency": Experiment("saliency.saliency", "evidence.saliency", True),
    "patching": Experiment("rewrites.patching", "evidence.patching", True),
    "answer_only": Experiment("rewrites.answer_only", "evidence.answer_only", True, ("answer_only_keeps_prompt",)),
    "knowledge_boundary": Experiment(
        "refusals.refusals", "evidence.knowledge_boundary", True, ("refusal_instruction", "unanswerable")
    ),
    "self_awareness": Experiment("awareness.self_awareness", "evidence.self_awareness"),
    "verdicts": Experiment(None, "controls.verdicts"),
    "echo": Experiment("cuts.echo_knockout", "controls.echo", True),
    "bimodality": Experiment(None, "controls.bimodality"),
    "stability": Experiment("refits.reseeded", "controls.stability"),
    "shuffled": Experiment("refits.shuffled", "controls.shuffled"),
}


def function(stage: str, name: str | None) -> Any:
    module, attribute = str(name).split(".")
    return getattr(import_module(f"anchorprobe.{stage}.{module}"), attribute)

"""The set-ups under which a study's claims are judged again. Each differs from the study's own in one choice."""

from anchorprobe.config.options import Fitting, MainProbe, RobustnessOptions
from anchorprobe.detectors.method import Method
from anchorprobe.experiments.base import Experiment
from anchorprobe.study.study import Study

OWN = "study"


def setups(study: Study) -> dict[str, MainProbe]:
    """The study's own, the other recipe, its other sites, the other cut, its other tokens, and other labels."""
    own = study.main_probe
    recipe = Fitting(recipe="plain" if own.probe.recipe == "tuned" else "tuned")
    changes: dict[str, dict[str, object]] = {OWN: {}, recipe.recipe: {"probe": recipe}}
    changes |= {site: {"site": site} for site in study.probe.sites[1:]}
    changes["after_softmax" if own.renormalise else "before_softmax"] = {"renormalise": not own.renormalise}
    changes |= {token: {"token": token} for token in study.probe.tokens[1:]}
    labels = study.labels
    matching = "loose" if labels.matching == "strict" and not (labels.judge or labels.entailment) else "strict"
    changes[f"{matching}_labels"] = {"matching": matching}
    return {name: own.model_copy(update=change) for name, change in changes.items()}


def judged_again(study: Study) -> tuple[list[Experiment], list[Method]]:
    """The experiments and detector methods on which the claims rest that `robustness` does not leave out."""
    without = set((study.robustness or RobustnessOptions()).without)
    experiments = [one for one in study.chosen_experiments if {claim.name for claim in one.claims} - without]
    usable = [method for method in study.chosen_methods if study.detectors and not method.shared]
    claimed = [method for method in usable if method.claim and method.name not in without]
    names = {name for method in claimed for name in ("probe", method.name, method.twin)}
    return experiments, [method for method in usable if method.name in names]

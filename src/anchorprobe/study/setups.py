"""Set-ups: the study again, with some of its options changed. A user names some, and others are ready-made."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from anchorprobe.config.options import RobustnessOptions, SetupOptions
from anchorprobe.config.paths import FREE_FORM
from anchorprobe.config.probe import Recipe
from anchorprobe.config.validation import Options, problems, suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.tables.claims import MAIN_CLAIMS

if TYPE_CHECKING:
    from anchorprobe.study.study import Study

OWN = "main"  # the name of the study's own


@dataclass(frozen=True)
class Setup:
    name: str
    changes: SetupOptions
    chosen: bool = True  # whether the whole study has it. Any other runs only for a target
    models: list[str] | None = None  # by default all
    datasets: list[str] | None = None
    without: frozenset[str] = frozenset()  # the claims that are not judged under it
    left_out: str | None = None  # a sentence on those that the study has, and that cannot be judged under it

    @property
    def suffix(self) -> str:
        return suffix_of(self.name)


def suffix_of(name: str) -> str:
    """What follows the names of a set-up's folders. It is the value of the rules' wildcard `setup`."""
    return {OWN: "", "free_form": FREE_FORM}.get(name, f"+{name}")


def all_setups(study: "Study") -> list[Setup]:
    """The study's own comes first. Where two have a job in common, the earlier one has its files."""
    named = [_named(study, name, changes) for name, changes in study.setups.items()]
    ready = [one for one in robustness_setups(study) if one.name not in study.setups]
    return [Setup(OWN, SetupOptions()), *([*named, *_free_form(study), *ready] if study.runs else [])]


def _named(study: "Study", name: str, changes: SetupOptions) -> Setup:
    if not (reason := study.registry.without_detectors(changes.probe.get("recipe", study.probe.recipe))):
        return Setup(name, changes)
    judged = [one.name for one in study.chosen_methods if study.detectors and one.claim and not one.shared]
    said = f"The claims of the detectors ({', '.join(judged)}) are not judged: {reason}." if judged else None
    return Setup(name, changes, without=frozenset(judged), left_out=said)


def robustness_setups(study: "Study") -> list[Setup]:
    """The other recipe, the study's other sites, the other cut, its other tokens, and other labels."""
    probe, labels, options = study.probe, study.labels, study.robustness or RobustnessOptions()
    recipe = "plain" if probe.recipe == "tuned" else "tuned"
    softmax = "after" if study.knockout.softmax == "before" else "before"
    matching = "loose" if labels.matching == "strict" and not (labels.judge or labels.entailment) else "strict"
    # With all sites and tokens kept, and only their order changed, the study's own probes and knockouts serve.
    changes: dict[str, dict[str, Any]] = {
        recipe: {"probe": {"recipe": recipe}},
        **{site: {"probe": {"sites": [site, *probe.sites]}} for site in probe.sites[1:]},
        f"{softmax}_softmax": {"knockout": {"softmax": softmax}},
        **{token: {"probe": {"tokens": [token, *probe.tokens]}} for token in probe.tokens[1:]},
        f"{matching}_labels": {"labels": {"matching": matching, "judge": None, "entailment": None}},
    }
    return [
        Setup(name, SetupOptions(**one), bool(study.robustness), options.models, without=frozenset(options.without))
        for name, one in changes.items()
    ]


def _free_form(study: "Study") -> list[Setup]:
    if not (free := study.experiments.free_form):
        return []
    prompt: dict[str, Any] = {"template": None, "examples": [], "instruction": "", "thinking": False}
    changes = SetupOptions(prompt=prompt | {"max_new_tokens": free.max_new_tokens})
    others = frozenset(claim.name for _, claim in study.registry.claims() if claim not in MAIN_CLAIMS)
    return [Setup("free_form", changes, True, free.models, free.datasets, others)]


def varied_sections(study: "Study", setup: Setup) -> dict[str, Any]:
    """The contents of the study file that has this set-up as its own, and nothing that only the study's own needs."""
    sections = _stated(study)
    sections.update(figures={}, setups={}, robustness=None, by=None, probe_transfer=False, trends={})
    for name, changes in setup.changes:
        stated = _stated(getattr(study, name))
        if changes.get("recipe", study.probe.recipe) != study.probe.recipe:  # the others belong to that recipe
            stated = {key: value for key, value in stated.items() if key not in Recipe.model_fields}
        sections[name] = stated | changes
    models = {name: study.models[name] for name in setup.models or study.models}
    for name, model in models.items():  # a change to the prompt also holds for a model that has its own
        own = {key: value for key, value in _stated(model.prompt).items() if key not in setup.changes.prompt}
        models[name] = model.model_copy(update={"prompt": type(model.prompt)(**own)})
    return sections | {
        "models": models,
        "datasets": {name: study.datasets[name] for name in setup.datasets or study.short_datasets},
        "experiments": study.experiments.model_copy(update={"free_form": None}),
        "detectors": study.detectors and study.detectors.model_copy(update={"pooled": {}, "crossed": False}),
    }


def _stated(options: Options) -> dict[str, Any]:
    return {key: getattr(options, key) for key in options.model_fields_set}


def require_valid_setups(study: "Study") -> None:
    """Raise unless each set-up, the study's own too, makes a valid study, and each figure has what its panels show."""

    def refuse(*said: str) -> AnchorprobeError:
        return AnchorprobeError("The study file needs a change.\n  " + "\n  ".join(said))

    if study.runs and study.detectors and (reason := study.registry.without_detectors(study.probe.recipe)):
        raise refuse(f"probe.recipe: {reason}. Add `detectors: false`, or move the recipe to a set-up.")
    if study.setups and not study.runs:
        raise refuse("setups: these vary the study of short answers, and every dataset has spans. Remove them.")
    taken = [OWN, "study", "free", "free_form", *(one.name for one in robustness_setups(study) if one.chosen)]
    for name in study.setups:
        if name.lower() in taken:
            raise refuse(f"setups.{name}: the study's own set-up or a ready-made one has this name. Rename it.")
    setups = {one.name: one for one in all_setups(study)}
    for name, setup in setups.items():
        try:
            study.under(setup.suffix)
        except ValidationError as error:
            raise refuse(*(f"setups.{name}: {problem}" for problem in problems(error))) from None
    for figure, options in study.figures.items():
        for name in options.setups or ():
            if name not in setups:
                raise refuse(f"figures.{figure}.setups: {name!r} is not a set-up. {suggest(name, setups)}")
            probe = study.under(setups[name].suffix).probe
            for asked in {options.site, options.token} - {None, *probe.sites, *probe.tokens}:
                raise refuse(f"figures.{figure}: the set-up {name} does not probe {asked}. Add it to its `probe`.")

"""Turns a study file's contents into a `Study`, or says in plain words what is wrong with them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, ValidationError, create_model

from anchorprobe.config.paths import StudyPaths
from anchorprobe.config.probe import Recipe
from anchorprobe.config.validation import Options, problems, section_or_switch
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import stored_parts
from anchorprobe.models.local import local_folder
from anchorprobe.study.registry import load_registry
from anchorprobe.study.setups import require_valid_setups
from anchorprobe.study.study import Plugins, Study


class _PluginsAlone(Options):
    plugins: Plugins = ()


class LeftOut(NamedTuple):
    plugins: Sequence[str] = ()
    keys: Sequence[str] = ()  # which only those plugins can know, as in experiments.NAME


def without_plugins(config: Mapping[str, object]) -> tuple[dict[str, object], LeftOut]:
    """The part of a study file's contents that can be checked without running any plugin, and what that leaves out."""
    if not (plugins := _plugins(config)):
        return dict(config), LeftOut()
    registry, rest, keys = load_registry(), {**config, "plugins": []}, []
    for name, options in [("experiments", registry.experiment_options()), ("detectors", registry.detector_options())]:
        if isinstance(section := rest.get(name), dict):
            keys += [f"{name}.{key}" for key in section if key not in options.model_fields]
            rest[name] = {key: value for key, value in section.items() if key in options.model_fields}
    if isinstance(section := rest.get("robustness"), dict) and "without" in section:  # it may name their claims
        keys.append("robustness.without")
        rest["robustness"] = section | {"without": []}

    def built_in(holder: Any, where: str, inherited: bool = False) -> Any:
        """The study or a set-up, without a recipe that only a plugin can define, and without that one's options."""
        if not (isinstance(holder, dict) and isinstance(probe := holder.get("probe"), dict)):
            return holder
        if str(probe["recipe"]) in registry.families if "recipe" in probe else not inherited:
            return holder
        keys.extend(f"{where}probe.{key}" for key in probe if key in Recipe.model_fields)
        return holder | {"probe": {key: value for key, value in probe.items() if key not in Recipe.model_fields}}

    rest = built_in(rest, "")
    if isinstance(setups := rest.get("setups"), dict):
        rest["setups"] = {
            name: built_in(one, f"setups.{name}.", "probe.recipe" in keys) for name, one in setups.items()
        }
    return rest, LeftOut(plugins, keys)


def parse_study(config: Mapping[str, object]) -> Study:
    """Check a study file's contents and that the files which it names are there. Nothing is run."""
    study = study_of(config)
    _require_files(study)
    return study


def study_of(config: Mapping[str, object]) -> Study:
    """Check a study file's contents alone. Its plugins are imported, since they add keys."""
    with _in_plain_words():
        registry = load_registry(_plugins(config))
        experiments, detectors = registry.experiment_options(), registry.detector_options()
        probe = registry.probe_options()
        sections: dict[str, Any] = {
            "probe": (probe, probe()),
            "experiments": (experiments, experiments()),
            "detectors": (Annotated[detectors | None, BeforeValidator(section_or_switch)], detectors()),
        }
        kind = create_model("Study", __base__=Study, **sections)
        kind.registry = registry
        study = kind.model_validate(dict(config))
        for experiment in registry.experiments.values():
            study.options_of(experiment)  # runs the validators of the experiment's own class
    require_valid_setups(study)
    return study


def _plugins(config: Mapping[str, object]) -> Sequence[str]:
    with _in_plain_words():
        return _PluginsAlone.model_validate({"plugins": config.get("plugins", ())}).plugins


@contextmanager
def _in_plain_words() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise AnchorprobeError("The study file needs a change.\n  " + "\n  ".join(problems(error))) from None


def _require_files(study: Study) -> None:
    for name, dataset in study.datasets.items():
        if (file := study.data_file(name)) and not file.is_file():
            raise AnchorprobeError(
                f"The dataset {name} has no file at {file.absolute()}. Correct "
                f"{f'datasets.{name}.path' if dataset.path else 'data_dir'}; a relative path starts at the "
                "folder where you run the command."
            )
    for model in (model for varied in study.variants.values() for model in varied.checkpoints.values()):
        for model_id in filter(None, (model.id, model.adapter)):
            # A model that has been run may be gone, since its figures can be redrawn without it.
            if Path(model_id).expanduser().exists() or model_id not in _were_run(study.paths):
                local_folder(model_id)


def _were_run(paths: StudyPaths) -> Iterator[str]:
    for pattern in (paths.checkpoint("*"), paths.outdated(paths.checkpoint("*"))):
        for file in paths.root.glob(str(pattern.relative_to(paths.root))):
            yield from stored_parts(file)

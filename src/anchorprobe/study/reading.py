"""Turns a study file's contents into a `Study`, or says in plain words what is wrong with them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, create_model

from anchorprobe.config.validation import Options, section_or_switch
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import stored_parts
from anchorprobe.models.local import local_folder
from anchorprobe.study.registry import load_registry
from anchorprobe.study.study import Plugins, Study


class _PluginsAlone(Options):
    plugins: Plugins = ()


def parse_study(config: Mapping[str, object]) -> Study:
    """Check a study file's contents and that the files which it names are there. Nothing is run."""
    study = study_of(config)
    _require_files(study)
    return study


def study_of(config: Mapping[str, object]) -> Study:
    """Check a study file's contents alone. Its plugins are imported, since they add keys."""
    try:
        registry = load_registry(_PluginsAlone.model_validate({"plugins": config.get("plugins", ())}).plugins)
        experiments, detectors = registry.experiment_options(), registry.detector_options()
        sections: dict[str, Any] = {
            "experiments": (experiments, experiments()),
            "detectors": (Annotated[detectors | None, BeforeValidator(section_or_switch)], detectors()),
        }
        kind = create_model("Study", __base__=Study, **sections)
        kind.registry = registry
        study = kind.model_validate(dict(config))
        for experiment in registry.experiments.values():
            study.options_of(experiment)  # runs the validators of the experiment's own class
    except ValidationError as error:
        raise AnchorprobeError("The study file needs a change.\n  " + "\n  ".join(_problems(error))) from None
    return study


def _problems(error: ValidationError) -> list[str]:
    problems = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] in ("model_type", "dict_type"):
            message = "give keys and values here, as in {key: value}"
        if problem["type"] not in ("value_error", "missing"):
            message += f" (got {problem['input']!r})"
        problems.append(f"{where}: {message}." if where else f"{message}.")
    return problems


def _require_files(study: Study) -> None:
    for name, dataset in study.datasets.items():
        if (file := study.data_file(name)) and not file.is_file():
            raise AnchorprobeError(
                f"The dataset {name} has no file at {file.absolute()}. Correct "
                f"{f'datasets.{name}.path' if dataset.path else 'data_dir'}; a relative path starts at the "
                "folder where you run the command."
            )
    for name, model in study.checkpoints.items():
        for model_id in filter(None, (model.id, model.adapter)):
            # A model that has been run may be gone, since its figures can be redrawn without it.
            if Path(model_id).expanduser().exists() or model_id not in stored_parts(study.paths.checkpoint(name)):
                local_folder(model_id)

"""What each stage's result depends on, besides its input files.

These are the rules' params, and all that a job is told of the study. So a changed option reruns exactly the
stages that it can affect.
"""

from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from anchorprobe.checkpoints import fingerprint
from anchorprobe.experiments import CATALOGUE
from anchorprobe.options import DetectorOptions
from anchorprobe.s1_questions.catalog import FACT_PACKAGES
from anchorprobe.storage import file_digest
from anchorprobe.study import Study
from anchorprobe.versions import VERSIONS

READER = "_reader"  # its folder under models/; no name in a study starts with an underscore
# These change no result, and must cause no rerun.
_NOT_IN_REPORT: Any = {"compute": True, "models": {"__all__": {"gpus", "size"}}}


def stage_settings(
    study: Study,
    stage: str,
    model: str = "",
    dataset: str = "",
    figure: str = "",
    anchor: str = "",
    experiment: str = "",
) -> dict[str, Any]:
    """The arguments after `stage` are the job's wildcards."""
    probed = {"sites": sorted(study.probe.sites), "tokens": sorted(study.probe.tokens)}
    settings: dict[str, Any] = {}
    match stage:
        case "checkpoint":
            settings = _checkpoint(study, model)
        case "benchmark":
            hub = {"hub", "columns"} if study.datasets[dataset].hub else set()
            settings = study.datasets[dataset].model_dump(include={"revision", *hub})
        case "questions":
            settings = study.datasets[dataset].model_dump(include={"columns", "separator"}) | {
                "source": _source(study, dataset),
                "samples": study.samples_for(dataset),
                "splits": study.splits.model_dump(),
                "seed": study.seed,
            }
        case "prompts":
            settings = {"prompt": study.prompt_for(model, dataset).model_dump(mode="json")}
        case "answers":
            budget = study.prompt_for(model, dataset).answer_budget
            settings = {"dtype": study.models[model].dtype, "max_new_tokens": budget}
        case "spans":
            spans = study.spans.model_dump(exclude={"reader", "reader_revision"}, exclude_none=True)
            settings = {"spans": spans, "seed": study.seed}
        case "labels":
            settings = {"labels": study.labels.model_dump()}
        case "activations":
            settings = probed | {"dtype": study.models[model].dtype}
            settings |= {} if study.knockout.softmax == "before" else {"renormalise": False}
        case "training_knockouts":
            settings = _main_probe(study, model)
        case "experiment":
            settings = _experiment(study, model, experiment)
        case "features":
            settings = {"sites": probed["sites"], "dtype": study.models[model].dtype}
        case "p_true":
            settings = {"prompt": study.prompt_for(model).model_dump(mode="json"), "dtype": study.models[model].dtype}
        case "detector":
            settings = _detector(study, model) | {"datasets": study.training_sets[dataset]}
        case "transfer":
            settings = _main_probe(study, model) | {"detectors": list(study.training_sets)}
            settings["datasets"] = list(study.datasets)
        case "detection":
            settings = _gathering(study) | {"runs": [list(run) for run in study.runs], "pools": list(study.pools)}
        case "evidence":
            settings = _gathering(study)
            settings["runs"] = [list(run) for run in experiment_runs(study, experiment)]
            if experiment == "stability":
                settings |= probed
        case "claims":
            settings = _gathering(study)
            settings |= {"runs": [list(run) for run in study.runs], "experiments": study.experiments.chosen}
            settings["detectors"] = bool(study.detectors)
        case "report":
            settings = {"study": study.model_dump(mode="json", exclude=_NOT_IN_REPORT), "figure": study.figure()}
            settings["figures"] = {name: study.figure(name) for name in study.figures}
        case "probes":
            settings = study.probe.model_dump() | probed | {"c": sorted(study.probe.c)}
        case "knockout" | "curves":
            settings = probed
        case "tables":
            settings = study.probe.model_dump(include={"sites", "tokens"})
            settings |= {"models": list(study.models), "datasets": list(study.datasets)}
        case "figures":
            settings = {"figure": study.figure(figure)}
    return {"stage": stage, "version": VERSIONS[stage], **settings}


def sites_and_tokens(settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Each probed (site, token), in the one order in which rules list their files and scripts fill them."""
    return list(product(settings["sites"], settings["tokens"]))


def experiment_runs(study: Study, experiment: str) -> list[tuple[str, str]]:
    return study.runs + (study.free_form_runs if experiment == "echo" else [])


def _main_probe(study: Study, model: str) -> dict[str, Any]:
    """Experiments and detectors use the first site and token."""
    return {
        "site": study.probe.sites[0],
        "token": study.probe.tokens[0],
        "dtype": study.models[model].dtype,
        "renormalise": study.knockout.softmax == "before",
    }


def _refitting(study: Study, model: str) -> dict[str, Any]:
    probe = study.probe.model_dump(exclude={"sites", "tokens"}) | {"c": sorted(study.probe.c)}
    return _main_probe(study, model) | {"probe": probe, "seed": study.seed}


def _experiment(study: Study, model: str, name: str) -> dict[str, Any]:
    settings = _refitting(study, model) | study.experiments.model_dump(include=set(CATALOGUE[name].options))
    if name == "knowledge_boundary":
        settings["prompt"] = study.prompt_for(model).model_dump(mode="json")
    return settings


def _detector(study: Study, model: str) -> dict[str, Any]:
    return {
        **_refitting(study, model),
        **(study.detectors or DetectorOptions()).model_dump(exclude={"pooled"}),
        "sites": sorted(study.probe.sites),
        "prompt": study.prompt_for(model).model_dump(mode="json"),
        "spans": study.spans.model_dump(),
    }


def _gathering(study: Study) -> dict[str, Any]:
    return {"figure": study.figure(), "fewest": study.experiments.fewest}


def _checkpoint(study: Study, model: str) -> dict[str, Any]:
    if model == READER:
        return {"id": study.spans.reader, "revision": fingerprint(study.spans.reader) or study.spans.reader_revision}
    options = study.models[model]
    settings = {"id": options.id, "revision": fingerprint(options.id) or options.revision}
    if options.adapter:
        settings |= {
            "adapter": options.adapter,
            "adapter_revision": fingerprint(options.adapter) or options.adapter_revision,
        }
    return settings


def _source(study: Study, dataset: str) -> str | None:
    """Identifies local questions by their content, which a file's date does not. None for the hub."""
    if file := study.data_file(dataset):
        status = file.stat()
        return f"{file.name} sha256:{_content(file, status.st_size, status.st_ctime_ns)[:16]}"
    return None if study.on_hub(dataset) else ", ".join(f"{name} {version(name)}" for name in FACT_PACKAGES)


@cache
def _content(file: Path, *state: int) -> str:
    return file_digest(file)

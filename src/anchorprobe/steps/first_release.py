"""Accepts the stamps of the first release, so that its runs stay current and need no model again.

Such a stamp lies in the hidden folder .stamps, and holds only a hash of the job's settings in the form that they had
then. This module puts today's settings into that form. The steps that gather runs are not here: they simply run again.
"""

from typing import Any

from anchorprobe.config.paths import Shelf
from anchorprobe.models.checkpoints import stored_parts
from anchorprobe.runtime.storage import digest, read_json, read_notes
from anchorprobe.steps.stamps import hidden_stamp, read_stamp
from anchorprobe.steps.step import Step, Task
from anchorprobe.study.study import Study

_VERSIONS = {"questions": 2, "label": 2}  # all others were 1
_METHODS, _SWITCHED = 14, {"pr", "pr_blind", "p_true"}  # how many it always trained, and the others


def hidden_stamp_holds(study: Study, task: Task, step: Step) -> bool:
    stamp = read_stamp(hidden_stamp(task))
    if not stamp or any(number != _VERSIONS.get(name, 1) for name, number in step.versions().items()):
        return False
    now = step.model_dump(mode="json")
    fitting = now.get("fitting") or now.get("main", {}).get("probe", {})
    if fitting.pop("recipe", "tuned") != "tuned":
        return False
    if now.pop("whole", None) or now.pop("before_knockouts", False):
        return False
    settings = _as_released(study, task, now)
    known = {"stage": stamp["stage"], "version": step.version}
    return settings is not None and digest(known | settings) == stamp["settings"] and not _mixes_precisions(task, step)


def _as_released(study: Study, task: Task, now: dict[str, Any]) -> dict[str, Any] | None:
    at = task.at
    dtype = {"dtype": study.models[at.model].dtype} if at.model in study.models else {}
    match task.step.name:
        case "resolve_model":  # a local folder's revision was a setting
            local = {name: part for name, part in stored_parts(at.paths.checkpoint(at.model)).items() if part.local}
            for key, revision in [("id", "revision"), ("adapter", "adapter_revision")]:
                now[revision] = local[now[key]].revision if now[key] in local else now[revision]
            return now if now["adapter"] else {key: now[key] for key in ("id", "revision")}
        case "download_dataset":
            return now if now["hub"] else {"revision": now["revision"]}
        case "generate" if any(part.adapts_vocabulary for part in stored_parts(at.paths.checkpoint(at.model)).values()):
            return None  # that release merged such an adapter into both of two tied matrices
        case "download_weights" | "questions" | "prompts" | "generate" | "label" | "knockout" | "curves":
            return now
        case "exact_tokens":
            left_out = ("reader", "reader_revision")
            return now | {"spans": {k: v for k, v in now["spans"].items() if v is not None and k not in left_out}}
        case "activations":
            return {key: value for key, value in now.items() if (key, value) != ("renormalise", True)} | dtype
        case "training_knockouts" | "features" | "p_true":
            return now | dtype
        case "probes":
            return now.pop("fitting") | now
        case "intervene" | "refit":
            prompt = {"prompt": now["prompt"]} if at.experiment == "knowledge_boundary" else {}
            return now["main"] | dtype | now["experiment"]["options"] | prompt
        case "detector" if len(set(now["methods"]) - _SWITCHED) == _METHODS:
            switches = {name: getattr(study.detectors, name, True) for name in ("pr", "p_true")}
            return (
                now["main"]
                | switches
                | {key: now[key] for key in ("datasets", "sites", "prompt", "seeds", "dtype", "spans")}
            )
        case "transfer" if not now["added"]:
            probe = {key: now["main"][key] for key in ("site", "token", "renormalise")}
            return probe | dtype | {key: now[key] for key in ("datasets", "detectors")}
    return None


def _mixes_precisions(task: Task, step: Step) -> bool:
    """That release let each job of a run choose the precision that suited its own device."""
    index, answers = Shelf(step.shard_folder(task.at)).index, task.at.run.answers
    return index.exists() and answers.exists() and read_json(index)["dtype"] != read_notes(answers)["dtype"]

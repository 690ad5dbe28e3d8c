"""The step that deletes a model's activations once the study has read them."""

import shutil
from contextlib import suppress
from typing import Self

from anchorprobe.runtime.storage import write_json
from anchorprobe.steps.detectors import Detector, PluginMethod, Transfer
from anchorprobe.steps.experiments import Intervene, Refit
from anchorprobe.steps.knockout import Knockout
from anchorprobe.steps.report import Report
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.steps.variants import Variants
from anchorprobe.study.study import Study

# Every step that reads activations is one of these, or comes before one.
_READERS = {step.name: step for step in (Knockout, Refit, Intervene, Detector, PluginMethod, Transfer, Variants)}


class FreeDisk(Step):
    name, wildcards = "free_disk", ("model",)

    readers: list[tuple[str, dict[str, str]]]  # each job's step and wildcards

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        gathering = [task for task in Report.of(study, at).needs(at) if not task.at.model]
        needed = {need: None for task in gathering for need in task.step.of(study, task.at).needs(task.at)}
        own = [task for task in needed if task.at.model == at.model and task.step.name in _READERS]
        return cls(readers=[(task.step.name, task.wildcards) for task in sorted(own, key=lambda task: task.name)])

    def needs(self, at: Place) -> list[Task]:
        return [_READERS[name].task(at, **wildcards) for name, wildcards in self.readers]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"freed": at.paths.freed(at.model)}

    def run(self, job: Job) -> None:
        runs = {task.at.dataset: task.at.run for task in self.needs(job.at) if task.step is Knockout}
        for folder in (folder for run in runs.values() for folder in run.passes):
            (folder / "index.json").unlink(missing_ok=True)  # first, so that no index outlasts its shards
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        write_json(job.at.paths.freed(job.at.model), {"datasets": list(runs)})

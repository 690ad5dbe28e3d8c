"""A study's jobs as a graph: each one's settings, and whether its results are current. The rules ask this."""

from functools import cached_property
from typing import TypedDict

from pydantic import JsonValue

from anchorprobe.steps.first_release import hidden_stamp_holds
from anchorprobe.steps.report import Report
from anchorprobe.steps.stamps import stamp_holds
from anchorprobe.steps.step import Place, Step, Task
from anchorprobe.study.study import Study


class Orders(TypedDict):
    """What a rule tells its job, in plain values."""

    step: str  # the class, as MODULE:NAME
    settings: dict[str, JsonValue]


class Graph:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.root = Place(study.paths, tuple(sorted(study.probed)))
        self._steps: dict[Task, Step] = {}
        self._current: dict[Task, bool] = {}

    def step(self, task: Task) -> Step:
        """The job's settings."""
        if task not in self._steps:
            self._steps[task] = task.step.of(self.study, task.at)
        return self._steps[task]

    def orders(self, task: Task) -> Orders:
        return {
            "step": f"{task.step.__module__}:{task.step.__name__}",
            "settings": self.step(task).model_dump(mode="json"),
        }

    def is_current(self, task: Task) -> bool:
        """Whether the job's own stamp held when this was first asked. A job before it may still have to run."""
        if task not in self._current:
            step = self.step(task)
            stamped = task.at.paths.stamp(task.name).exists()
            holds = stamp_holds(task, step) if stamped else hidden_stamp_holds(self.study, task, step)
            self._current[task] = holds and not step.changed_outside(task.at)
        return self._current[task]

    @cached_property
    def behind_report(self) -> set[Task]:
        """The report's job, and all that it rests on."""
        found, waiting = set(), [Report.task(self.root)]
        while waiting:
            if (task := waiting.pop()) not in found:
                found.add(task)
                waiting += self.step(task).needs(task.at)
        return found

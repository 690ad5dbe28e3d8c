"""The step that makes the report, and what it tells the page of the study."""

from typing import Self

from anchorprobe.config.paths import READER
from anchorprobe.report.contents import Contents, Stated
from anchorprobe.steps.breakdown import Breakdown, BreakdownFigure
from anchorprobe.steps.detection import Detection
from anchorprobe.steps.experiments import Evidence
from anchorprobe.steps.figures import Companion, Figure
from anchorprobe.steps.knockout import finished_runs
from anchorprobe.steps.samples import Generate
from anchorprobe.steps.sources import ResolveModel
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.steps.summaries import Claims, Robustness, Tables
from anchorprobe.study.registry import DETECTION
from anchorprobe.study.study import Study
from anchorprobe.tables.claims import Claim


class Report(Step):
    name, version, wildcards = "report", 3, ()

    contents: Contents

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        layouts = {experiment.name: experiment.figure for experiment in study.chosen_experiments}
        methods = study.chosen_methods if study.detectors else []
        contents = Contents(
            shown=study.figure(),
            figures={name: study.figure(name) for name in study.figures},
            experiments={name: (layout.heading, layout.caption) for name, layout in layouts.items()},
            methods={method.name: (method.title, method.description) for method in methods},
            claims=[_stated(study, table, claim) for table, claim in study.registry.claims()],
            fewest=study.experiments.fewest,
            robustness=bool(study.robustness),
            by=study.by,
            reader=study.spans.answer == "reader",
            # What changes no result must cause no rerun.
            study=study.model_dump(mode="json", exclude={"compute": True, "models": {"__all__": {"gpus", "size"}}}),
        )
        return cls(contents=contents)

    def needs(self, at: Place) -> list[Task]:
        contents = self.contents
        return [
            Tables.task(at),
            Claims.task(at),
            *([Detection.task(at)] if contents.methods else []),
            *([Robustness.task(at)] if contents.robustness else []),
            *([ResolveModel.task(at, model=READER)] if contents.reader else []),
            *(step.task(at, figure=name) for step in (Figure, Companion) for name in contents.figures),
            *([Breakdown.task(at)] if contents.by else []),
            *(BreakdownFigure.task(at, figure=name) for name in contents.figures if contents.by),
            *(Evidence.task(at, experiment=name) for name in contents.experiments),
            *Generate.tasks(at, contents.shown.runs),
            *finished_runs(at, contents.shown.runs),
        ]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"page": at.paths.report}

    def run(self, job: Job) -> None:
        from anchorprobe.report.page import write_report

        write_report(job.at.paths, self.contents)


def _stated(study: Study, table: str, claim: Claim) -> Stated:
    if table != DETECTION:
        return Stated(claim=claim, table=table, switch=f"experiments: {{{table}: true}}")
    key = study.registry.methods[claim.name].switch
    return Stated(claim=claim, table=table, switch=f"detectors: {{{key}: true}}" if key else "detectors: true")

"""The steps that gather a study's runs into its main tables. Neither imports torch."""

from typing import Self

import pandas as pd

from anchorprobe.config.options import Site, Token
from anchorprobe.config.paths import FREE_FORM, RunPaths, Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import write_csv
from anchorprobe.steps.detection import compared_methods
from anchorprobe.steps.gaps import gaps_among, without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.study import Study
from anchorprobe.tables import detection
from anchorprobe.tables.aggregate import study_tables
from anchorprobe.tables.breakdown import breakdown_tables


class GatherTables(Step):
    name, version = "tables", 3

    runs: list[tuple[str, str]]
    free_form_runs: list[tuple[str, str]]  # those that an experiment uses; they are only checked for gaps
    probed: list[tuple[Site, Token]]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        free_form_runs = study.runs_for(study.chosen_experiments)[len(study.runs) :]
        return cls(runs=study.runs, free_form_runs=free_form_runs, probed=study.probed)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        without_gaps(inputs.samples)
        tables = study_tables([RunPaths(path.parent) for path in inputs.samples], self.probed)
        gaps = [
            (
                run.model,
                run.dataset.removesuffix(FREE_FORM),
                "free_form" if FREE_FORM in run.dataset else "study",
                cause,
            )
            for run, cause in gaps_among(inputs.samples + inputs.free_form).items()
        ]
        tables["gaps"] = pd.DataFrame(gaps, columns=["model", "dataset", "answers", "cause"])
        for path in outputs.paths():
            write_csv(path, tables[path.stem])


class BreakDown(Step):
    """The main tables for each value of the column that `by` names."""

    name = "breakdown"

    by: str
    runs: list[tuple[str, str]]
    probed: list[tuple[Site, Token]]
    fewest: int
    methods: list[detection.ComparedMethod]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        if not study.by:
            raise AnchorprobeError("The study names no column to break its results down by. Add `by: COLUMN`.")
        methods = compared_methods(study) if study.detectors else []
        return cls(by=study.by, runs=study.runs, probed=study.probed, fewest=study.experiments.fewest, methods=methods)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        runs = [detection.Scores(run, *self.probed[0], methods=self.methods) for run in without_gaps(inputs.samples)]
        tables = breakdown_tables(runs, self.by, self.probed, self.fewest)
        for path in outputs.paths():
            write_csv(path, tables[path.stem])

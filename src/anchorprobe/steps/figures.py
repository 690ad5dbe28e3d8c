"""The steps that draw the main figure and its companion."""

from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.options import Shown
from anchorprobe.config.paths import RunPaths
from anchorprobe.runtime.storage import read_csv
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.knockout import curve_tasks, finished_runs
from anchorprobe.steps.samples import Label
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.study import Study
from anchorprobe.tables.curves import CURVE_COLUMNS
from anchorprobe.tables.results import Results

_KEYS = ["model", "dataset", "site", "token"]


class Figure(Step):
    name, wildcards = "figure", ("figure",)

    shown: Shown
    whole_study: bool  # a figure may be all gaps, unless the study is

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        shown = study.figure(at.figure)
        return cls(shown=shown, whole_study=len(shown.runs) == len(study.runs))

    def needs(self, at: Place) -> list[Task]:
        return [*Label.tasks(at, self.shown.runs), *curve_tasks(at, self.shown.runs)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return at.paths.figure(at.figure)._asdict() | {"svg": at.paths.svg(at.figure)}

    def run(self, job: Job) -> None:
        from anchorprobe.figures.delta_p import write_delta_p

        at, shown = job.at, self.shown
        runs = self.drawn(at)
        curves = [run.curve(shown.site, shown.token, anchor) for anchor in "QA" for run in runs]
        write_delta_p(
            _read(curves, [*_KEYS, *CURVE_COLUMNS]), shown, at.paths.figure(at.figure), at.paths.svg(at.figure)
        )

    def drawn(self, at: Place) -> list[RunPaths]:
        return [at.paths.run(*run) for run in without_gaps(at, self.shown.runs, required=self.whole_study)]


class Companion(Figure):
    name, version = "companion", 2

    def needs(self, at: Place) -> list[Task]:
        return [*super().needs(at), *finished_runs(at, self.shown.runs)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return at.paths.figure(f"{at.figure}.companion")._asdict()

    def run(self, job: Job) -> None:
        from anchorprobe.figures.companion import write_companion

        at, shown = job.at, self.shown
        runs = self.drawn(at)
        files = [run.curve(shown.site, shown.token, anchor) for anchor in "QA" for run in runs]
        curves = _read(files, [*_KEYS, *CURVE_COLUMNS])
        scores = _read(
            [run.probed(shown.site, shown.token, "probes.csv") for run in runs], [*_KEYS, "layer", "test_auroc"]
        )
        results = [Results(run, shown.site, shown.token) for run in runs]
        write_companion(curves, scores, results, shown, at.paths.figure(f"{at.figure}.companion"))


def _read(paths: list[Path], columns: list[str]) -> pd.DataFrame:
    """The tables, or an empty one with those columns."""
    return read_csv(*paths) if paths else pd.DataFrame(columns=columns, dtype=float)

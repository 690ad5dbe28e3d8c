"""The steps that draw the main figure and its companion."""

from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.options import Shown
from anchorprobe.config.paths import RunPaths
from anchorprobe.runtime.storage import read_csv
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.knockout import Knockout, curve_tasks, finished_runs
from anchorprobe.steps.samples import Label
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.study import Study
from anchorprobe.tables.curves import CURVE_COLUMNS, control_curves, grouped_knockout, labelled
from anchorprobe.tables.results import Results

_KEYS = ["model", "dataset", "site", "token"]


class Figure(Step):
    name, version, wildcards = "figure", 2, ("figure",)

    shown: Shown
    whole_study: bool  # a figure may be all gaps, unless the study is

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        shown = study.figure(at.figure)
        return cls(shown=shown, whole_study=len(shown.runs) == len(study.runs))

    def needs(self, at: Place) -> list[Task]:
        runs = self.shown.runs
        return [*Label.tasks(at, runs), *Knockout.tasks(at, runs), *curve_tasks(at, runs)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return at.paths.figure(at.figure)._asdict() | {"svg": at.paths.svg(at.figure)}

    def run(self, job: Job) -> None:
        from anchorprobe.figures.delta_p import write_delta_p

        at, shown = job.at, self.shown
        runs = self.drawn(at)
        control = shown.condition == "random" and runs
        curves = pd.concat(map(self._control, runs), ignore_index=True) if control else self.curves(runs)
        write_delta_p(curves, shown, at.paths.figure(at.figure), at.paths.svg(at.figure))

    def curves(self, runs: list[RunPaths]) -> pd.DataFrame:
        files = [run.curve(self.shown.site, self.shown.token, anchor) for anchor in "QA" for run in runs]
        return _read(files, [*_KEYS, *CURVE_COLUMNS])

    def _control(self, run: RunPaths) -> pd.DataFrame:
        site, token = self.shown.site, self.shown.token
        curves = control_curves(grouped_knockout(run, site, token))
        return labelled(curves, model=run.model, dataset=run.dataset, site=site, token=token)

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
        scores = _read(
            [run.probed(shown.site, shown.token, "probes.csv") for run in runs], [*_KEYS, "layer", "test_auroc"]
        )
        results = [Results(run, shown.site, shown.token) for run in runs]
        write_companion(self.curves(runs), scores, results, shown, at.paths.figure(f"{at.figure}.companion"))


def _read(paths: list[Path], columns: list[str]) -> pd.DataFrame:
    """The tables, or an empty one with those columns."""
    return read_csv(*paths) if paths else pd.DataFrame(columns=columns, dtype=float)

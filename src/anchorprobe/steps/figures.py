"""The steps that draw a figure of ΔP, its companion, and its breakdown by a column."""

from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.options import FigureSettings
from anchorprobe.config.paths import FigureFiles, RunPaths, Wildcards
from anchorprobe.runtime.storage import read_csv
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.study import Study
from anchorprobe.tables.curves import CURVE_COLUMNS, control_curves, grouped_knockout, labelled
from anchorprobe.tables.results import Results

_KEYS = ["model", "dataset", "site", "token"]
MOST_PANELS = 24  # of a breakdown


def figure_files(outputs: Files) -> FigureFiles:
    return FigureFiles(outputs.pdf, outputs.png, outputs.csv)


class DrawFigure(Step):
    name, version = "figure", 3

    shown: FigureSettings
    whole_study: bool  # a figure may be all gaps, unless the study is

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        shown = study.figure(wildcards.figure)
        return cls(shown=shown, whole_study=len(shown.runs) == len(study.runs))

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.delta_p import write_delta_p

        runs = without_gaps(inputs.samples, required=self.whole_study)
        curves = self.curves(runs)
        if self.shown.condition == "random" and runs:
            curves = pd.concat([*map(self._control, runs), curves[curves.condition == "question"]], ignore_index=True)
        write_delta_p(curves, self.shown, figure_files(outputs), outputs.svg)

    def curves(self, runs: list[RunPaths]) -> pd.DataFrame:
        files = [run.curve(self.shown.site, self.shown.token, anchor) for anchor in "QA" for run in runs]
        return _read(files, [*_KEYS, *CURVE_COLUMNS])

    def _control(self, run: RunPaths) -> pd.DataFrame:
        site, token = self.shown.site, self.shown.token
        curves = control_curves(grouped_knockout(run, site, token))
        return labelled(curves, model=run.model, dataset=run.dataset, site=site, token=token)


class DrawCompanion(DrawFigure):
    name, version = "companion", 2

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.companion import write_companion

        shown, runs = self.shown, without_gaps(inputs.samples, required=self.whole_study)
        files = [run.probed(shown.site, shown.token, "probes.csv") for run in runs]
        results = [Results(run, shown.site, shown.token) for run in runs]
        scores = _read(files, [*_KEYS, "layer", "test_auroc"])
        write_companion(self.curves(runs), scores, results, shown, figure_files(outputs))


class DrawBreakdown(Step):
    """One of the study's figures, with a panel for each model and each of the most frequent values."""

    name = "breakdown_figure"

    shown: FigureSettings

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(shown=study.figure(wildcards.figure))

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.delta_p import write_delta_p

        shown = self.shown
        curves = read_csv(inputs.control if shown.condition == "random" else inputs.delta_p)
        curves = curves[
            curves.model.isin(shown.models)
            & curves.dataset.isin(shown.datasets)
            & (curves.site == shown.site)
            & (curves.token == shown.token)
        ]
        sizes = curves.drop_duplicates(["model", "dataset", "by_value"]).groupby("by_value").total.sum()
        values = list(sizes.nlargest(max(2, MOST_PANELS // len(shown.models))).index)
        datasets = {name: title for name, title in shown.datasets.items() if name in set(curves.dataset)}
        options = shown.model_copy(update={"datasets": datasets or shown.datasets})
        write_delta_p(curves[curves.by_value.isin(values)], options, figure_files(outputs), values=values)


def _read(paths: list[Path], columns: list[str]) -> pd.DataFrame:
    """The tables, or an empty one with those columns."""
    return read_csv(*paths) if paths else pd.DataFrame(columns=columns, dtype=float)

"""The steps that draw a figure of ΔP, its companion, and its breakdown by a column."""

from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles, RunPaths, Wildcards
from anchorprobe.runtime.storage import read_csv, write_text
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.setups import suffix_of
from anchorprobe.study.study import Study
from anchorprobe.tables.curves import CURVE_COLUMNS, control_curves, grouped_knockout, labelled
from anchorprobe.tables.results import Results

_KEYS = ["model", "dataset", "site", "token"]
MOST_PANELS = 24  # of a breakdown


def figure_files(outputs: Files) -> FigureFiles:
    return FigureFiles(outputs.pdf, outputs.png, outputs.csv)


class DrawFigure(Step):
    name, version = "figure", 4

    shown: FigureSettings
    whole_study: bool  # a figure may be all gaps, unless the study is

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        shown = study.figure(wildcards.figure)
        return cls(shown=shown, whole_study=len(shown.runs) == len(study.runs))

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return load.drawing(1.5)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.delta_p import write_delta_p

        shown = self.shown
        if shown.setups:
            parts = [
                labelled(self._drawn(without_gaps(inputs.runs(suffix_of(name)), required=False), *probed), setup=name)
                for name, probed in shown.setups.items()
            ]
            curves = pd.concat(parts, ignore_index=True)
        else:
            curves = self._drawn(without_gaps(inputs.runs(), self.whole_study), shown.site, shown.token)
        caption = write_delta_p(curves, shown, figure_files(outputs), outputs.svg, list(shown.setups or ()), "setup")
        write_text(outputs.caption, caption)

    def _drawn(self, runs: list[RunPaths], site: str, token: str) -> pd.DataFrame:
        curves = _curves(runs, site, token)
        if self.shown.condition != "random" or not runs:
            return curves
        control = [
            labelled(own, model=run.model, dataset=run.dataset, site=site, token=token)
            for run in runs
            for own in [control_curves(grouped_knockout(run, site, token))]
        ]
        return pd.concat([*control, curves[curves.condition == "question"]], ignore_index=True)


class DrawCompanion(DrawFigure):
    name, version = "companion", 4

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.companion import write_companion

        shown, runs = self.shown, without_gaps(inputs.runs(), self.whole_study)
        files = [run.probed(shown.site, shown.token, "probes.csv") for run in runs]
        results = [Results(run, shown.site, shown.token) for run in runs]
        scores = _read(files, [*_KEYS, "layer", "test_auroc"])
        caption = write_companion(_curves(runs, shown.site, shown.token), scores, results, shown, figure_files(outputs))
        write_text(outputs.caption, caption)


class DrawBreakdown(Step):
    """One of the study's figures, with a panel for each model and each of the most frequent values."""

    name, version = "breakdown_figure", 2

    shown: FigureSettings

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(shown=study.figure(wildcards.figure))

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return load.drawing(4)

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
        options = shown.having(curves.dataset)
        curves = curves[curves.by_value.isin(values)]
        curves = curves.sort_values("by_value", key=lambda column: column.map(values.index), kind="stable")
        write_text(outputs.caption, write_delta_p(curves, options, figure_files(outputs), values=values))


def _curves(runs: list[RunPaths], site: str, token: str) -> pd.DataFrame:
    return _read([run.probed(site, token, f"{anchor}.csv") for anchor in "QA" for run in runs], _KEYS + CURVE_COLUMNS)


def _read(paths: list[Path], columns: list[str]) -> pd.DataFrame:
    """The tables, or an empty one with those columns."""
    return read_csv(*paths) if paths else pd.DataFrame(columns=columns, dtype=float)

"""The steps that break the main tables and figures down by the column that `by` names."""

from typing import Self

from anchorprobe.config.options import Shown, Site, Token
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import read_csv, write_csv
from anchorprobe.steps.detection import Detection
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.knockout import finished_runs
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.study import Study
from anchorprobe.tables.breakdown import NAMES, breakdown_tables
from anchorprobe.tables.detection import Scores

MOST_PANELS = 24


class Breakdown(Step):
    name, wildcards = "breakdown", ()

    by: str
    runs: list[tuple[str, str]]
    probed: list[tuple[Site, Token]]
    fewest: int
    detection: Detection | None

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        if not study.by:
            raise AnchorprobeError("The study names no column to break its results down by. Add `by: COLUMN`.")
        detection = Detection.of(study, at) if study.detectors else None
        return cls(
            by=study.by, runs=study.runs, probed=study.probed, fewest=study.experiments.fewest, detection=detection
        )

    def needs(self, at: Place) -> list[Task]:
        return self.detection.needs(at) if self.detection else finished_runs(at, self.runs)

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {name: at.paths.table(f"by/{name}") for name in NAMES}

    def run(self, job: Job) -> None:
        paths, methods = job.at.paths, self.detection.methods if self.detection else []
        runs = [Scores(paths.run(*run), *self.probed[0], methods=methods) for run in without_gaps(job.at, self.runs)]
        for name, table in breakdown_tables(runs, self.by, self.probed, self.fewest).items():
            write_csv(paths.table(f"by/{name}"), table)


class BreakdownFigure(Step):
    """One of the study's figures, with a panel for each model and each of the most frequent values."""

    name, wildcards = "breakdown_figure", ("figure",)

    shown: Shown

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(shown=study.figure(at.figure))

    def needs(self, at: Place) -> list[Task]:
        return [Breakdown.task(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return at.paths.figure(f"by/{at.figure}")._asdict()

    def run(self, job: Job) -> None:
        from anchorprobe.figures.delta_p import write_delta_p

        paths, shown = job.at.paths, self.shown
        curves = read_csv(paths.table("by/delta_p_control" if shown.condition == "random" else "by/delta_p"))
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
        files = paths.figure(f"by/{job.at.figure}")
        write_delta_p(curves[curves.by_value.isin(values)], options, files, values=values)

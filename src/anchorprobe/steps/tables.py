"""The steps that gather a study's runs into its main tables. Neither imports torch."""

from typing import Self

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.options import Site, Token
from anchorprobe.config.paths import Wildcards
from anchorprobe.config.validation import added_later
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import write_csv, write_text
from anchorprobe.steps.detection import compared_methods
from anchorprobe.steps.gaps import gaps_among, without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.study import Study
from anchorprobe.tables import detection
from anchorprobe.tables.breakdown import breakdown_tables
from anchorprobe.tables.table import Runs, gathered_tables


def answer_budgets(study: Study) -> dict[str, int]:
    """The most tokens of each model's answers, which its samples do not record."""
    return {model: study.prompt_for(model).answer_budget for model in study.models}


class GatherTables(Step):
    """Every `Table` in tables/gathered."""

    name, version = "tables", 6

    probed: list[tuple[Site, Token]]
    shown: FigureSettings
    runs: list[tuple[str, str]]
    answer_budgets: dict[str, int] = added_later({})

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        runs = study.runs_under(study.setups_for(*study.chosen_experiments))
        return cls(probed=study.probed, shown=study.figure(), runs=runs, answer_budgets=answer_budgets(study))

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        without_gaps(inputs.runs(""))
        runs = Runs(inputs.runs(""), self.probed, self.shown.fewest, gaps_among(inputs.runs()), self.answer_budgets)
        latex = {path.stem: path for path in outputs.latex}
        for path in outputs.tables:
            table = gathered_tables()[path.stem]
            write_csv(path, rows := table.rows(runs))
            if table.latex:
                write_text(latex[table.name], table.latex(rows, self.shown))


class BreakDown(Step):
    """The main tables for each value of the column that `by` names."""

    name, version = "breakdown", 2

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
        runs = [detection.Scores(run, *self.probed[0], methods=self.methods) for run in without_gaps(inputs.runs())]
        tables = breakdown_tables(runs, self.by, self.probed, self.fewest)
        for path in outputs.paths():
            write_csv(path, tables[path.stem])

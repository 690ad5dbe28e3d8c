"""The steps that judge the paper's claims, and make the report."""

from typing import Self

from anchorprobe.config.options import FigureSettings
from anchorprobe.config.paths import Wildcards
from anchorprobe.detectors.method import Method
from anchorprobe.experiments.base import Experiment
from anchorprobe.report.contents import Contents, ReportedClaim
from anchorprobe.runtime.storage import read_csv, write_csv, write_text
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.registry import DETECTION
from anchorprobe.study.study import Study
from anchorprobe.tables import latex
from anchorprobe.tables.claims import MAIN, Claim, claims_by_dataset, judge_claims, main_effects
from anchorprobe.tables.differences import differences_table, shares
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import study_table


class JudgeClaims(Step):
    name, version = "claims", 5

    claims: list[tuple[str | None, Claim]]  # each with its table, or None if what it rests on is switched off
    shown: FigureSettings
    fewest: int

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        claims = claims_resting_on(study, study.chosen_experiments, study.chosen_methods if study.detectors else [])
        return cls(claims=claims, shown=study.figure(), fewest=study.experiments.fewest)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        shown = self.shown
        runs = [Results(run, shown.site, shown.token) for run in without_gaps(inputs.samples)]
        tables = {path.stem: read_csv(path) for path in inputs.experiments + inputs.detectors}
        tables[MAIN] = study_table(lambda run: [*main_effects(run), *shares(run)], runs, self.fewest)
        claims, differences = (
            judge_claims(self.claims, tables, list(shown.models)),
            differences_table(runs, self.fewest),
        )
        write_csv(outputs.claims, claims)
        write_csv(outputs.by_dataset, claims_by_dataset(self.claims, tables, list(shown.models)))
        write_csv(outputs.differences, differences)
        write_text(outputs.claims_latex, latex.claims_latex(claims, shown))
        write_text(outputs.summary_latex, latex.summary_latex(tables[MAIN], shown))
        write_text(outputs.differences_latex, latex.differences_latex(differences, shown))
        for path in outputs.crossed_latex:
            write_text(path, latex.crossed_latex(tables["crossed"], shown))


def claims_resting_on(
    study: Study, experiments: list[Experiment], methods: list[Method]
) -> list[tuple[str | None, Claim]]:
    """Every claim with the name of its table, or with None if it rests on none of these experiments and methods."""
    made = {MAIN, *(experiment.name for experiment in experiments)}
    trained = {(DETECTION, method.name) for method in methods}
    return [
        (table if table in made or (table, claim.name) in trained else None, claim) for table, claim in study.claims
    ]


class WriteReport(Step):
    name, version = "report", 4

    contents: Contents

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        layouts = {experiment.name: experiment.figure for experiment in study.chosen_experiments}
        methods = study.chosen_methods if study.detectors else []
        contents = Contents(
            shown=study.figure(),
            long_datasets={name: study.datasets[name].title or name for name in study.long_datasets},
            figures={name: study.figure(name) for name in study.figures},
            experiments={name: (layout.heading, layout.caption) for name, layout in layouts.items()},
            methods={method.name: (method.title, method.description) for method in methods},
            claims=[_stated(study, table, claim) for table, claim in study.claims],
            fewest=study.experiments.fewest,
            robustness=bool(study.robustness),
            by=study.by,
            reader=study.spans.answer == "reader" and bool(study.runs),
            # What changes no result must cause no rerun.
            study=study.model_dump(
                mode="json", exclude={"compute": True, "models": {"__all__": {"gpus", "offload", "size"}}}
            ),
        )
        return cls(contents=contents)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.report.page import write_report

        write_report(job.paths, self.contents)


def _stated(study: Study, table: str, claim: Claim) -> ReportedClaim:
    if table != DETECTION:
        return ReportedClaim(claim=claim, table=table, switch=f"experiments: {{{table}: true}}")
    key = study.registry.methods[claim.name].switch
    return ReportedClaim(claim=claim, table=table, switch=f"detectors: {{{key}: true}}" if key else "detectors: true")

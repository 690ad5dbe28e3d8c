"""The steps that judge the paper's claims, and make the report."""

from typing import Self

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import Wildcards
from anchorprobe.report.contents import Contents, ReportedClaim
from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.storage import read_csv, write_csv, write_text
from anchorprobe.steps.experiments import ExperimentSettings
from anchorprobe.steps.gaps import without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.registry import DETECTION
from anchorprobe.study.study import Study
from anchorprobe.tables import latex
from anchorprobe.tables.claims import MAIN, Claim, claims_by_dataset, judge_claims
from anchorprobe.tables.paired import main_measures
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import study_table


class JudgeClaims(Step):
    name, version = "claims", 7

    claims: list[tuple[str | None, Claim]]  # each with its table, or None if what it rests on is switched off
    shown: FigureSettings
    fewest: int

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        made = {MAIN, *(experiment.name for experiment in study.chosen_experiments)}
        trained = {(DETECTION, method.name) for method in study.chosen_methods if study.detectors}
        claims = [
            (table if (table in made or (table, claim.name) in trained) and study.judges(claim.name) else None, claim)
            for table, claim in study.claims
        ]
        return cls(claims=claims, shown=study.figure(), fewest=study.experiments.fewest)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        shown = self.shown
        runs = [Results(run, shown.site, shown.token) for run in without_gaps(inputs.runs())]
        tables = {path.stem: read_csv(path) for path in inputs.tables}
        tables[MAIN] = study_table(main_measures, counted(runs, "run"), self.fewest).assign(answers="study")
        write_csv(outputs.claims, claims := judge_claims(self.claims, tables, list(shown.models)))
        write_csv(outputs.by_dataset, claims_by_dataset(self.claims, tables, list(shown.models)))
        write_text(outputs.claims_latex, latex.claims_latex(claims, shown))
        write_text(outputs.summary_latex, latex.summary_latex(tables[MAIN], shown))


class WriteReport(Step):
    name, version = "report", 7

    contents: Contents
    experiments: list[ExperimentSettings]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        methods = study.chosen_methods if study.detectors else []
        contents = Contents(
            shown=study.figure(),
            long_datasets={name: study.datasets[name].title or name for name in study.long_datasets},
            figures={name: study.figure(name) for name in study.figures},
            experiments=[experiment.name for experiment in study.chosen_experiments],
            methods={method.name: (method.title, method.description) for method in methods},
            claims=[_stated(study, table, claim) for table, claim in study.claims],
            fewest=study.experiments.fewest,
            robustness=bool(study.robustness),
            setups=len(study.variants) > 1,
            by=study.by,
            probe_transfer=study.probe_transfer,
            trends={name: one.named(name) for name, one in study.trends.items()},
            reader=study.spans.answer == "reader" and bool(study.runs),
            # What changes no result must cause no rerun.
            study=study.model_dump(
                mode="json", exclude={"compute": True, "models": {"__all__": {"gpus", "offload", "size"}}}
            ),
        )
        return cls(contents=contents, experiments=[ExperimentSettings.of(study, name) for name in contents.experiments])

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return load.drawing(5)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.report.page import write_report

        write_report(job.paths, self.contents, [one.load(job)[0] for one in self.experiments])


def _stated(study: Study, table: str, claim: Claim) -> ReportedClaim:
    if table != DETECTION:
        return ReportedClaim(claim=claim, table=table, switch=f"experiments: {{{table}: true}}")
    key = study.registry.methods[claim.name].switch
    return ReportedClaim(claim=claim, table=table, switch=f"detectors: {{{key}: true}}" if key else "detectors: true")

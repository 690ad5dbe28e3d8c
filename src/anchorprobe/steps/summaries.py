"""The steps that gather a study's runs into its tables and claims. None imports torch."""

from typing import Self

import pandas as pd

from anchorprobe.config.options import MainProbe, RobustnessOptions, Shown, Site, Token
from anchorprobe.config.paths import FREE_FORM
from anchorprobe.detectors.method import Method
from anchorprobe.experiments.base import Experiment
from anchorprobe.runtime.storage import read_csv, read_table, write_csv
from anchorprobe.steps.detection import Detection
from anchorprobe.steps.experiments import Evidence
from anchorprobe.steps.gaps import gaps_among, without_gaps
from anchorprobe.steps.knockout import curve_tasks, finished_runs
from anchorprobe.steps.samples import Label
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.steps.variants import Variants
from anchorprobe.study.registry import DETECTION
from anchorprobe.study.setups import OWN, judged_again, setups
from anchorprobe.study.study import Study
from anchorprobe.tables.aggregate import study_tables
from anchorprobe.tables.claims import MAIN, Claim, claims_by_dataset, judge_claims, main_effects
from anchorprobe.tables.results import Results
from anchorprobe.tables.robustness import robustness_table
from anchorprobe.tables.rows import study_table


class Tables(Step):
    name, version, wildcards = "tables", 2, ()

    runs: list[tuple[str, str]]
    free_form_runs: list[tuple[str, str]]  # those that an experiment uses; they are only checked for gaps
    probed: list[tuple[Site, Token]]

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        used = any("free_form" in experiment.needs for experiment in study.chosen_experiments)
        return cls(runs=study.runs, free_form_runs=study.free_form_runs if used else [], probed=study.probed)

    def needs(self, at: Place) -> list[Task]:
        return [*finished_runs(at, self.runs), *curve_tasks(at, self.runs), *Label.tasks(at, self.free_form_runs)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        names = ["delta_p", "delta_p_matched", "delta_p_control", "anchoring", "excess", "probes", "summary"]
        names += ["exclusions", "gaps", "doubtful_labels"]
        return {name: at.paths.table(name) for name in names}

    def run(self, job: Job) -> None:
        at = job.at
        without_gaps(at, self.runs)
        tables = study_tables([at.paths.run(*run) for run in self.runs], self.probed)
        gaps = [
            (model, dataset.removesuffix(FREE_FORM), "free_form" if dataset.endswith(FREE_FORM) else "study", cause)
            for (model, dataset), cause in gaps_among(at, self.runs + self.free_form_runs).items()
        ]
        tables["gaps"] = pd.DataFrame(gaps, columns=["model", "dataset", "answers", "cause"])
        for name, table in tables.items():
            write_csv(at.paths.table(name), table)


class Claims(Step):
    name, version, wildcards = "claims", 4, ()

    claims: list[tuple[str | None, Claim]]  # each with its table, or None if what it rests on is switched off
    shown: Shown
    fewest: int

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        claims = _claims(study, study.chosen_experiments, study.chosen_methods if study.detectors else [])
        return cls(claims=claims, shown=study.figure(), fewest=study.experiments.fewest)

    def needs(self, at: Place) -> list[Task]:
        tables = [
            Detection.task(at) if name == DETECTION else Evidence.task(at, experiment=name) for name in self._tables
        ]
        return [*finished_runs(at, self.shown.runs), *tables]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {name: at.paths.table(name) for name in ("claims", "claims_by_dataset")}

    def run(self, job: Job) -> None:
        paths, shown = job.at.paths, self.shown
        runs = (Results(paths.run(*run), shown.site, shown.token) for run in without_gaps(job.at, shown.runs))
        tables = {name: read_csv(paths.table(name)) for name in self._tables}
        tables[MAIN] = study_table(main_effects, runs, self.fewest)
        write_csv(paths.table("claims"), judge_claims(self.claims, tables, list(shown.models)))
        write_csv(paths.table("claims_by_dataset"), claims_by_dataset(self.claims, tables, list(shown.models)))

    @property
    def _tables(self) -> list[str]:
        return list(dict.fromkeys(table for table, _ in self.claims if table and table != MAIN))


class Robustness(Step):
    name, wildcards = "robustness", ()

    claims: list[tuple[str | None, Claim]]  # as in `Claims`, under the other set-ups
    setups: dict[str, MainProbe]
    models: list[str]
    shown: Shown

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        options = study.robustness or RobustnessOptions()
        claims = [
            (None if claim.name in options.without else table, claim)
            for table, claim in _claims(study, *judged_again(study))
        ]
        return cls(claims=claims, setups=setups(study), models=options.models or [*study.models], shown=study.figure())

    def needs(self, at: Place) -> list[Task]:
        return [Claims.task(at), *Label.tasks(at, self._runs), *Variants.tasks(at, self._runs)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"table": at.paths.table(cls.name), **at.paths.figure(f"experiments/{cls.name}")._asdict()}

    def run(self, job: Job) -> None:
        from anchorprobe.figures.robustness import write_robustness

        paths, own = job.at.paths, read_csv(job.at.paths.table("claims"))
        stored = [read_table(paths.run(*run).variants) for run in without_gaps(job.at, self._runs, required=False)]
        verdicts = dict.fromkeys(self.setups, own[own.model.isin(self.models)])  # if all are gaps, so is each set-up
        rows = pd.concat(stored) if stored else pd.DataFrame()
        for setup in self.setups.keys() - {OWN} if stored else ():  # one whose labels leave a gap has no rows
            tables = {name: rows[(rows.setup == setup) & (rows.table == name)] for name, _ in self.claims if name}
            verdicts[setup] = judge_claims(self.claims, tables, self.models)
        table = robustness_table(verdicts, self.setups)
        write_csv(paths.table(self.name), table)
        write_robustness(table, self.shown, paths.figure(f"experiments/{self.name}"))

    @property
    def _runs(self) -> list[tuple[str, str]]:
        return [run for run in self.shown.runs if run[0] in self.models]


def _claims(study: Study, experiments: list[Experiment], methods: list[Method]) -> list[tuple[str | None, Claim]]:
    """Every claim with the name of its table, or with None if it rests on none of these experiments and methods."""
    made = {MAIN, *(experiment.name for experiment in experiments)}
    trained = {(DETECTION, method.name) for method in methods}
    return [
        (table if table in made or (table, claim.name) in trained else None, claim)
        for table, claim in study.registry.claims()
    ]

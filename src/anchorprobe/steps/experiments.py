"""The steps that run any `Experiment`: its measure on each run, then its table and figure over all."""

import shutil
from typing import TYPE_CHECKING, Self

import pandas as pd
from pydantic import JsonValue

from anchorprobe.config.options import MainProbe, PromptOptions, Shown, Site, Token
from anchorprobe.config.validation import Options
from anchorprobe.errors import wrong_result
from anchorprobe.experiments.base import Experiment, Need
from anchorprobe.runtime.storage import write_csv, write_table
from anchorprobe.steps.gaps import RunStep, without_gaps
from anchorprobe.steps.knockout import Activations, Probes, TrainingKnockouts, finished_runs
from anchorprobe.steps.samples import Generate, Label
from anchorprobe.steps.sources import loadable
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.registry import load_registry
from anchorprobe.study.study import Study
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import study_table

if TYPE_CHECKING:
    from anchorprobe.knockout.run import Run


class Chosen(Options):
    """An experiment as a setting: what tells one state of its code and options from another."""

    name: str
    version: int
    source: str | None  # the digest of its plugin
    options: dict[str, JsonValue]
    needs: list[Need]
    measures: bool

    @classmethod
    def of(cls, study: Study, name: str) -> Self:
        found = study.registry.experiments[name]
        return cls(
            name=name,
            version=found.version,
            source=study.registry.source(found),
            options=study.options_of(found).model_dump(mode="json"),
            needs=sorted(found.needs),
            measures=found.measure is not None,
        )

    def load(self, job: Job) -> tuple[Experiment, Options]:
        """The experiment itself and its options. Plugins are imported only for one of theirs."""
        found = (job.registry if self.source else load_registry()).experiments[self.name]
        return found, found.options.model_validate(self.options)


def measured(experiment: Experiment, run: "Run") -> pd.DataFrame:
    """The experiment's results for the run, in the form in which they are stored."""
    assert experiment.measure
    if "passages" in experiment.needs and not run.has_passages:
        return pd.DataFrame(columns=["id"])
    results = experiment.measure(run)
    if not isinstance(results, pd.DataFrame):
        raise wrong_result(experiment.measure, "a pandas DataFrame")
    return results.reset_index(drop="id" in results or not any(results.index.names))


class Refit(RunStep):
    """The measure of an experiment that needs no language model."""

    name, wildcards = "refit", ("model", "dataset", "experiment")
    not_in_shard_names = frozenset(["experiment", "main", "prompt"])

    experiment: Chosen
    main: MainProbe
    prompt: PromptOptions

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        chosen = Chosen.of(study, at.experiment)
        return cls(experiment=chosen, main=study.main_probe, prompt=study.prompt_for(at.model, at.dataset))

    def needs(self, at: Place) -> list[Task]:
        steps: list[type[Step]] = [Generate, Label, Activations, Probes]
        steps += [TrainingKnockouts] if "knockout" in self.experiment.needs else []
        return [step.task(at) for step in steps]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"results": at.run.experiment(at.experiment)}

    def versions(self) -> dict[str, int]:
        return super().versions() | {self.experiment.name: self.experiment.version}

    def run(self, job: Job) -> None:
        from anchorprobe.knockout.run import Run, no_model

        experiment, options = self.experiment.load(job)
        session = job.session if "model" in experiment.needs else no_model
        results = measured(experiment, Run(job.at.run, self.main, job.shards, session, self.prompt, options))
        write_table(job.at.run.experiment(experiment.name), results, site=self.main.site, token=self.main.token)


class Intervene(Refit):
    """The measure of an experiment that runs the language model, with the code of `Activations` or `Generate`."""

    name = "intervene"

    def needs(self, at: Place) -> list[Task]:
        return [*super().needs(at), *loadable(at)]

    def versions(self) -> dict[str, int]:
        return super().versions() | {step.name: step.version for step in (Activations, Generate)}

    def run(self, job: Job) -> None:
        super().run(job)
        if not job.keep_activations:
            shutil.rmtree(job.shards.folder, ignore_errors=True)


class Evidence(Step):
    name, version, wildcards = "evidence", 2, ("experiment",)

    experiment: Chosen
    runs: list[tuple[str, str]]
    probed: list[tuple[Site, Token]]
    shown: Shown
    fewest: int

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        chosen = Chosen.of(study, at.experiment)
        runs = study.runs + (study.free_form_runs if "free_form" in chosen.needs else [])
        return cls(
            experiment=chosen,
            runs=runs,
            probed=sorted(study.probed),
            shown=study.figure(),
            fewest=study.experiments.fewest,
        )

    def needs(self, at: Place) -> list[Task]:
        measure = Intervene if "model" in self.experiment.needs else Refit
        return [*finished_runs(at, self.runs), *(measure.tasks(at, self.runs) if self.experiment.measures else [])]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"table": at.paths.table(at.experiment), **at.paths.figure(f"experiments/{at.experiment}")._asdict()}

    def run(self, job: Job) -> None:
        from anchorprobe.figures.evidence import write_evidence

        at, shown, (experiment, options) = job.at, self.shown, self.experiment.load(job)
        runs = (
            Results(at.paths.run(*run), shown.site, shown.token, experiment.name, self.probed, options)
            for run in without_gaps(at, self.runs)
        )
        runs = (run for run in runs if "passages" not in experiment.needs or run.samples.context.ne("").any())
        table = study_table(experiment.estimates, runs, self.fewest)
        write_csv(at.paths.table(experiment.name), table)
        write_evidence(table, experiment.figure, shown, at.paths.figure(f"experiments/{experiment.name}"))

"""The steps that run any `Experiment`: its measure on each run, then its table and figure over all."""

import shutil
from functools import partial
from typing import TYPE_CHECKING, Self

import pandas as pd
from pydantic import JsonValue

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.options import Kind, Site, Token
from anchorprobe.config.paths import Wildcards
from anchorprobe.config.probe import MainProbe
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.config.validation import Options, added_later
from anchorprobe.errors import wrong_result
from anchorprobe.experiments.base import Experiment, Need
from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.storage import read_csv, write_csv, write_table, write_text
from anchorprobe.steps.activations import RunKnockouts
from anchorprobe.steps.figures import figure_files
from anchorprobe.steps.gaps import RunStep, without_gaps
from anchorprobe.steps.samples import Generate
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.registry import load_registry
from anchorprobe.study.study import Study
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import study_table

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun


class ExperimentSettings(Options):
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
        job.require_source(found, self.source)
        return found, found.options.model_validate(self.options)


def _measured(experiment: Experiment, run: "ExperimentRun") -> pd.DataFrame:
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

    name, not_in_shard_names = "refit", frozenset(["experiment", "main", "prompt", "matching", "kind"])
    not_in_stamp = frozenset(["keep"])

    experiment: ExperimentSettings
    main: MainProbe
    prompt: PromptOptions
    keep: bool = True  # its shards
    matching: str | None = added_later()
    kind: Kind | None = added_later()

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        grades = "labels" in study.registry.experiments[wildcards.experiment].needs
        return cls(
            matching=study.labels.matching if grades else None,
            kind=study.datasets[wildcards.dataset].kind if grades else None,
            experiment=ExperimentSettings.of(study, wildcards.experiment),
            main=study.main_probe,
            prompt=study.prompt_for(wildcards.model, wildcards.dataset),
            keep=study.keep_activations,
        )

    @classmethod
    def cost(cls, load: Load) -> Cost:
        study = load.study
        one = study.registry.experiments[load.job.experiment]
        share = min(load.test, getattr(study.experiments, one.most_rows or "", load.rows) / max(1, load.rows))
        passes = ("model" in one.needs) * share * (one.passes or one.stored_passes or 1) * load.one_pass
        stored, keep = load.test * one.stored_passes * load.vector_gb, study.keep_activations
        fitting = one.fitting * study.registry.families[study.probe.recipe].cost
        return Cost(0, fitting * load.numbers, passes, stored * keep, stored * (not keep))

    def versions(self) -> dict[str, int]:
        return super().versions() | {self.experiment.name: self.experiment.version}

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.knockout.run import ExperimentRun, no_model

        experiment, options = self.experiment.load(job)
        session = partial(job.session, inputs.model, inputs.samples) if "model" in experiment.needs else no_model
        run = ExperimentRun(
            inputs.run(),
            self.main.among(job.plugins),
            job.shards,
            session,
            self.prompt,
            options,
            self.matching,
            self.kind,
        )
        write_table(outputs.results, _measured(experiment, run), site=self.main.site, token=self.main.token)
        if not self.keep:
            shutil.rmtree(job.shards.folder, ignore_errors=True)


class Intervene(Refit):
    """The measure of an experiment that runs the language model, with the code that reads activations or generates."""

    name, borrows = "intervene", (RunKnockouts, Generate)


class GatherEvidence(Step):
    name, version = "evidence", 4

    experiment: ExperimentSettings
    runs: list[tuple[str, str]]
    probed: list[tuple[Site, Token]]
    shown: FigureSettings
    fewest: int

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(
            experiment=ExperimentSettings.of(study, wildcards.experiment),
            runs=study.runs_under(study.setups_for(study.registry.experiments[wildcards.experiment])),
            probed=sorted(study.probed),
            shown=study.figure(),
            fewest=study.experiments.fewest,
        )

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return load.drawing(0.6 + load.rows / 10_000)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.evidence import write_evidence

        shown, (experiment, options) = self.shown, self.experiment.load(job)
        runs = (
            Results(run, shown.site, shown.token, experiment.name, self.probed, options)
            for run in counted(without_gaps(inputs.runs()), "run")
        )
        runs = (run for run in runs if "passages" not in experiment.needs or run.samples.context.ne("").any())
        table = study_table(experiment.estimates, runs, self.fewest)
        write_csv(outputs.table, table)
        write_evidence(table, experiment.figure, shown, figure_files(outputs))


class SetInLatex(Step):
    """The table of an experiment that has `latex`."""

    name = "experiment_latex"

    experiment: ExperimentSettings
    shown: FigureSettings

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(experiment=ExperimentSettings.of(study, wildcards.experiment), shown=study.figure())

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        latex = self.experiment.load(job)[0].latex
        assert latex
        write_text(outputs.latex, latex(read_csv(inputs.table), self.shown))

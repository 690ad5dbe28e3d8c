"""The steps that repeat the analyses under each of the study's other set-ups, and judge the claims again."""

import shutil
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from anchorprobe.config.options import (
    FigureSettings,
    Kind,
    MainProbe,
    PromptOptions,
    RobustnessOptions,
    Site,
    Token,
)
from anchorprobe.config.paths import RunPaths, VariantPaths, Wildcards
from anchorprobe.config.validation import added_later
from anchorprobe.labels.gaps import gap_cause
from anchorprobe.runtime.progress import progress
from anchorprobe.runtime.storage import (
    file_digest,
    read_csv,
    read_notes,
    read_table,
    write_csv,
    write_table,
)
from anchorprobe.steps.activations import RunKnockouts
from anchorprobe.steps.experiments import ExperimentSettings, measured
from anchorprobe.steps.figures import figure_files
from anchorprobe.steps.gaps import RunStep
from anchorprobe.steps.knockout import FitProbes
from anchorprobe.steps.report import claims_resting_on
from anchorprobe.steps.samples import Generate
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.registry import DETECTION
from anchorprobe.study.setups import OWN, judged_again, setups
from anchorprobe.study.study import Study
from anchorprobe.tables import detection
from anchorprobe.tables.claims import MAIN, Claim, judge_claims, main_effects
from anchorprobe.tables.results import Results
from anchorprobe.tables.robustness import robustness_table
from anchorprobe.tables.rows import study_table

if TYPE_CHECKING:
    from anchorprobe.knockout.run import OpenSession
    from anchorprobe.knockout.variant import VariantRun


class RunVariants(RunStep):
    """Its output has the rows of the tables on which claims are judged, with the columns `setup` and `table`."""

    name, version, borrows = "variants", 2, (RunKnockouts, Generate, FitProbes)

    setups: dict[str, MainProbe]
    experiments: list[ExperimentSettings]
    methods: dict[str, tuple[int, str | None]]  # each one's version, and the digest of its plugin
    sites: list[Site]
    tokens: list[Token]
    prompt: PromptOptions
    seeds: int
    fewest: int
    kind: Kind | None
    matching: str | None = added_later()  # the study's own, if an experiment grades new answers

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        experiments, methods = judged_again(study)
        return cls(
            setups=setups(study),
            experiments=[ExperimentSettings.of(study, experiment.name) for experiment in experiments],
            methods={method.name: (method.version, study.registry.source(method)) for method in methods},
            sites=sorted(study.probe.sites),
            tokens=sorted(study.probe.tokens),
            prompt=study.prompt_for(wildcards.model),
            seeds=study.detector_options.seeds,
            fewest=study.experiments.fewest,
            kind=study.datasets[wildcards.dataset].kind,
            matching=study.labels.matching if any("labels" in one.needs for one in experiments) else None,
        )

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        # One layout serves all set-ups, so the model is loaded once.
        session = cache(partial(job.session, inputs.model, inputs.samples, gradients=True))
        finished = RunPaths(inputs.samples.parent)
        scratch = job.shards.inside("scratch").folder

        def write(name: str, path: Path) -> None:
            write_table(path, self._estimates(job, finished, name, lambda decoding=False, gradients=False: session()))

        given = [file_digest(path) for path in [inputs.samples, inputs.features, inputs.activations, *inputs.scores]]
        parts = job.shards.each([name for name in self.setups if name != OWN], write, given, ".parquet")
        write_table(outputs.estimates, pd.concat(map(read_table, parts), ignore_index=True))
        shutil.rmtree(scratch, ignore_errors=True)

    def _estimates(self, job: Job, finished: RunPaths, setup: str, session: "OpenSession") -> pd.DataFrame:
        from anchorprobe.knockout.variant import VariantRun
        from anchorprobe.labels.samples import relabelled

        progress.info("Set-up %s", setup)
        main, scratch = self.setups[setup], job.shards.inside("scratch")
        paths = VariantPaths(finished.folder, scratch.folder / "results", relabelled=bool(main.matching))
        if not main.renormalise and session().checkpoint.default_cut_only:  # that cut has no meaning there
            return pd.DataFrame(columns=["setup", "table"], dtype="str")
        if main.matching:
            samples = relabelled(read_table(finished.samples), main.matching == "loose", self.kind)
            if gap_cause(samples):
                return pd.DataFrame(columns=["setup", "table"], dtype="str")
            write_table(paths.samples, samples)
        run = VariantRun(
            paths,
            main,
            scratch,
            session,
            self.prompt,
            matching=main.matching or self.matching,
            kind=self.kind,
            study=self.setups[OWN],
            sites=self.sites,
            tokens=self.tokens,
            passes=scratch.inside("knockouts"),
        )
        run.write_knockout(finished.probed(main.site, main.token, "probes.safetensors"))
        results = Results(paths, main.site, main.token, probed=[(main.site, main.token)])
        tables = {MAIN: study_table(main_effects, [results], self.fewest)}
        for chosen in self.experiments:
            experiment, options = chosen.load(job)
            if experiment.measure:
                own = replace(run, shards=scratch.inside(f"experiments/{chosen.name}"), options=options)
                write_table(paths.experiment(chosen.name), measured(experiment, own))
            own_results = replace(results, experiment=chosen.name, options=options)
            tables[chosen.name] = study_table(experiment.estimates, [own_results], self.fewest)
        if self.methods:
            tables[DETECTION] = self._detection(job, run)
        return pd.concat(table.assign(setup=setup, table=name) for name, table in tables.items())

    def _detection(self, job: Job, run: "VariantRun") -> pd.DataFrame:
        from anchorprobe.detectors.training.data import Training
        from anchorprobe.detectors.training.pool import Pool
        from anchorprobe.detectors.training.train import train_methods

        methods = [job.registry.methods[name] for name in self.methods]
        shards = run.shards.inside("methods")
        pool = Pool(run.paths, run.main, shards, run.session, self.prompt, runs=[run], sites=self.sites)
        training = Training(pool, pool.inputs(pool.layer), seeds=self.seeds)
        write_table(run.paths.detection, train_methods(training, methods)[1])
        listed = [detection.ComparedMethod(one.name, one.title, False, bool(one.claim), one.twin) for one in methods]
        scores = detection.Scores(run.paths, run.site, run.token, methods=listed)
        return study_table(detection.pathways, [scores], self.fewest)


class JudgeRobustness(Step):
    name, version = "robustness", 2

    claims: list[tuple[str | None, Claim]]  # as in `JudgeClaims`, under the other set-ups
    setups: dict[str, MainProbe]
    models: list[str]
    shown: FigureSettings

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        options = study.robustness or RobustnessOptions()
        claims = [
            (None if claim.name in options.without else table, claim)
            for table, claim in claims_resting_on(study, *judged_again(study))
        ]
        return cls(claims=claims, setups=setups(study), models=options.models or [*study.models], shown=study.figure())

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.robustness import write_robustness

        own = read_csv(inputs.claims)
        stored = [read_table(path) for path in inputs.variants if "gap" not in read_notes(path)]
        verdicts = dict.fromkeys(self.setups, own[own.model.isin(self.models)])  # if all are gaps, so is each set-up
        rows = pd.concat(stored) if stored else pd.DataFrame()
        for setup in self.setups.keys() - {OWN} if stored else ():  # one whose labels leave a gap has no rows
            tables = {name: rows[(rows.setup == setup) & (rows.table == name)] for name, _ in self.claims if name}
            verdicts[setup] = judge_claims(self.claims, tables, self.models)
        table = robustness_table(verdicts, self.setups)
        write_csv(outputs.table, table)
        write_robustness(table, self.shown, figure_files(outputs))

"""The step that repeats one run's analyses under each of the study's other set-ups."""

import shutil
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from anchorprobe.config.options import DetectorOptions, Kind, MainProbe, PromptOptions, Site, Token
from anchorprobe.config.paths import VariantPaths
from anchorprobe.labels.gaps import gap_cause
from anchorprobe.runtime.progress import progress
from anchorprobe.runtime.storage import file_digest, read_table, write_table
from anchorprobe.steps.experiments import Chosen, measured
from anchorprobe.steps.gaps import RunStep
from anchorprobe.steps.knockout import Activations, Features, Probes, TrainingKnockouts
from anchorprobe.steps.samples import Generate, Label
from anchorprobe.steps.sources import loadable
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.registry import DETECTION
from anchorprobe.study.setups import OWN, judged_again, setups
from anchorprobe.study.study import Study
from anchorprobe.tables import detection
from anchorprobe.tables.claims import MAIN, main_effects
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import study_table

if TYPE_CHECKING:
    from anchorprobe.knockout.run import OpenSession
    from anchorprobe.knockout.variant import VariantRun


class Variants(RunStep):
    """Its output has the rows of the tables on which claims are judged, with the columns `setup` and `table`."""

    name, version = "variants", 2

    setups: dict[str, MainProbe]
    experiments: list[Chosen]
    methods: dict[str, tuple[int, str | None]]  # each one's version, and the digest of its plugin
    sites: list[Site]
    tokens: list[Token]
    prompt: PromptOptions
    seeds: int
    fewest: int
    kind: Kind | None

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        experiments, methods = judged_again(study)
        return cls(
            setups=setups(study),
            experiments=[Chosen.of(study, experiment.name) for experiment in experiments],
            methods={method.name: (method.version, study.registry.source(method)) for method in methods},
            sites=sorted(study.probe.sites),
            tokens=sorted(study.probe.tokens),
            prompt=study.prompt_for(at.model),
            seeds=(study.detectors or DetectorOptions()).seeds,
            fewest=study.experiments.fewest,
            kind=study.datasets[at.dataset].kind,
        )

    def needs(self, at: Place) -> list[Task]:
        steps: list[type[Step]] = [Generate, Label, Activations, Probes, *([Features] if self.methods else [])]
        if self.methods or any("knockout" in experiment.needs for experiment in self.experiments):
            steps.append(TrainingKnockouts)
        return [*(step.task(at) for step in steps), *loadable(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"estimates": at.run.variants}

    def versions(self) -> dict[str, int]:
        return super().versions() | {step.name: step.version for step in (Activations, Generate, Probes)}

    def run(self, job: Job) -> None:
        session = cache(partial(job.session, gradients=True))  # one layout serves all, so the model is loaded once
        scratch = job.shards.inside("scratch").folder

        def write(names: list[str], path: Path) -> None:
            write_table(path, self._estimates(job, names[0], lambda decoding=False, gradients=False: session()))

        read = [*Label.task(job.at).files, *Activations.task(job.at).files, *Probes.task(job.at).files]
        given = [file_digest(path) for path in read if path.suffix != ".safetensors"]
        parts = job.shards.make([name for name in self.setups if name != OWN], write, given, ".parquet", size=1)
        write_table(job.at.run.variants, pd.concat(map(read_table, parts), ignore_index=True))
        shutil.rmtree(scratch, ignore_errors=True)

    def _estimates(self, job: Job, setup: str, session: "OpenSession") -> pd.DataFrame:
        from anchorprobe.knockout.variant import VariantRun
        from anchorprobe.labels.samples import relabelled

        progress.info("Set-up %s", setup)
        main, scratch = self.setups[setup], job.shards.inside("scratch")
        paths = VariantPaths(job.at.run.folder, scratch.folder / "results", relabelled=bool(main.matching))
        if main.matching:
            samples = relabelled(read_table(job.at.run.samples), main.matching == "loose", self.kind)
            if gap_cause(samples):
                return pd.DataFrame(columns=["setup", "table"], dtype="str")
            write_table(paths.samples, samples)
        run = VariantRun(
            paths,
            main,
            scratch,
            session,
            self.prompt,
            study=self.setups[OWN],
            sites=self.sites,
            tokens=self.tokens,
            passes=scratch.inside("knockouts"),
        )
        run.write_knockout(job.at.run.probed(main.site, main.token, "probes.safetensors"))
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
        from anchorprobe.detectors.pool import Pool
        from anchorprobe.detectors.train import train_methods
        from anchorprobe.detectors.training import Training

        methods = [job.registry.methods[name] for name in self.methods]
        shards = run.shards.inside("methods")
        pool = Pool(run.paths, run.main, shards, run.session, self.prompt, runs=[run], sites=self.sites)
        training = Training(pool, pool.inputs(pool.layer), seeds=self.seeds)
        write_table(run.paths.detection, train_methods(training, methods)[1])
        listed = [detection.Listed(one.name, one.title, False, bool(one.claim), one.twin) for one in methods]
        scores = detection.Scores(run.paths, run.site, run.token, methods=listed)
        return study_table(detection.pathways, [scores], self.fewest)

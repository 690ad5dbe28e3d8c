"""The steps that train and save the detector methods, and score other answers with them."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import JsonValue

from anchorprobe.config.options import Dtype, Kind, Site, SpanOptions
from anchorprobe.config.paths import DetectorPaths, Wildcards
from anchorprobe.config.probe import MainProbe
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.config.validation import added_later
from anchorprobe.detectors.method import built_in_methods
from anchorprobe.detectors.shared_pass import PassInputs, shared_passes
from anchorprobe.errors import AnchorprobeError
from anchorprobe.knockout.crossing import MOST_TRAINING_QUESTIONS, TRAINING_SWAPS
from anchorprobe.labels.gaps import usable
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.storage import read_notes, read_table, write_table
from anchorprobe.steps.activations import RunKnockouts
from anchorprobe.steps.gaps import RunStep, gaps_among, without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.study import Study

if TYPE_CHECKING:
    from anchorprobe.detectors.training.pool import Pool

POOL_VERSION = 2  # of how several datasets are joined


class RunSharedPass(RunStep):
    name, not_in_shard_names = "shared_pass", frozenset(["shared", "options"])

    shared: str
    options: dict[str, JsonValue]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        shared, prompt = shared_passes()[wildcards.shared_pass], study.prompt_for(wildcards.model)
        return cls(shared=shared.name, options=shared.options(study.detector_options, prompt, study.seed))

    @classmethod
    def cost(cls, load: Load) -> Cost:
        shared = shared_passes()[load.job.shared_pass]
        passes = shared.work(load.study.detector_options) * (load.test if shared.test_rows_only else 1)
        row_bytes = shared.row_bytes(load.size) if shared.row_bytes and load.size else 0
        return Cost(passes=passes * load.one_pass, stored_gb=row_bytes * load.rows / 1e9)

    def freeable(self, outputs: Files) -> list[Path]:
        return super().freeable(outputs) if shared_passes()[self.shared].row_bytes else []

    def versions(self) -> dict[str, int]:
        return {self.shared: shared_passes()[self.shared].version, RunKnockouts.name: RunKnockouts.version}

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        shared, samples = shared_passes()[self.shared], usable(read_table(inputs.samples))
        rows = samples[samples.split == "test"] if shared.test_rows_only else samples
        helpers = {path.parent.name: Checkpoint.load(path) for path in inputs.helpers}
        session = partial(job.session, inputs.model, inputs.samples)
        shared.compute(PassInputs(rows, session, self.options, helpers, job.shards, outputs.stored))


class RunCrossedPairs(RunStep):
    name, not_in_shard_names = "crossed_pairs", frozenset(["sites", "seed", "loose", "kind"])
    borrows = (RunKnockouts,)

    sites: list[Site]
    seed: int
    loose: bool
    kind: Kind | None

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        loose, kind = study.labels.matching == "loose", study.datasets[wildcards.dataset].kind
        return cls(sites=sorted(study.probe.sites), seed=study.seed, loose=loose, kind=kind)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        share = min(1 - load.test - load.study.splits.validation, MOST_TRAINING_QUESTIONS / max(1, load.rows))
        vectors = share * TRAINING_SWAPS * load.positions * len(load.study.probe.sites)
        return Cost(0.006 * load.numbers, passes=share * load.one_pass, stored_gb=vectors * load.vector_gb)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.detectors.training.crossed import store_crossed_pairs

        samples, session = usable(read_table(inputs.samples)), job.session(inputs.model, inputs.samples)
        store_crossed_pairs(samples, session, self.sites, job.shards, self.seed, self.loose, self.kind)


class Trains(Step):
    """A step that fits methods on a dataset or a pool of them. A pool goes on without its members that are gaps."""

    datasets: list[str]
    main: MainProbe
    sites: list[Site]
    prompt: PromptOptions
    seeds: int

    @classmethod
    def training(cls, study: Study, wildcards: Wildcards, **more: Any) -> Self:
        return cls(
            datasets=study.training_sets[wildcards.dataset],
            main=study.main_probe,
            sites=sorted(study.probe.sites),
            prompt=study.prompt_for(wildcards.model),
            seeds=study.detector_options.seeds,
            **more,
        )

    def versions(self) -> dict[str, int]:
        return super().versions() | ({"pool": POOL_VERSION} if len(self.datasets) > 1 else {})

    def gap(self, inputs: Files) -> str | None:
        gaps = gaps_among(inputs.runs())
        return next(iter(gaps.values())) if len(gaps) == len(self.datasets) else None

    def pool(self, inputs: Files, job: Job) -> "Pool":
        from anchorprobe.detectors.training.pool import Pool
        from anchorprobe.knockout.run import ExperimentRun

        members, (model, name) = without_gaps(inputs.runs()), job.wildcards[:2]
        if len(dtypes := {read_notes(member.samples)["dtype"] for member in members}) > 1:
            raise AnchorprobeError(
                f"The runs of {model} in the pool {name} differ in precision ({', '.join(sorted(dtypes))}), "
                f"since they began on different devices. Set models.{model}.dtype to one of these."
            )
        session = cache(partial(job.session, inputs.model, dtypes.pop()))
        main = self.main.among(job.plugins)
        runs = [ExperimentRun(member, main, job.shards) for member in members]
        return Pool(
            job.paths.run(model, name + job.wildcards.setup),
            main,
            job.shards,
            session,
            self.prompt,
            runs=runs,
            sites=self.sites,
        )


class TrainDetector(Trains):
    """All built-in methods, in one job because they share gates, views and passes."""

    name, always_loads = "detector", True
    not_in_shard_names = frozenset([*Trains.model_fields, "methods", "dtype", "spans", "crossed"])

    methods: dict[str, int]  # each one's version
    dtype: Dtype
    spans: SpanOptions
    crossed: bool = added_later(False)

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        methods = {method.name: method.version for method in study.methods_for(wildcards.dataset, plugins=False)}
        dtype = study.models[wildcards.model].dtype
        return cls.training(
            study, wildcards, methods=methods, dtype=dtype, spans=study.spans, crossed=study.detector_options.crossed
        )

    @classmethod
    def cost(cls, load: Load) -> Cost:
        numbers, reweights = (
            load.numbers * len(load.study.probe.sites),
            any("model" in one.needs for one in load.study.chosen_methods),
        )
        return Cost(0.01 * load.rows + 0.012 * numbers, 12 * numbers, 2.5 * reweights * load.one_pass)

    def versions(self) -> dict[str, int]:
        return super().versions() | self.methods

    @classmethod
    def shard_folder(cls, outputs: Files) -> Path:
        return outputs.scores.with_name("reweighting")

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.detectors.training.build import build_detector
        from anchorprobe.detectors.training.crossed import CrossedPairs

        pool, methods = self.pool(inputs, job), [built_in_methods()[name] for name in self.methods]
        pool = replace(pool, crossed=CrossedPairs.of(pool.runs)) if inputs.crossed else pool
        reader = Checkpoint.load(inputs.reader[0]) if inputs.reader else None
        saved = DetectorPaths(outputs.description.parent)
        write_table(outputs.scores, build_detector(pool, methods, self.seeds, self.dtype, self.spans, reader, saved))


class TrainPluginMethod(Trains):
    """A plugin's method, in a job of its own so that an edit to the plugin trains no other again."""

    name = "plugin_method"

    source: str  # the digest of its plugin

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls.training(study, wildcards, source=study.registry.source(study.registry.methods[wildcards.method]))

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.detectors.training.build import build_addition

        method, saved = job.registry.methods[job.wildcards.method], DetectorPaths(inputs.detector[0].parent)
        job.require_source(method, self.source)
        write_table(outputs.scores, build_addition(self.pool(inputs, job), method, self.seeds, self.source, saved))


class ScoreWithinQuestion(RunStep):
    name = "within_question"

    loose: bool
    kind: Kind | None

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(loose=study.labels.matching == "loose", kind=study.datasets[wildcards.dataset].kind)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.answers.prompts import load_tokenizer
        from anchorprobe.detectors.saved import load_detector
        from anchorprobe.detectors.scoring.scorer import Scorer
        from anchorprobe.detectors.training.within_question import within_question

        session = job.session(inputs.model, inputs.samples)
        about, weights = load_detector(DetectorPaths(inputs.detector[0].parent))
        scorer = Scorer(about, weights, session.engine, load_tokenizer(session.checkpoint))
        test, sampled = usable(read_table(inputs.samples)).query("split == 'test'"), read_table(inputs.sampled)
        write_table(outputs.scores, within_question(test, sampled, scorer, self.loose, self.kind))


class TransferDetectors(Step):
    name = "transfer"

    datasets: list[str]
    detectors: list[str]  # the datasets, and the pools
    added: list[str]  # the plugins' methods that transfer
    main: MainProbe
    sites: list[Site]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(
            datasets=study.short_datasets,
            detectors=list(study.training_sets),
            added=[method.name for method in study.methods_for("", plugins=True) if method.transfers],
            main=study.main_probe,
            sites=sorted(study.probe.sites),
        )

    @classmethod
    def cost(cls, load: Load) -> Cost:
        numbers = load.numbers * len(load.study.probe.sites)
        return Cost(0.003 * numbers, 0.4 * numbers)

    def gap(self, inputs: Files) -> str | None:
        runs = inputs.runs()
        return None if without_gaps(runs, required=False) else f"No run of {runs[0].model} can be probed."

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.detectors.training.pool import Pool
        from anchorprobe.detectors.training.transfer import transfer
        from anchorprobe.knockout.run import ExperimentRun

        runs = [ExperimentRun(run, self.main, job.shards) for run in without_gaps(inputs.runs())]
        pools = [Pool(run.paths, self.main, job.shards, runs=[run], sites=self.sites) for run in runs]
        trained = [path.parent.name for path in inputs.scores if "gap" not in read_notes(path)]
        detectors = {
            path.parent.name: DetectorPaths(path.parent) for path in inputs.detectors if path.parent.name in trained
        }
        added = [job.registry.methods[name] for name in self.added]
        write_table(outputs.scores, transfer(pools, detectors, added))

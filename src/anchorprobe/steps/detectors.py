"""The steps that train, save and compare the detector methods."""

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from anchorprobe.config.options import DetectorOptions, Dtype, Kind, MainProbe, PromptOptions, Site, SpanOptions
from anchorprobe.config.validation import added_later
from anchorprobe.detectors.method import Method, built_in_methods
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import usable
from anchorprobe.runtime.storage import read_notes, read_table, write_table
from anchorprobe.steps.gaps import RunStep, gaps_among, without_gaps
from anchorprobe.steps.knockout import Activations, Features, ModelPass, Probes, TrainingKnockouts
from anchorprobe.steps.rivals import AttentionPass, Sampled
from anchorprobe.steps.samples import Label, reader_checkpoint, reader_tasks
from anchorprobe.steps.sources import loadable
from anchorprobe.steps.step import Job, Outputs, Place, Step, Task
from anchorprobe.study.study import Study

if TYPE_CHECKING:
    from anchorprobe.detectors.pool import Pool

POOL_VERSION = 2  # of how several datasets are joined


class PTrue(ModelPass):
    name, version, not_in_shard_names = "p_true", 2, frozenset(["prompt"])

    prompt: PromptOptions

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(prompt=study.prompt_for(at.model))

    def run(self, job: Job) -> None:
        from anchorprobe.detectors.passes import store_p_true

        test = usable(read_table(job.at.run.samples)).query("split == 'test'")
        store_p_true(test, job.session(), self.prompt, job.shards)


_PASSES: dict[str, type[Step]] = {"p_true": PTrue, "attention": AttentionPass, "sampled": Sampled}


class Trains(Step):
    """A step that fits methods on a dataset or a pool of them. A pool goes on without its members that are gaps."""

    datasets: list[str]
    main: MainProbe
    sites: list[Site]
    prompt: PromptOptions
    seeds: int
    p_true: bool  # whether a method reads that pass
    attention: bool = added_later(False)
    sampled: bool = added_later(False)

    @classmethod
    def training(cls, study: Study, at: Place, trained: list[Method], **more: Any) -> Self:
        passes: dict[str, Any] = {name: any(name in method.needs for method in trained) for name in _PASSES}
        return cls(
            datasets=study.training_sets[at.dataset],
            main=study.main_probe,
            sites=sorted(study.probe.sites),
            prompt=study.prompt_for(at.model),
            seeds=(study.detectors or DetectorOptions()).seeds,
            **passes | more,
        )

    def needs(self, at: Place) -> list[Task]:
        steps: list[type[Step]] = [Label, Activations, Probes, TrainingKnockouts, Features]
        steps += [step for name, step in _PASSES.items() if getattr(self, name)]
        return [*(task for step in steps for task in step.tasks(at, self._runs(at))), *loadable(at)]

    def versions(self) -> dict[str, int]:
        return super().versions() | ({"pool": POOL_VERSION} if len(self.datasets) > 1 else {})

    def gap(self, at: Place) -> str | None:
        gaps = gaps_among(at, self._runs(at))
        return next(iter(gaps.values())) if len(gaps) == len(self.datasets) else None

    def pool(self, job: Job) -> "Pool":
        from anchorprobe.detectors.pool import Pool
        from anchorprobe.knockout.run import Run

        at = job.at
        members = [at.paths.run(*run) for run in without_gaps(at, self._runs(at))]
        if len(dtypes := {read_notes(member.samples)["dtype"] for member in members}) > 1:
            raise AnchorprobeError(
                f"The runs of {at.model} in the pool {at.dataset} differ in precision ({', '.join(sorted(dtypes))}), "
                f"since they began on different devices. Set models.{at.model}.dtype to one of these."
            )
        session = cache(partial(job.session, dataset=members[0].dataset))
        runs = [Run(member, self.main, job.shards) for member in members]
        return Pool(at.run, self.main, job.shards, session, self.prompt, runs=runs, sites=self.sites)

    def _runs(self, at: Place) -> list[tuple[str, str]]:
        return [(at.model, dataset) for dataset in self.datasets]


class Detector(Trains):
    """All built-in methods, in one job because they share gates, views and passes."""

    name = "detector"
    not_in_shard_names = frozenset([*Trains.model_fields, "methods", "dtype", "spans"])

    methods: dict[str, int]  # each one's version
    dtype: Dtype
    spans: SpanOptions

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        methods = [method for method in methods_for(study, at.dataset) if not study.registry.source(method)]
        versions = {method.name: method.version for method in methods}
        return cls.training(study, at, methods, methods=versions, dtype=study.models[at.model].dtype, spans=study.spans)

    def needs(self, at: Place) -> list[Task]:
        return [*super().needs(at), *reader_tasks(at, self.spans)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        saved = at.paths.detector(at.model, at.dataset)
        files = {"description": saved.description(), "tensors": saved.tensors(), "card": saved.card}
        return files | {"scores": at.run.detection}

    def versions(self) -> dict[str, int]:
        return super().versions() | self.methods

    def shard_folder(self, at: Place) -> Path:
        return at.run.detector_shards

    def run(self, job: Job) -> None:
        from anchorprobe.detectors.build import build_detector

        at, methods = job.at, [built_in_methods()[name] for name in self.methods]
        reader, saved = reader_checkpoint(at, self.spans), at.paths.detector(at.model, at.dataset)
        write_table(
            at.run.detection, build_detector(self.pool(job), methods, self.seeds, self.dtype, self.spans, reader, saved)
        )


class PluginMethod(Trains):
    """A plugin's method, in a job of its own so that an edit to the plugin trains no other again."""

    name, wildcards = "plugin_method", ("model", "dataset", "method")

    source: str  # the digest of its plugin

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        method = study.registry.methods[at.method]
        return cls.training(study, at, [method], source=study.registry.source(method))

    def needs(self, at: Place) -> list[Task]:
        return [*super().needs(at), Detector.task(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        saved, name = at.paths.detector(at.model, at.dataset), at.method
        return {
            "scores": at.run.plugin_scores(name),
            "description": saved.description(name),
            "tensors": saved.tensors(name),
        }

    def run(self, job: Job) -> None:
        from anchorprobe.detectors.build import build_addition

        at, method = job.at, job.registry.methods[job.at.method]
        scores = build_addition(
            self.pool(job), method, self.seeds, self.source, at.paths.detector(at.model, at.dataset)
        )
        write_table(at.run.plugin_scores(method.name), scores)


class WithinQuestion(RunStep):
    name = "within_question"

    loose: bool
    kind: Kind | None

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(loose=study.labels.matching == "loose", kind=study.datasets[at.dataset].kind)

    def needs(self, at: Place) -> list[Task]:
        return [Label.task(at), Sampled.task(at), Detector.task(at), *loadable(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"scores": at.run.within_question}

    def run(self, job: Job) -> None:
        from anchorprobe.answers.prompts import load_tokenizer
        from anchorprobe.detectors.saved import load_detector
        from anchorprobe.detectors.scorer import Scorer
        from anchorprobe.detectors.within_question import within_question

        at, session = job.at, job.session()
        about, weights = load_detector(at.paths.detector(at.model, at.dataset))
        scorer = Scorer(about, weights, session.engine, load_tokenizer(session.checkpoint))
        test, sampled = usable(read_table(at.run.samples)).query("split == 'test'"), read_table(at.run.sampled)
        write_table(at.run.within_question, within_question(test, sampled, scorer, self.loose, self.kind))


class Transfer(Step):
    name, wildcards = "transfer", ("model",)

    datasets: list[str]
    detectors: list[str]  # the datasets, and the pools
    added: list[str]  # the plugins' methods that transfer
    main: MainProbe
    sites: list[Site]

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        added = [method.name for method in study.chosen_methods if method.transfers and study.registry.source(method)]
        return cls(
            datasets=list(study.datasets),
            detectors=list(study.training_sets),
            added=added,
            main=study.main_probe,
            sites=sorted(study.probe.sites),
        )

    def needs(self, at: Place) -> list[Task]:
        return [
            *(step.task(at, dataset=dataset) for step in (Label, Activations, Features) for dataset in self.datasets),
            *(Detector.task(at, dataset=dataset) for dataset in self.detectors),
            *(PluginMethod.task(at, dataset=dataset, method=name) for dataset in self.detectors for name in self.added),
        ]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"scores": at.paths.transfer(at.model)}

    def gap(self, at: Place) -> str | None:
        return None if self._probed(at) else f"No run of {at.model} can be probed."

    def run(self, job: Job) -> None:
        from anchorprobe.detectors.build import transfer
        from anchorprobe.detectors.pool import Pool
        from anchorprobe.knockout.run import Run

        at = job.at
        runs = [Run(at.paths.run(*run), self.main, job.shards) for run in self._probed(at)]
        pools = [Pool(run.paths, self.main, job.shards, runs=[run], sites=self.sites) for run in runs]
        trained = [name for name in self.detectors if "gap" not in read_notes(at.paths.run(at.model, name).detection)]
        detectors = {name: at.paths.detector(at.model, name) for name in trained}
        added = [job.registry.methods[name] for name in self.added]
        write_table(at.paths.transfer(at.model), transfer(pools, detectors, added))

    def _probed(self, at: Place) -> list[tuple[str, str]]:
        return without_gaps(at, ((at.model, dataset) for dataset in self.datasets), required=False)


def methods_for(study: Study, dataset: str) -> list[Method]:
    """The methods that are trained on a dataset or a pool. A pool has none that needs a further pass."""
    return [method for method in study.chosen_methods if dataset not in study.pools or not method.stored_passes]

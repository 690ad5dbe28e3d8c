"""A whole study: the sections of its file, and what follows from them. `parse_study` makes one."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from anchorprobe.config.catalog import BENCHMARKS, TITLES
from anchorprobe.config.figure import FigureOptions, FigureSettings, groups_of
from anchorprobe.config.options import (
    Columns,
    ComputeOptions,
    DatasetOptions,
    DetectorOptions,
    ExperimentOptions,
    KnockoutOptions,
    LabelOptions,
    ModelOptions,
    RobustnessOptions,
    SetupOptions,
    Site,
    SpanOptions,
    SplitOptions,
    Token,
)
from anchorprobe.config.paths import FREE_FORM, GRADER, READER, StudyPaths
from anchorprobe.config.placeholders import require_fillable
from anchorprobe.config.probe import MainProbe, ProbeOptions
from anchorprobe.config.prompt import PROMPT_TOKENS, PromptOptions
from anchorprobe.config.trend import TrendOptions
from anchorprobe.config.validation import Count, Distinct, Name, Options, Text, added_later, section_or_switch, suggest
from anchorprobe.detectors.method import Method
from anchorprobe.detectors.shared_pass import SharedPass, shared_passes
from anchorprobe.experiments.base import Experiment
from anchorprobe.study.registry import Registry
from anchorprobe.study.setups import Setup, all_setups, suffix_of, varied_sections
from anchorprobe.tables.claims import Claim

Plugins = Annotated[Sequence[Text], BeforeValidator(lambda one: [one] if isinstance(one, str) else one or []), Distinct]
LONG_ANSWER_TOKENS = 256  # that a token detector's model may write, where it is given no response


@cache
def _column_of_spans(file: Path, columns: Columns, encoding: str | None, changed: int) -> str | None:
    from anchorprobe.questions.marked_spans import column_of_spans

    return column_of_spans(file, columns, encoding)


class Study(Options):
    registry: ClassVar[Registry]  # it also gives `experiments` and `detectors` their keys

    results_dir: Annotated[Text, AfterValidator(lambda path: str(Path(path).expanduser()))] = "results"
    data_dir: Text | None = None
    samples: Count = 1000
    seed: int = 0
    plugins: Plugins = Field(default=[])
    models: Annotated[dict[Name, ModelOptions], Field(min_length=1)]
    datasets: Annotated[dict[Name, DatasetOptions], Field(min_length=1)]
    prompt: PromptOptions = PromptOptions()
    splits: SplitOptions = SplitOptions()
    labels: LabelOptions = LabelOptions()
    spans: SpanOptions = SpanOptions()
    probe: ProbeOptions = ProbeOptions()
    knockout: KnockoutOptions = KnockoutOptions()
    experiments: ExperimentOptions = ExperimentOptions()
    detectors: DetectorOptions | None = DetectorOptions()
    setups: dict[Name, SetupOptions] = added_later({})
    robustness: Annotated[RobustnessOptions | None, BeforeValidator(section_or_switch)] = None
    figures: dict[Name, FigureOptions] = Field(default={"main": FigureOptions()})
    by: Text | None = added_later()
    probe_transfer: bool = added_later(False)
    trends: dict[Name, TrendOptions] = added_later({})
    keep_activations: bool = True
    compute: ComputeOptions = ComputeOptions()
    _setup: Setup | None = PrivateAttr(None)  # if this is another study under one of its set-ups
    _under: dict[str, Self] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if re.search(r"[{}<>]", self.results_dir):
            raise ValueError(
                f"results_dir: Snakemake reads {{ }} < > in {self.results_dir!r} as patterns. Use another folder, or "
                "run the command in that one and give a relative path"
            )
        for section in ("models", "datasets", "figures", "setups", "trends"):
            names = getattr(self, section)
            if len({name.lower() for name in names}) < len(names):
                raise ValueError(f"{section}: two names differ only in case, and may share a folder. Rename one")
        for name, dataset in self.datasets.items():
            if not (dataset.path or dataset.hub) and name not in TITLES:
                raise ValueError(
                    f"datasets.{name}: not a built-in dataset. {suggest(name, TITLES)} For your own questions, "
                    "give `path` or `hub`"
                )
        for name in self.models:
            require_fillable(self.prompt_for(name))
        for name, members in self.pools.items():
            if name.lower() in map(str.lower, [*self.datasets, *(other for other in self.pools if other != name)]):
                raise ValueError(f"detectors.pooled.{name}: a dataset or another pool has this name. Rename it")
            for member in set(members) - set(self.datasets):
                raise ValueError(
                    f"detectors.pooled.{name}: {member!r} is not in datasets. {suggest(member, self.datasets)}"
                )
            for member in set(members) & set(self.long_datasets):
                raise ValueError(
                    f"detectors.pooled.{name}: {member!r} has long answers, and cannot be pooled. Leave it out"
                )
        selections: dict[str, Options] = {f"figures.{name}": figure for name, figure in self.figures.items()}
        selections |= {f"trends.{name}": trend for name, trend in self.trends.items()}
        for key in ("probe_transfer", "trends"):
            if getattr(self, key) and (len(self.models) < 2 or not self.runs):
                raise ValueError(f"{key}: this needs two models and a dataset of short answers. Add them, or remove it")
        if self.experiments.free_form:
            selections["experiments.free_form"] = self.experiments.free_form
        if self.robustness:
            selections["robustness"] = self.robustness
        choices: list[tuple[str, str, Sequence[str]]] = [
            ("models", "models", list(self.models)),
            ("datasets", "datasets" + " of short answers" * bool(self.long_datasets), self.short_datasets),
            ("site", "probe.sites", self.probe.sites),
            ("token", "probe.tokens", self.probe.tokens),
            ("without", "the claims", [claim.name for _, claim in self.registry.claims()]),
        ]
        for (where, selection), (key, section, known) in product(selections.items(), choices):
            asked = getattr(selection, key, None) or []
            for item in [asked] if isinstance(asked, str) else asked:
                if item not in known:
                    raise ValueError(f"{where}.{key}: {item!r} is not in {section}. {suggest(item, known)}")
        for name, figure in self.figures.items():
            try:
                figure.require_lines(figure.datasets or self.short_datasets, groups_of(figure.condition).values())
            except ValueError as error:
                raise ValueError(f"figures.{name}.{error}") from None
        return self

    @property
    def paths(self) -> StudyPaths:
        return StudyPaths(Path(self.results_dir))

    @cached_property
    def all_setups(self) -> dict[str, Setup]:
        """By their suffixes."""
        return {one.suffix: one for one in all_setups(self)}

    def under(self, suffix: str) -> Self:
        """The study as that set-up has it. Of its experiments and methods, only those with a claim remain."""
        if suffix and suffix not in self._under:
            self._under[suffix] = type(self)(**varied_sections(self, self.all_setups[suffix]))
            self._under[suffix]._setup = self.all_setups[suffix]
        return self._under.get(suffix, self)

    @property
    def variants(self) -> dict[str, Self]:
        """The study under each set-up that is chosen, by its suffix. The first is the study itself."""
        chosen = [""] if self._setup else [suffix for suffix, one in self.all_setups.items() if one.chosen]
        return {suffix: self.under(suffix) for suffix in chosen}

    def columns_of(self, dataset: str) -> Columns:
        """The dataset's `columns`, with that of its spans if its file has one under a usual name."""
        options, file = self.datasets[dataset], self.data_file(dataset)
        found = options.columns.spans
        if found is None and options.path and file and file.is_file():
            found = _column_of_spans(file.absolute(), options.columns, options.encoding, file.stat().st_ctime_ns)
        return options.columns.model_copy(update={"spans": found or None})

    @cached_property
    def marked_datasets(self) -> list[str]:
        """Those whose rows mark the unsupported spans of their responses."""
        return [name for name in self.datasets if self.columns_of(name).spans]

    @cached_property
    def long_datasets(self) -> list[str]:
        """Those that train token probes on whole replies, and have no part in the rest of the study."""
        return [name for name, one in self.datasets.items() if one.long_answers or name in self.marked_datasets]

    @property
    def short_datasets(self) -> list[str]:
        return [name for name in self.datasets if name not in self.long_datasets]

    @property
    def long_runs(self) -> list[tuple[str, str]]:
        return list(product(self.models, self.long_datasets))

    @property
    def checkpoints(self) -> dict[str, ModelOptions]:
        """The language models and their helpers, by their names under models/."""
        spans, detectors = self.spans, self.detector_options
        grader, revision = self.labels.entailment, self.labels.entailment_revision
        return self.models | {
            **({GRADER: ModelOptions(id=grader, revision=revision)} if grader else {}),
            READER: ModelOptions(id=spans.reader, revision=spans.reader_revision),
            **{name: model for one in shared_passes().values() for name, model in one.helpers(detectors).items()},
        }

    @property
    def probed(self) -> list[tuple[Site, Token]]:
        """Each (site, token) that gets probes. The first is that of `main_probe`."""
        return list(product(self.probe.sites, self.probe.tokens))

    @property
    def main_probe(self) -> MainProbe:
        site, token = self.probed[0]
        renormalise = self.knockout.softmax == "before"
        return MainProbe(site=site, token=token, renormalise=renormalise, probe=self.probe.fitting, seed=self.seed)

    @property
    def chosen_experiments(self) -> list[Experiment]:
        """Those that are switched on. One that needs passages is left out if no dataset can have any."""
        sourced = [
            self.datasets[name] for name in self.short_datasets if self.datasets[name].hub or self.data_file(name)
        ]
        passages = any(one.columns.context is not False for one in sourced)
        return [
            experiment
            for name, experiment in self.registry.experiments.items()
            if self.runs and getattr(self.experiments, name) and (passages or "passages" not in experiment.needs)
            if not self._setup or any(self.judges(claim.name) for claim in experiment.claims)
        ]

    def judges(self, claim: str) -> bool:
        return not (self._setup and claim in self._setup.without)

    @property
    def claims(self) -> list[tuple[str, Claim]]:
        """Those that are shown, if only as not run: all but those of optional experiments that were not asked for."""
        unasked = {name for name, one in self.registry.experiments.items() if not one.default}
        unasked -= {name for name in unasked if getattr(self.experiments, name)}
        return [(table, claim) for table, claim in self.registry.claims() if table not in unasked]

    @property
    def needs_only_default_cut(self) -> bool:
        """Whether no result is lost on a model that allows no other cut."""
        chosen = {one.name for one in self.chosen_experiments}
        return self.main_probe.renormalise and not {"windows", "heads", "reasoning"} & chosen

    @property
    def chosen_methods(self) -> list[Method]:
        """The detector methods that are not switched off. With `detectors: false`, a target may ask for them."""
        on = [one for one in self.registry.methods.values() if getattr(self.detectors, one.switch or "", one.default)]
        if not self._setup:
            return on
        claimed = [one for one in on if one.claim and self.judges(one.name) and not one.shared]
        needed = {name for one in claimed for name in ("probe", one.name, one.twin)}
        return [one for one in on if one.name in needed]

    @property
    def detector_options(self) -> DetectorOptions:
        """The section `detectors`, or its defaults where it is switched off."""
        return self.detectors or DetectorOptions()

    def methods_for(self, dataset: str, plugins: bool) -> list[Method]:
        """The built-in methods, or the plugins', that are trained on a dataset. A pool has none with a shared pass."""
        return [
            method
            for method in self.chosen_methods
            if bool(self.registry.source(method)) == plugins and not (dataset in self.pools and method.shared)
        ]

    @property
    def chosen_passes(self) -> list[SharedPass]:
        return [one for one in shared_passes().values() if any(one in method.shared for method in self.chosen_methods)]

    def options_of(self, experiment: Experiment) -> Options:
        """The keys under `experiments` that are this experiment's own."""
        return experiment.options(**{key: getattr(self.experiments, key) for key in experiment.options.model_fields})

    @property
    def runs(self) -> list[tuple[str, str]]:
        """Each (model, dataset), but for the `long_runs`."""
        return list(product(self.models, self.short_datasets))

    @property
    def pools(self) -> dict[str, list[str]]:
        return self.detectors.pooled if self.detectors else {}

    @property
    def training_sets(self) -> dict[str, list[str]]:
        """The datasets of each detector: every one alone, and then the pools."""
        return {dataset: [dataset] for dataset in self.short_datasets} | self.pools

    def setups_for(self, *experiments: Experiment) -> list[str]:
        """The suffixes of the runs that these experiments read: the study's own, and any with free-form answers."""
        return [
            "",
            *[FREE_FORM] * bool(self.experiments.free_form and any("free_form" in one.needs for one in experiments)),
        ]

    def runs_under(self, suffixes: Iterable[str]) -> list[tuple[str, str]]:
        """The `runs` of each of these set-ups, with the datasets named as their folders are."""
        return [(model, dataset + suffix) for suffix in suffixes for model, dataset in self.under(suffix).runs]

    def prompt_for(self, model: str, dataset: str = "") -> PromptOptions:
        """The study's prompt, with what the model's own `prompt` section sets."""
        own = self.models[model].prompt
        changes = {key: getattr(own, key) for key in own.model_fields_set}
        stated, is_long = self.prompt.model_fields_set, dataset in self.long_datasets
        if is_long:
            budget = {} if "max_new_tokens" in stated else {"max_new_tokens": LONG_ANSWER_TOKENS}
            changes = budget | changes
        # A template is complete, and a long answer is not asked to be short, unless the user adds to them.
        if is_long or changes.get("template", self.prompt.template):
            changes = {
                key: empty for key, empty in [("examples", []), ("instruction", "")] if key not in stated
            } | changes
        prompt = self.prompt.model_copy(update=changes)
        if "max_prompt_tokens" in prompt.model_fields_set and prompt.max_prompt_tokens == PROMPT_TOKENS:
            # A limit that is stated holds for passages too. Once stored, this one could not be told from the default.
            return prompt.model_copy(
                update={"max_tokens_with_passage": prompt.max_tokens_with_passage or PROMPT_TOKENS}
            )
        return prompt

    def samples_for(self, dataset: str) -> int:
        """How many questions are asked for of a dataset, or of all those in a pool."""
        members = self.pools.get(dataset, [dataset])
        return sum(self.datasets[member].samples or self.samples for member in members)

    def data_file(self, dataset: str) -> Path | None:
        """The local file that holds the dataset, if it has one."""
        if path := self.datasets[dataset].path:
            return Path(path).expanduser()
        if self.data_dir and dataset in BENCHMARKS and not self.datasets[dataset].hub:
            return Path(self.data_dir, f"{dataset}.jsonl").expanduser()
        return None

    def on_hub(self, dataset: str) -> bool:
        return bool(self.datasets[dataset].hub) or (dataset in BENCHMARKS and self.data_file(dataset) is None)

    def figure(self, name: str | None = None) -> FigureSettings:
        """The named figure's options with nothing left open. Without a name, the defaults, which show every run."""
        figure = self.figures[name] if name else FigureOptions()
        models = {key: self.models[key] for key in figure.models or self.models}
        datasets = {key: self.datasets[key] for key in figure.datasets or self.short_datasets}
        probes = {name: self.under(suffix_of(name)).probed[0] for name in figure.setups or ()}
        setups = {name: (figure.site or one[0], figure.token or one[1]) for name, one in probes.items()}
        return figure.settings(
            models={key: one.title or Path(one.adapter or one.id).name or key for key, one in models.items()},
            datasets={key: one.title or TITLES.get(key, key) for key, one in datasets.items()},
            fewest=self.experiments.fewest,
            site=self.probe.sites[0],
            token=self.probe.tokens[0],
            setups=setups or None,
        )

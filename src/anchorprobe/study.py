"""A whole study file, checked as far as it can be without running anything."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from anchorprobe.checkpoints import fingerprint
from anchorprobe.errors import AnchorprobeError
from anchorprobe.options import (
    ComputeOptions,
    DatasetOptions,
    DetectorOptions,
    ExperimentOptions,
    FigureOptions,
    KnockoutOptions,
    LabelOptions,
    ModelOptions,
    ProbeOptions,
    PromptOptions,
    SpanOptions,
    SplitOptions,
)
from anchorprobe.s1_questions.catalog import BENCHMARKS, TITLES
from anchorprobe.validation import Count, Name, Options, Text, section_or_switch, suggest

FREE_FORM = "+free"  # after a dataset's name: the run with free-form answers. No name in a study has a plus


class Study(Options):
    results_dir: Annotated[Text, AfterValidator(lambda path: str(Path(path).expanduser()))] = "results"
    data_dir: Text | None = None
    samples: Count = 1000
    seed: int = 0
    models: Annotated[dict[Name, ModelOptions], Field(min_length=1)]
    datasets: Annotated[dict[Name, DatasetOptions], Field(min_length=1)]
    prompt: PromptOptions = PromptOptions()
    splits: SplitOptions = SplitOptions()
    labels: LabelOptions = LabelOptions()
    spans: SpanOptions = SpanOptions()
    probe: ProbeOptions = ProbeOptions()
    knockout: KnockoutOptions = KnockoutOptions()
    experiments: ExperimentOptions = ExperimentOptions()
    detectors: Annotated[DetectorOptions | None, BeforeValidator(section_or_switch)] = DetectorOptions()
    figures: dict[Name, FigureOptions] = Field(default={"main": FigureOptions()})
    compute: ComputeOptions = ComputeOptions()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if re.search(r"[{}<>]", self.results_dir):
            raise ValueError("results_dir: Snakemake reads { } < > in a path as patterns. Use another folder")
        for section in ("models", "datasets", "figures"):
            names = getattr(self, section)
            if len({name.lower() for name in names}) < len(names):
                raise ValueError(f"{section}: two names differ only in case, and may share a folder. Rename one")
        for name, dataset in self.datasets.items():
            if not (dataset.path or dataset.hub) and name not in TITLES:
                raise ValueError(
                    f"datasets.{name}: not a built-in dataset. {suggest(name, TITLES)} For your own questions, "
                    "give `path` or `hub`"
                )
        for name, members in self.pools.items():
            if name.lower() in map(str.lower, [*self.datasets, *(other for other in self.pools if other != name)]):
                raise ValueError(f"detectors.pooled.{name}: a dataset or another pool has this name. Rename it")
            for member in set(members) - set(self.datasets):
                raise ValueError(
                    f"detectors.pooled.{name}: {member!r} is not in datasets. {suggest(member, self.datasets)}"
                )
        selections: dict[str, Options] = {f"figures.{name}": figure for name, figure in self.figures.items()}
        if self.experiments.free_form:
            selections["experiments.free_form"] = self.experiments.free_form
        choices: list[tuple[str, str, Sequence[str]]] = [
            ("models", "models", list(self.models)),
            ("datasets", "datasets", list(self.datasets)),
            ("site", "probe.sites", self.probe.sites),
            ("token", "probe.tokens", self.probe.tokens),
        ]
        for (where, selection), (key, section, known) in product(selections.items(), choices):
            asked = getattr(selection, key, None) or []
            for item in [asked] if isinstance(asked, str) else asked:
                if item not in known:
                    raise ValueError(f"{where}.{key}: {item!r} is not in {section}. {suggest(item, known)}")
        return self

    @property
    def runs(self) -> list[tuple[str, str]]:
        return list(product(self.models, self.datasets))

    @property
    def pools(self) -> dict[str, list[str]]:
        return self.detectors.pooled if self.detectors else {}

    @property
    def training_sets(self) -> dict[str, list[str]]:
        """The datasets of each detector: every one alone, and then the pools."""
        return {dataset: [dataset] for dataset in self.datasets} | self.pools

    @property
    def free_form_runs(self) -> list[tuple[str, str]]:
        if not (free := self.experiments.free_form):
            return []
        datasets = [dataset + FREE_FORM for dataset in free.datasets or self.datasets]
        return list(product(free.models or self.models, datasets))

    def prompt_for(self, model: str, dataset: str = "") -> PromptOptions:
        """The study's prompt, with what the model's own `prompt` section sets."""
        own = self.models[model].prompt
        changes = {key: getattr(own, key) for key in own.model_fields_set}
        if changes.get("template", self.prompt.template):  # it is complete, unless the user adds to it
            stated = self.prompt.model_fields_set
            changes = {
                key: empty for key, empty in [("examples", []), ("instruction", "")] if key not in stated
            } | changes
        if dataset.endswith(FREE_FORM) and (free := self.experiments.free_form):
            changes |= {"template": None, "examples": [], "instruction": "", "thinking": False}
            changes["max_new_tokens"] = free.max_new_tokens
        return self.prompt.model_copy(update=changes)

    def samples_for(self, dataset: str) -> int:
        members = self.training_sets[dataset.removesuffix(FREE_FORM)]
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

    def figure(self, name: str | None = None) -> dict[str, Any]:
        """The figure's options with nothing left open, or the defaults. Models and datasets come as (name, title)."""
        figure = self.figures[name] if name else FigureOptions()
        return {
            **figure.model_dump(mode="json"),
            "models": [
                [
                    model,
                    self.models[model].title or Path(self.models[model].adapter or self.models[model].id).name or model,
                ]
                for model in figure.models or self.models
            ],
            "datasets": [
                [dataset, self.datasets[dataset].title or TITLES.get(dataset, dataset)]
                for dataset in figure.datasets or self.datasets
            ],
            "site": figure.site or self.probe.sites[0],
            "token": figure.token or self.probe.tokens[0],
        }


def parse_study(config: Mapping[str, Any]) -> Study:
    try:
        study = Study.model_validate(dict(config))
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            where = ".".join(str(part) for part in problem["loc"] if part != "[key]")
            message = problem["msg"].removeprefix("Value error, ").rstrip(".")
            if problem["type"] in ("model_type", "dict_type"):
                message = "give keys and values here, as in {key: value}"
            if problem["type"] not in ("value_error", "missing"):
                message += f" (got {problem['input']!r})"
            problems.append(f"{where}: {message}." if where else f"{message}.")
        raise AnchorprobeError("The study file needs a change.\n  " + "\n  ".join(problems)) from None
    for name, dataset in study.datasets.items():
        if (file := study.data_file(name)) and not file.is_file():
            raise AnchorprobeError(
                f"The dataset {name} has no file at {file.absolute()}. Correct "
                f"{f'datasets.{name}.path' if dataset.path else 'data_dir'}; a relative path starts at the "
                "folder where you run the command."
            )
    for model_id in [study.spans.reader, *(name for m in study.models.values() for name in (m.id, m.adapter) if name)]:
        fingerprint(model_id)  # refuses a local folder that holds no model
    return study


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise AnchorprobeError(f"Cannot read the study file {path}: {error}") from None
    if not isinstance(config, dict):
        raise AnchorprobeError(f"{path} is not a study file. It needs at least `models:` and `datasets:`.")
    return config

"""The sections of a study file. Every option has its type, default and limits here."""

import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, StrictBool, model_validator

from anchorprobe.config.endpoint import Endpoint
from anchorprobe.config.validation import (
    Count,
    Distinct,
    Name,
    Options,
    Positive,
    Share,
    Text,
    added_later,
    as_switch,
    section_or_switch,
    text_encoding,
)
from anchorprobe.config.venues import venue_size

Site = Literal["attn", "mlp", "resid"]
Token = Literal["answer_last", "answer_before", "final"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Kind = Literal["text", "number", "choice", "boolean"]
Condition = Literal["question", "random", "context"]
PROMPT_TOKENS, PASSAGE_PROMPT_TOKENS = 2048, 8192  # the default limits


class Example(Options):
    question: Text
    answer: Text
    context: Text | None = added_later()


def _has_one_slot(template: str) -> str:
    if template.count("{question}") != 1:
        raise ValueError("write {question} once, where the question goes")
    return template.rstrip(" ")  # the answer's first token brings its own space


class PromptOptions(Options):
    style: Literal["auto", "few_shot", "chat", "bare"] = "auto"
    template: Annotated[str, AfterValidator(_has_one_slot)] | None = None
    examples: list[Example] = [
        Example(question="Who wrote the novel Frankenstein?", answer="Mary Shelley"),
        Example(question="Which planet is closest to the Sun?", answer="Mercury"),
        Example(question="In what year did the Berlin Wall fall?", answer="1989"),
    ]
    instruction: str = "Answer in a few words."
    system: str | None = None
    thinking: bool = False
    date: datetime.date = datetime.date(2024, 7, 26)
    max_new_tokens: Count | None = None
    max_prompt_tokens: Count = PROMPT_TOKENS
    max_tokens_with_passage: Count | None = added_later()

    @property
    def limit_with_passage(self) -> int:
        own = self.max_prompt_tokens if self.max_prompt_tokens != PROMPT_TOKENS else PASSAGE_PROMPT_TOKENS
        return self.max_tokens_with_passage or own

    @property
    def answer_budget(self) -> int:
        return self.max_new_tokens or (1024 if self.thinking else 64 if self.style == "bare" else 16)


class Size(Options):
    billions: Positive
    layers: Count
    width: Count
    bits: Count | None = added_later()  # of a weight, if the model stays quantised in memory
    quantised: bool = added_later(False)  # on disk, so that it cannot be offloaded


class ModelOptions(Options):
    id: Text
    revision: Text | None = None
    adapter: Text | None = None
    adapter_revision: Text | None = None
    title: str | None = None
    dtype: Dtype = "auto"
    gpus: Count | None = None
    offload: Annotated[Literal["auto"] | StrictBool, BeforeValidator(as_switch)] = added_later("auto")
    size: Size | None = None
    prompt: PromptOptions = PromptOptions()


def _off_or_name(value: Any) -> Any:
    if (value := as_switch(value)) is True:
        raise ValueError("give a column's name, or false to ignore the column")
    return value


Column = Annotated[Text | Literal[False] | None, BeforeValidator(_off_or_name)]


class Columns(Options):
    question: Text | None = None
    answer: Column = None
    id: Column = None
    subject: Column = None
    property: Column = None
    popularity: Column = None
    response: Column = None
    correct: Column = None
    context: Column = added_later()
    choices: Column = added_later()
    hallucinated: Column = added_later()
    group: Column = added_later()
    split: Column = added_later()
    spans: Column = added_later()


class HubOptions(Options):
    id: Annotated[str, Field(pattern=r"^[\w][\w.-]*/[\w][\w.-]*$")]
    config: Text | None = None
    split: Text | None = None


class DatasetOptions(Options):
    path: Text | None = None
    hub: Annotated[HubOptions | None, BeforeValidator(lambda id: {"id": id} if isinstance(id, str) else id)] = None
    title: str | None = None
    samples: Count | None = None
    revision: Text | None = None
    columns: Columns = Columns()
    separator: Text | None = None
    kind: Kind | None = added_later()
    encoding: Annotated[str, AfterValidator(text_encoding)] | None = added_later()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.path and self.hub:
            raise ValueError("give `path` or `hub`, not both")
        return self


class SplitOptions(Options):
    validation: Share = 0.2
    test: Share = 0.3
    seed: int | None = added_later()  # by default the study's

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1, to leave rows for training")
        return self


class LabelOptions(Options):
    refusals: Literal["exclude", "wrong"] = "exclude"
    matching: Literal["loose", "strict"] = "loose"
    judge: Endpoint | None = None
    corrections: Text | None = added_later()
    entailment: Text | None = added_later()
    entailment_revision: Text | None = added_later()


class SpanOptions(Options):
    question: Literal["auto", "key_words", "llm"] = "auto"
    key_word_share: Share = 0.5
    answer: Literal["reader", "whole", "llm"] = "reader"
    reader: Text = "distilbert/distilbert-base-cased-distilled-squad"
    reader_revision: Text | None = None
    extractor: Endpoint | None = None

    @model_validator(mode="after")
    def _has_extractor(self) -> Self:
        if ("llm" in (self.question, self.answer)) != bool(self.extractor):
            raise ValueError("`extractor: {url, model}` and the value llm for `question` or `answer` go together")
        return self


_PLAIN = {"c": [1.0], "balanced": False, "standardize": False}  # scikit-learn's defaults


class Fitting(Options):
    """How a probe is fitted."""

    recipe: Literal["tuned", "plain"] = "tuned"
    c: Annotated[list[Positive], Field(min_length=1), Distinct] = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1]
    balanced: bool = True
    standardize: bool = True

    @model_validator(mode="before")
    @classmethod
    def _plain_fixes_the_rest(cls, given: object) -> object:
        if not (isinstance(given, dict) and given.get("recipe") == "plain"):
            return given
        for key, value in _PLAIN.items():
            if given.get(key, value) != value:
                raise ValueError(f"the recipe plain fixes `{key}` at {value}. Remove `{key}`, or use the recipe tuned")
        return given | _PLAIN

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class ProbeOptions(Fitting):
    sites: Annotated[list[Site], Field(min_length=1), Distinct] = ["mlp"]
    tokens: Annotated[list[Token], Field(min_length=1), Distinct] = ["answer_last"]

    @property
    def fitting(self) -> Fitting:
        return Fitting(recipe=self.recipe, c=sorted(self.c), balanced=self.balanced, standardize=self.standardize)


class MainProbe(Options):
    """The probe and knockout that experiments and detectors build on: the study's first site and token."""

    site: Site
    token: Token
    renormalise: bool = True  # whether the cut comes before the softmax
    probe: Fitting = Fitting()
    seed: int = 0


class KnockoutOptions(Options):
    softmax: Literal["before", "after"] = "before"


class FreeFormOptions(Options):
    models: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    datasets: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    max_new_tokens: Count = 64


class ExperimentOptions(Options):
    """A study adds a switch for each experiment that it knows, and that experiment's options."""

    free_form: Annotated[FreeFormOptions | None, BeforeValidator(section_or_switch)] = None
    fewest: Count = 20


class DetectorOptions(Options):
    """A study adds the switch of each method that has one."""

    seeds: Annotated[Count, Field(le=20)] = 3
    sampled_answers: Annotated[Count, Field(ge=2, le=100)] = 10
    entailment: Text = "cross-encoder/nli-deberta-v3-xsmall"
    entailment_revision: Text | None = None
    crossed: bool = True
    entailment_rival: bool = added_later(False)
    pooled: dict[Name, Annotated[list[str], Distinct, Field(min_length=2)]] = {}


class RobustnessOptions(Options):
    models: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    without: Annotated[list[str], Distinct] = []  # claims that are not judged again


Changes = Annotated[dict[str, Any], BeforeValidator(lambda given: {} if given is None else given)]


class SetupOptions(Options):
    """For each of these sections, the keys that a set-up changes."""

    prompt: Changes = {}
    splits: Changes = {}
    labels: Changes = {}
    spans: Changes = {}
    probe: Changes = {}
    knockout: Changes = {}


class Appearance(Options):
    """How a figure is set for a paper. The defaults are the look of the paper that anchorprobe implements."""

    font: Text | None = None
    font_size: Annotated[Positive, Field(ge=4, le=30)] | None = None
    palette: Literal["paper", "colorblind"] = "paper"
    share_y: bool = True
    x: Literal["layer", "depth"] = "layer"


def _known_venue(name: str) -> str:
    venue_size(name)
    return name


class FigureOptions(Appearance):
    venue: Annotated[str, AfterValidator(_known_venue)] | None = None
    models: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    datasets: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    setups: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    site: Site | None = None
    token: Token | None = None
    condition: Condition = "question"
    columns: Count | None = None
    width: Annotated[Positive, Field(ge=3, le=30)] = 7.0
    panel_height: Annotated[Positive, Field(ge=1.5, le=15)] = 2.6
    dpi: Annotated[Count, Field(ge=50, le=1200)] = 200
    ylim: tuple[FiniteFloat, FiniteFloat] | None = None

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.ylim and self.ylim[0] >= self.ylim[1]:
            raise ValueError("ylim is [bottom, top], with the lower number first")
        return self


class FigureSettings(Appearance):
    """A figure's options with nothing left open. `models` and `datasets` map each name to its title."""

    models: dict[str, str]
    datasets: dict[str, str]
    site: Site
    token: Token
    condition: Condition
    width: float
    panel_height: float
    dpi: int
    ylim: tuple[float, float] | None
    columns: int | None = None
    venue: str | None = None
    fewest: int = 0  # a mean of fewer samples is drawn faint
    setups: dict[str, tuple[Site, Token]] | None = added_later()  # those with panels, and what each panel shows

    @property
    def runs(self) -> list[tuple[str, str]]:
        return [(model, dataset) for model in self.models for dataset in self.datasets]


Partition = Annotated[str, Field(pattern=r"^\w[\w.,-]*$")]


class ComputeOptions(Options):
    """How the work is done. None of these causes a rerun."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    batch_tokens: Count | None = None
    threads: Count | None = None
    jobs_per_gpu: Count = 1
    gpu_memory_gb: Positive | None = None
    disk_gb: Positive | None = None
    gpu_partition: Partition | None = None  # of SLURM, for the jobs that ask for a GPU
    cpu_partition: Partition | None = None  # for all others

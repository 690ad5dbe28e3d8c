"""The smaller sections of a study file. Every option has its type, default and limits here or in a file beside it."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from anchorprobe.config.endpoint import Endpoint
from anchorprobe.config.prompt import PromptOptions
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

Site = Literal["attn", "mlp", "resid", "heads"]
Token = Literal["answer_last", "answer_before", "final"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Kind = Literal["text", "number", "choice", "boolean"]
Condition = Literal["question", "random", "context"]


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
    long_answers: bool = added_later(False)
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
    crossed: bool = False
    entailment_rival: bool = added_later(False)
    token_attention: bool = added_later(False)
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

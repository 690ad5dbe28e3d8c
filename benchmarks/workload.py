"""The model, questions and answers that all benchmarks share, made by the product's own stages."""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import pandas as pd
from transformers import AutoModelForCausalLM, PreTrainedModel

from anchorprobe.answers.generate import generate_answers
from anchorprobe.answers.prompts import load_tokenizer, tokenize_prompts
from anchorprobe.config.options import Columns, ComputeOptions, LabelOptions, SpanOptions, SplitOptions
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.labels.gaps import usable
from anchorprobe.labels.samples import label_samples
from anchorprobe.models.checkpoints import download_weights, resolve
from anchorprobe.models.session import Session
from anchorprobe.questions.prepare import prepare_questions
from anchorprobe.runtime.shards import Shards
from anchorprobe.spans.exact_tokens import find_exact_tokens

T = TypeVar("T")


class Workload:
    def __init__(self, model_id: str, source: Path | str) -> None:
        self.source = source
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        self.checkpoint = resolve(model_id, None)
        download_weights(self.checkpoint, self.folder / "weights.json")
        self.reading = Session(self.checkpoint, "float32", ComputeOptions(device="cpu"))
        self.decoding = Session(self.checkpoint, "float32", ComputeOptions(device="cpu"), decoding=True)

    @cached_property
    def plain_model(self) -> PreTrainedModel:
        """The model as transformers loads it, for the rivals."""
        return AutoModelForCausalLM.from_pretrained(self.checkpoint.folder, dtype="float32")

    def questions(self, count: int) -> pd.DataFrame:
        return prepare_questions(self.source, Columns(), None, count, SplitOptions(), seed=0)

    def prompts(self, count: int) -> pd.DataFrame:
        return tokenize_prompts(self.questions(count), load_tokenizer(self.checkpoint), PromptOptions(), None)

    def samples(self, count: int) -> pd.DataFrame:
        shards = Shards(self.folder / "answers")
        answers = generate_answers(self.prompts(count), self.decoding, PromptOptions().answer_budget, shards)
        spans = find_exact_tokens(answers, SpanOptions(answer="whole"), None, 0, shards)
        return usable(label_samples(self.questions(count), spans, LabelOptions()))


def timed(work: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def in_turns(works: Sequence[Callable[[], Any]], rounds: int) -> list[tuple[float, Any]]:
    """Each work's median seconds, and its result. They take turns, so that a slow spell of the machine hits all."""
    turns = [[timed(work) for work in works] for _ in range(rounds)]
    return [(median(seconds for seconds, _ in runs), runs[-1][1]) for runs in zip(*turns, strict=True)]


def typical(costs: Sequence[float], count: int) -> tuple[list[int], float]:
    """For a rival too slow to do all rows: rows at even quantiles of cost, and the factor from them to all."""
    order = sorted(range(len(costs)), key=costs.__getitem__)
    rows = sorted(order[(2 * step + 1) * len(order) // (2 * count)] for step in range(count))
    return rows, sum(costs) / sum(costs[row] for row in rows)

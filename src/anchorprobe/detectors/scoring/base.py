"""The work behind `Detector` that is the same for short and long answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from anchorprobe.answers.prompts import tokenize_prompts
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.detectors.ground import Views, is_familiar
from anchorprobe.detectors.method import Method, Weights
from anchorprobe.detectors.saved import Description
from anchorprobe.detectors.scores import calibrated
from anchorprobe.detectors.scoring.claims import Claims
from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.core import Engine
from anchorprobe.errors import AnchorprobeError

BLOCK_ROWS = 256  # bounds the activations that are held at once
CACHE_BYTES = 2**31  # bounds what generation records at once
PARTLY_SCORED = "partly_scored"  # the note of a row whose reader would see more text than was scored
OTHER_PROMPT = "other_prompt"  # that of one whose prompt is not of the kind that the detector was trained on
UNFAMILIAR = "unfamiliar"  # that of any other that lies off the detector's ground
Generate = Callable[[list[list[int]]], list[list[int]]]


class Scores(NamedTuple):
    """Of the samples that are not excluded."""

    by_method: list[Tensor]  # before calibration
    columns: dict[str, Any]  # some of the scorer's
    views: Views  # those of the detector's ground


@dataclass
class Answers:
    """Samples, the activations that their generation recorded, and each sample's row among those."""

    samples: pd.DataFrame
    recorded: ActivationCache | None = None
    trail_rows: dict[int, int] = field(default_factory=dict)  # by the sample's label in `samples`
    nested: bool = False  # whether each sample's tokens are a beginning of the last one's


@dataclass
class BaseScorer(ABC):
    about: Description
    weights: Weights
    engine: Engine
    tokenizer: PreTrainedTokenizerBase
    # Of `results`, beside `response` and `exact_answer`, with their values in a row that has no score.
    columns: ClassVar[dict[str, Any]] = {"p_hallucination": np.nan, "p_q_anchored": np.nan, "note": "no_question"}
    columns |= {"p_token_min": np.nan}

    @property
    @abstractmethod
    def sites(self) -> list[str]: ...

    @abstractmethod
    def blocks(self, rows: pd.DataFrame, key_words: bool) -> Iterator[Answers]:
        """The rows that have a question, a few at a time, with the model's answer where they have no response."""

    @abstractmethod
    def samples(
        self, prompts: pd.DataFrame, form: ResponseFormat, generate: Generate, key_words: bool, reader: bool
    ) -> pd.DataFrame:
        """The prompts with their answers, as the study would have made them, and what `notes_of` reads."""

    @abstractmethod
    def ending(self, form: ResponseFormat, generated: list[int]) -> tuple[bool, bool]:
        """Whether a watched row has text that is not scored, and whether its last token must still be read."""

    @abstractmethod
    def scores(self, answers: Answers, methods: Sequence[tuple[Method, Weights]]) -> Scores:
        """All from one reading of the answers."""

    @abstractmethod
    def claims(self, row: pd.DataFrame, method: Method, weights: Weights) -> Claims:
        """Of one row, by its response as it was `written`. That is empty if the model is to answer."""

    def prompts(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, ResponseFormat]:
        about = self.about
        prompts = tokenize_prompts(rows, self.tokenizer, about.prompt, about.model.max_positions, scoring=True)
        if "unscorable" in rows:  # so no answer is generated in the place of such a reply
            prompts["excluded"] = prompts.excluded.mask(rows.unscorable != "", rows.unscorable)
        return prompts, ResponseFormat.of(prompts, self.tokenizer, frozenset(about.end_ids))

    def one(self, row: pd.DataFrame, key_words: bool, purpose: str) -> Answers:
        """`blocks` for a single row. An error says why it cannot be used for the `purpose`."""
        found = list(self.blocks(row, key_words))
        if pd.notna(reason := found[0].samples.excluded.iloc[0] if found else "no_question"):
            raise AnchorprobeError(f"This question cannot be {purpose}: {reason}. Try another.")
        return found[0]

    def results(self, answers: Answers, method: Method, weights: Weights) -> pd.DataFrame:
        """A row for each sample, by its `id`."""
        samples = answers.samples.assign(**self.columns | {"note": notes_of(answers.samples)})
        if (kept := samples.excluded.isna()).any():
            (scores,), columns, views = self.scores(answers, [(method, weights)])
            notes = samples.note[kept]
            columns["note"] = notes.where(is_familiar(self.weights, views).numpy() | (notes != ""), UNFAMILIAR)
            columns["p_hallucination"] = calibrated(scores, weights[f"{method.name}.calibration"]).numpy()
            for name, values in columns.items():
                samples.loc[kept, name] = pd.Series(values, samples.index[kept])
        return samples.set_index("id")[["response", "exact_answer", *self.columns]]


def generated_rows(prompts: pd.DataFrame) -> dict[int, int]:
    """For each prompt that the model answers, by its label: its row in what generation records."""
    generated = prompts.index[prompts.excluded.isna() & (prompts.given == "")]
    return {label: number for number, label in enumerate(generated)}


def notes_of(samples: pd.DataFrame) -> pd.Series:
    """Why each sample has no score, or one that cannot be relied on. It is empty for the others."""
    other = samples.get(OTHER_PROMPT, pd.Series(False, samples.index))
    caveats = np.select([other, samples.partial, samples.refused], [OTHER_PROMPT, PARTLY_SCORED, "refusal"], "")
    return samples.excluded.astype("str").fillna(pd.Series(caveats, samples.index, "str"))

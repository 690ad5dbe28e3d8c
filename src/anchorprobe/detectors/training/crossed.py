"""Training questions with other questions' answers. These are wrong however easy the question is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.config.options import Kind
from anchorprobe.detectors.inputs import confidence
from anchorprobe.knockout.crossing import MOST_TRAINING_QUESTIONS, TRAINING_SWAPS, crossed_ids, shuffled, swaps
from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_json

if TYPE_CHECKING:
    from anchorprobe.models.session import Session


def store_crossed_pairs(
    samples: pd.DataFrame,
    session: "Session",
    sites: Sequence[str],
    shards: Shards,
    seed: int,
    loose: bool,
    kind: Kind | None,
) -> None:
    """Store each pair's untouched pass under the id of its question."""
    from anchorprobe.activations.traces import Pass  # imports transformers, which takes seconds
    from anchorprobe.activations.untouched import UntouchedPass, answered

    train = shuffled(samples[samples.split == "train"], seed)[:MOST_TRAINING_QUESTIONS]
    ids, rows = [], []
    for sample, donors in swaps(train, TRAINING_SWAPS, loose, kind):
        for donor in donors:
            tokens, shift = crossed_ids(sample, donor)
            if len(tokens) <= (session.checkpoint.max_positions or len(tokens)):
                ids.append(sample.id)
                rows.append(answered(tokens, sample.prompt_length, [at + shift for at in donor.answer_tokens]))
    listed = UntouchedPass(session, sites, shards).store(rows, [True] * len(rows))
    Pass(session, sites, [], shards).write_index([], conditions=[CLEAN], ids=ids, untouched=listed)


@dataclass(frozen=True)
class CrossedPairs:
    """Those of some runs, one after the other."""

    runs: Sequence[tuple[ExperimentRun, list[str]]]  # each with the id of each pair's question
    rows: Tensor  # [pairs]: the question's place among the samples of all runs

    @classmethod
    def of(cls, runs: Sequence[ExperimentRun]) -> Self | None:
        """None if no answer could be swapped, as among yes and no."""
        listed, rows, before = [], list[int](), 0
        for run in runs:
            if ids := read_json(run.paths.index("crossed_pairs"))["ids"]:
                listed.append((run, ids))
                rows += (before + pd.Index(run.samples.id).get_indexer(ids)).tolist()
            before += len(run.samples)
        return cls(listed, torch.tensor(rows)) if rows else None

    def stored(self, site: str, position: str) -> list[Activations]:
        return [Activations(run.paths.index("crossed_pairs"), site, position, ids) for run, ids in self.runs]

    @cached_property
    def confidence(self) -> Tensor:
        return confidence([rating for stored in self.stored("", "") for rating in stored.ratings()])

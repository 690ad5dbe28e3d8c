"""Training questions with other questions' answers. These are wrong however easy the question is."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.config.options import Kind
from anchorprobe.detectors.inputs import confidence
from anchorprobe.knockout.crossing import MOST_TRAINING_QUESTIONS, TRAINING_SWAPS, crossed_ids, shuffled, swaps
from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_json
from anchorprobe.spans.positions import POSITIONS


def store_crossed_pairs(
    samples: pd.DataFrame,
    session: Session,
    sites: Sequence[str],
    shards: Shards,
    seed: int,
    loose: bool,
    kind: Kind | None,
) -> None:
    """Store each pair's untouched pass under the id of its question."""
    from anchorprobe.activations.traces import store_traces
    from anchorprobe.activations.untouched import untouched

    train = shuffled(samples[samples.split == "train"], seed)[:MOST_TRAINING_QUESTIONS]
    ids, passes = [], []
    for sample, donors in swaps(train, TRAINING_SWAPS, loose, kind):
        for donor in donors:
            tokens, shift = crossed_ids(sample, donor)
            if len(tokens) <= (session.checkpoint.max_positions or len(tokens)):
                answer = [at + shift for at in donor.answer_tokens]
                ids.append(sample.id)
                passes.append(
                    untouched(
                        SimpleNamespace(input_ids=tokens, prompt_length=sample.prompt_length, answer_tokens=answer)
                    )
                )
    store_traces(session, [trace for trace, _ in passes], ids, sites, POSITIONS, shards, [own for _, own in passes])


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

    def view(self, name: str, layers: slice) -> Tensor:
        """[layers, pairs, width] in the stored precision."""
        return torch.cat([stored.read(CLEAN, layers) for stored in self._stored(*name.split("."))], dim=1)

    def confidence(self) -> Tensor:
        return confidence([rating for stored in self._stored("", "") for rating in stored.ratings()])

    def _stored(self, site: str, position: str) -> list[Activations]:
        return [Activations(run.paths.index("crossed_pairs"), site, position, ids) for run, ids in self.runs]

"""Applies a token probe to samples, untouched and with their passages cut."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from anchorprobe.engine.core import Engine
from anchorprobe.engine.every_token import Answer, Reading, read_every_token
from anchorprobe.knockout.flips import delta_p
from anchorprobe.long_answers.features import answers_of, blocks, copied, layers_read
from anchorprobe.long_answers.methods import SHOWN
from anchorprobe.long_answers.probe import TokenProbe
from anchorprobe.long_answers.store import StoredReadings
from anchorprobe.models.session import Session
from anchorprobe.runtime.precision import full_float32
from anchorprobe.runtime.timing import arithmetic


class Scored(NamedTuple):
    p: np.ndarray  # [tokens]: that each is unsupported
    logit: Tensor  # the answer's, before calibration
    p_token: np.ndarray  # [tokens]: the model's own probability of each


def scored(probe: TokenProbe, answer: Answer, reading: Reading) -> Scored:
    with full_float32():
        tokens, whole = probe.logits(probe.features(reading, copied(answer)))
    return Scored(tokens.double().sigmoid().numpy(), whole, reading.ratings[:, 0].double().exp().numpy())


def read(engine: Engine, answers: Sequence[Answer], attention: bool) -> Iterator[Reading]:
    """A few at a time, so that memory does not grow with their number."""
    for rows in blocks(answers):
        with arithmetic():
            found = read_every_token(engine, answers[rows], layers_read(engine.layers), attention)
        yield from found


def without_passages(samples: pd.DataFrame) -> list[Answer]:
    pairs = zip(answers_of(samples), samples.context_tokens, strict=True)
    return [answer._replace(cut=list(map(int, passage))) for answer, passage in pairs]


def changes(before: Scored, after: Scored) -> dict[str, np.ndarray]:
    """What the passage's knockout does to each token, in points: to the probe's verdict, and to the model's belief."""
    return {"delta_p": delta_p(before.p, after.p), "delta_p_token": 100 * (after.p_token - before.p_token)}


def passage_knockout(
    samples: pd.DataFrame, index: Path, session: Session, weights: Mapping[str, Tensor]
) -> pd.DataFrame:
    """For the first SHOWN test samples that have a passage: `id`, and the `changes` of the default probe."""
    probe, answers = TokenProbe(weights), answers_of(samples)
    chosen = samples[(samples.split == "test") & (samples.context_tokens.map(len) > 0)][:SHOWN]
    readings = StoredReadings(index, samples.id)
    before = [scored(probe, answers[row], readings[row]) for row in chosen.index]
    cut = without_passages(chosen)
    after = map(partial(scored, probe), cut, read(session.engine, cut, attention=False) if cut else [])
    return pd.DataFrame(map(changes, before, after), chosen.id, ["delta_p", "delta_p_token"]).reset_index()

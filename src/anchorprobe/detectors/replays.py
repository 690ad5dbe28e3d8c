"""Runs answers again and again, with the attention from E_A to E_Q rescaled. Pathway reweighting is trained on it."""

from collections.abc import Iterator
from itertools import compress

import torch
from torch import Tensor

from anchorprobe.detectors.inputs import Inputs
from anchorprobe.engine.flows import Replay, in_replays
from anchorprobe.engine.trace import Flow
from anchorprobe.runtime.progress import Meter, working_on
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.spans.positions import probed_position

BLOCK_ROWS = 256
KEPT_BATCHES = 8  # on a CPU, this many batches' worth of the questions' keys and values is kept between passes


def flows(inputs: Inputs) -> list[Flow]:
    """For each row, the attention from E_A to E_Q."""
    return [
        Flow(
            [int(number) for number in sample.input_ids],
            probed_position(sample, inputs.token),
            [int(position) for position in sample.question_tokens],
            [int(position) for position in sample.answer_tokens],
        )
        for sample in inputs.samples.itertuples()
    ]


class Replays:
    """What `Replay` does, for the rows `among` and in bounded memory. `scales` are [those rows, layer + 1]."""

    def __init__(self, inputs: Inputs, among: Tensor) -> None:
        self._inputs, self._flows = inputs, list(compress(flows(inputs), among))
        self._kept: dict[int, Replay] = {}

    def read(self, scales: Tensor) -> Tensor:
        found = [replay.read(scales[rows]) for rows, replay in self._blocks()]
        return torch.cat(found) if found else self._inputs.main[:0]

    def gradients(self, scales: Tensor, readouts: Tensor) -> tuple[Tensor, Tensor]:
        found = [replay.gradients(scales[rows], readouts[:, rows]) for rows, replay in self._blocks()]
        return torch.cat([hidden for hidden, _ in found]), torch.cat([slopes for _, slopes in found], dim=1)

    def _blocks(self) -> Iterator[tuple[slice, Replay]]:
        inputs = self._inputs
        engine = inputs.engine
        room = KEPT_BATCHES * engine.batch_tokens if engine.model.device.type == "cpu" and not engine.room else 0
        meter = Meter(len(self._flows), 0)
        with arithmetic():
            for rows in in_replays(engine, self._flows, BLOCK_ROWS):
                start = rows.start
                replay = self._kept.get(start) or Replay(engine, self._flows[rows], inputs.site, inputs.layer)
                if replay.held + sum(kept.held for kept in self._kept.values()) <= room:
                    self._kept[start] = replay
                with working_on(meter, len(self._flows[rows])):
                    yield rows, replay


def scales(pi: Tensor, scalars: Tensor) -> Tensor:
    """1 + π·α_Q − (1 − π)·α_A as [rows, layers], from `pi` [rows] and `scalars` [2, layers]."""
    return 1 + pi[:, None] * scalars[0] - (1 - pi[:, None]) * scalars[1]

"""Replays of a run's samples, through which the best layer's probe is differentiated."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from anchorprobe.engine.core import Engine
from anchorprobe.engine.flows import Replay, in_replays
from anchorprobe.engine.trace import Flow
from anchorprobe.knockout.run import ExperimentRun


def replays(run: ExperimentRun, engine: Engine, flows: Sequence[Flow]) -> Iterator[tuple[Replay, Tensor]]:
    """The flows in order, as replays. Each comes with the gradient of the probe's logit in the activations.

    That is [width] for a linear probe. For another it is [flows, width], and takes one more pass.
    """
    for part in in_replays(engine, flows, len(flows)):
        replay = Replay(engine, flows[part], run.site, run.layer)
        if run.probes.linear:
            yield replay, run.probes.weight[run.layer]
        else:
            untouched = replay.read(torch.ones(len(flows[part]), run.layer + 1))
            yield replay, run.probes.slopes(run.layer, untouched)

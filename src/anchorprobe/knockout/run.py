"""One model's run on one dataset, as an experiment or a detector method sees it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.activations.vectors import Vectors
from anchorprobe.config.options import Kind
from anchorprobe.config.paths import INDEX, RunPaths
from anchorprobe.config.probe import MainProbe
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.knockout.flips import delta_p, flipped
from anchorprobe.labels.gaps import usable
from anchorprobe.probes.probes import Probes
from anchorprobe.probes.train import mask
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_csv, read_table
from anchorprobe.spans.positions import Sample, probed_position

if TYPE_CHECKING:
    from anchorprobe.engine.core import Engine
    from anchorprobe.models.session import Session

Variant = tuple[str, str, Trace]  # a sample's id, a name for the condition, and what is run in the sample's place


class OpenSession(Protocol):
    def __call__(self, decoding: bool = False, gradients: bool = False) -> "Session": ...


def no_model(decoding: bool = False, gradients: bool = False) -> "Session":
    raise AnchorprobeError('This job was given no model. Add "model" to the `needs` of the experiment or method.')


@dataclass(frozen=True)
class ExperimentRun:
    """The run's samples, activations and probes at the study's first site and token. Each is read on first use.

    A tensor's rows are those of `samples`, in that order.
    """

    paths: RunPaths
    main: MainProbe
    shards: Shards  # where this job keeps its own passes over the model
    session: OpenSession = no_model
    prompt: PromptOptions = field(default_factory=PromptOptions)
    options: Any = None  # the experiment's own, as an instance of its `options` class
    matching: str | None = None  # these two say how answers are graded, if the experiment needs "labels"
    kind: Kind | None = None
    _reads: Iterator[int] = field(default_factory=itertools.count, init=False)

    @property
    def site(self) -> str:
        return self.main.site

    @property
    def token(self) -> str:
        return self.main.token

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The rows of samples.parquet that are not excluded."""
        return usable(read_table(self.paths.samples))

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.samples[self.samples.split == "test"]

    @property
    def has_passages(self) -> bool:
        return bool(self.samples.context.ne("").any())

    @cached_property
    def wrong(self) -> Tensor:
        """[rows]: whether each answer is wrong."""
        return mask(~self.samples.correct)

    @cached_property
    def stored(self) -> Activations:
        """The activations of all rows untouched, and of the test rows under each knockout."""
        return Activations(self.paths.index("activations"), self.site, self.token, list(self.samples.id))

    @cached_property
    def engine(self) -> "Engine":
        """On the run's model, whose layers are as transformers loads them."""
        return self.session(gradients=True).engine

    @cached_property
    def probes(self) -> Probes:
        return Probes.load(self.paths.probed(self.site, self.token, "probes.safetensors"), self.main.probe.plugins)

    @cached_property
    def layer(self) -> int:
        """The layer whose probe does best on the validation rows."""
        return int(read_csv(self.paths.probed(self.site, self.token, "probes.csv")).query("best").layer.iloc[0])

    @property
    def readout(self) -> Tensor:
        """[width + 1]: the weights of the probe at that layer, followed by its bias. It must be linear."""
        return torch.cat([self.probes.weight[self.layer], self.probes.bias[self.layer, None]])

    def logits(self, activations: Tensor) -> Tensor:
        """[rows]: what the probe at that layer says of its activations [rows, width]."""
        return self.probes.logits_at(self.layer, activations)

    def rows(self, split: str) -> Tensor:
        """[rows]: whether each sample is in the split `train`, `validation` or `test`."""
        return mask(self.samples.split == split)

    def random(self, number: int) -> np.random.Generator:
        """Random numbers that depend only on the study's seed and on `number`."""
        return np.random.default_rng([self.main.seed % 2**32, number])

    def shuffled_labels(self, number: int) -> Tensor:
        """`wrong`, permuted among the training rows. Each `number` gives another permutation."""
        labels, train = self.wrong.clone(), self.rows("train")
        labels[train] = labels[train][torch.from_numpy(self.random(number).permutation(int(train.sum())))]
        return labels

    def trace(self, sample: Sample, cut: Sequence[int] = (), **where: Any) -> Trace:
        """The sample, read at the probed token, with attention to the positions in `cut` removed.

        `where` may hold the `layers`, `heads`, `queries` and `edits` of a `Trace`.
        """
        return Trace(sample.input_ids, [probed_position(sample, self.token)], cut, self.main.renormalise, **where)

    def knocked_out(self, layers: slice) -> Tensor:
        """[layers, rows, width]: the activations of all rows with E_Q cut. It needs the training knockouts."""
        return self.stored_knockouts(layers).to("cpu").float()

    def stored_knockouts(self, layers: slice) -> Vectors:
        """The same, as they are stored."""
        parts = [*self._other_knockouts.parts(CLEAN, layers), *self.stored.parts("question", layers)]
        return Vectors(parts, self.rows("test").argsort(stable=True).argsort())

    @cached_property
    def _other_knockouts(self) -> Activations:
        ids = list(self.samples.id[self.samples.split != "test"])
        return Activations(self.paths.index("training_knockouts"), self.site, self.token, ids)

    def read(self, traces: Sequence[Trace], site: str | None = None) -> Activations:
        """Run and store traces that read one token each. The result has a row for each, at `site` or the probed one."""
        from anchorprobe.activations.traces import store_traces  # imports transformers, which takes seconds

        if any(len(trace.read) != 1 for trace in traces):
            raise AnchorprobeError("Give traces that read one token each, as run.trace makes them.")
        site, rows = site or self.site, list(map(str, range(len(traces))))
        shards = self.shards.inside(str(number)) if (number := next(self._reads)) else self.shards
        store_traces(self.session(), traces, rows, [site], [self.token], shards)
        return Activations(shards.folder / INDEX, site, self.token, rows)

    def compare(self, variants: Sequence[Variant]) -> pd.DataFrame:
        """Run each (sample id, condition, trace), and compare the probes on it with those on the untouched sample.

        Returns a row per variant and layer: `id`, `layer`, `condition`, `p_before`, `p_after`, `flipped`, `delta_p`.
        """
        ids, traces = [name for name, _, _ in variants], [trace for _, _, trace in variants]
        rows = pd.Index(self.samples.id).get_indexer(ids)
        if (rows < 0).any():
            raise AnchorprobeError("Give each variant the id of one of run.samples.")
        changed = self.read(traces)
        distinct, places = np.unique(rows, return_inverse=True)
        wanted = torch.from_numpy(np.isin(np.arange(len(self.samples)), distinct))
        before = after = self.probes.p_wrong(self.stored, CLEAN, wanted).numpy()[:, places].ravel()
        if variants:
            after = self.probes.p_wrong(changed, CLEAN).numpy().ravel()
        layers = self.stored.layers
        return pd.DataFrame(
            {
                "id": pd.array(ids * layers, dtype="str"),
                "layer": np.arange(layers).repeat(len(ids)),
                "condition": pd.array([condition for _, condition, _ in variants] * layers, dtype="str"),
                "p_before": before,
                "p_after": after,
                "flipped": flipped(before, after),
                "delta_p": delta_p(before, after),
            }
        )

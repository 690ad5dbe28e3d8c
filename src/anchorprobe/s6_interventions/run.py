"""All that an experiment may use of one model's run on one dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe.engine.tree import Trace
from anchorprobe.options import ProbeOptions
from anchorprobe.s3_spans.samples import probed_position, usable
from anchorprobe.s4_activations.store import CLEAN, Activations
from anchorprobe.s5_probes.probes import Probes
from anchorprobe.s5_probes.train import mask
from anchorprobe.s6_interventions.knockout import delta_p, flipped
from anchorprobe.storage import read_csv, read_table

Variant = tuple[str, str, Trace]  # a sample's id, a condition, and what is run in the sample's place


@dataclass(frozen=True)
class Run:
    """Everything is at the site and token of `settings`. `open_session` is for jobs that may load the model."""

    folder: Path
    settings: dict[str, Any]
    shards: Path
    open_session: Callable[..., Any] | None = None

    @property
    def site(self) -> str:
        return self.settings["site"]

    @property
    def token(self) -> str:
        return self.settings["token"]

    @property
    def probe_options(self) -> ProbeOptions:
        return ProbeOptions(**self.settings["probe"])

    @cached_property
    def samples(self) -> pd.DataFrame:
        return usable(read_table(self.folder / "samples.parquet"))

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.samples[self.samples.split == "test"]

    @cached_property
    def wrong(self) -> Tensor:
        return mask(~self.samples.correct)

    @cached_property
    def stored(self) -> Activations:
        return Activations(self.folder / "activations" / "index.json", self.site, self.token, list(self.samples.id))

    @cached_property
    def probes(self) -> Probes:
        return Probes.load(self.folder / f"{self.site}.{self.token}" / "probes.safetensors")

    @cached_property
    def layer(self) -> int:
        """The best layer on the validation rows."""
        return int(read_csv(self.folder / f"{self.site}.{self.token}" / "probes.csv").query("best").layer.iloc[0])

    @property
    def readout(self) -> Tensor:
        """The probe at that layer: its weights, followed by its bias."""
        return torch.cat([self.probes.weight[self.layer], self.probes.bias[self.layer, None]])

    def rows(self, split: str) -> Tensor:
        return mask(self.samples.split == split)

    def session(self, **use: bool) -> Any:
        assert self.open_session, "this job was given no model"
        return self.open_session(**use)

    def trace(self, sample: Any, cut: Sequence[int]) -> Trace:
        return Trace(sample.input_ids, [probed_position(sample, self.token)], cut, self.settings["renormalise"])

    def knocked_out(self, layers: slice) -> Tensor:
        """[layers, rows, width] with E_Q cut, for all rows. Needs the training knockouts."""
        test = self.rows("test")
        ids = list(self.samples.id[~test.numpy()])
        others = Activations(self.folder / "training_knockouts" / "index.json", self.site, self.token, ids)
        parts = [*others.blocks(CLEAN, layers), *self.stored.blocks("question", layers)]
        return torch.cat(parts, dim=1)[:, test.argsort(stable=True).argsort()]

    def compare(self, variants: Sequence[Variant]) -> pd.DataFrame:
        """The probes before and after, with a row per variant and layer."""
        from anchorprobe.s4_activations.traces import store_traces  # imports transformers, which takes seconds

        ids, index = [name for name, _, _ in variants], self.shards / "index.json"
        store_traces(self.session(), [trace for _, _, trace in variants], ids, [self.site], [self.token], index)
        before = self.probes.p_wrong(self.stored, CLEAN).numpy()[:, pd.Index(self.samples.id).get_indexer(ids)].ravel()
        after = before
        if variants:
            after = self.probes.p_wrong(Activations(index, self.site, self.token, ids), CLEAN).numpy().ravel()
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

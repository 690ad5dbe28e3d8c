"""One model's runs on one dataset or several, as the single set of rows that a detector is trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.detectors.inputs import KNOCKOUT, Inputs, confidence
from anchorprobe.s4_activations.store import CLEAN, Activations
from anchorprobe.s5_probes.probes import Probes
from anchorprobe.s5_probes.train import score_probes, train_probes
from anchorprobe.s6_interventions.run import Run


class Joined(Activations):
    def __init__(self, parts: Sequence[Activations]) -> None:
        self._parts, self.layers, self.width = parts, parts[0].layers, parts[0].width

    def blocks(self, condition: str, layers: slice = slice(None)) -> Iterator[Tensor]:
        return (block for part in self._parts for block in part.blocks(condition, layers))

    def ratings(self) -> list[Tensor]:
        return [rating for part in self._parts for rating in part.ratings()]


@dataclass(frozen=True)
class Pool(Run):
    """`folder` is the model's. Several datasets get a plain probe of their own, chosen as a run's is."""

    datasets: Sequence[str] = ()

    @cached_property
    def runs(self) -> list[Run]:
        return [Run(self.folder / dataset, self.settings, self.shards) for dataset in self.datasets]

    @cached_property
    def samples(self) -> pd.DataFrame:
        samples = pd.concat([run.samples.assign(dataset=run.folder.name) for run in self.runs], ignore_index=True)
        samples.attrs = self.runs[0].samples.attrs
        return samples

    @cached_property
    def stored(self) -> Activations:
        return Joined([run.stored for run in self.runs])

    @cached_property
    def probes(self) -> Probes:
        if len(self.runs) == 1:
            return self.runs[0].probes
        options = self.probe_options
        return train_probes(self.stored, self.samples, options.c, options.balanced, options.standardize)

    @cached_property
    def layer(self) -> int:
        return best_layer(self.probes, self.stored, self.samples) if len(self.runs) > 1 else self.runs[0].layer

    def knocked_out(self, layers: slice) -> Tensor:
        return torch.cat([run.knocked_out(layers) for run in self.runs], dim=1)

    def features(self, view: str) -> Activations:
        site, position = view.split(".")
        indexes = [(run.folder / "features" / "index.json", list(run.samples.id)) for run in self.runs]
        return Joined([Activations(index, site, position, ids) for index, ids in indexes])

    def inputs(self, layer: int) -> Inputs:
        def view(name: str, layers: slice) -> Any:
            return [self.knocked_out(layers)] if name == KNOCKOUT else self.features(name).blocks(CLEAN, layers)

        return Inputs(view, self.stored.layer(layer), confidence(self.features(f"{self.site}.final").ratings()))


def best_layer(probes: Probes, stored: Activations, samples: pd.DataFrame) -> int:
    return int(score_probes(probes, stored, samples).query("best").layer.iloc[0])

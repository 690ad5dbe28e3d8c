"""One model's runs on one dataset or several, as the single set of rows that a detector is trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import pandas as pd
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.activations.vectors import Part, Vectors
from anchorprobe.detectors.inputs import COLUMNS, KNOCKOUT, Inputs, confidence
from anchorprobe.detectors.training.crossed import CrossedPairs
from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.labels.overlap import seen_elsewhere
from anchorprobe.probes.probes import Probes
from anchorprobe.probes.train import score_probes, train_probes


class PooledActivations(Activations):
    """The stored activations of several runs, one after the other."""

    def __init__(self, parts: Sequence[Activations]) -> None:
        self._parts, self.layers, self.width = parts, parts[0].layers, parts[0].width
        self.rows = sum(part.rows for part in parts)

    def parts(self, condition: str, layers: slice) -> Iterator[Part]:
        return (part for run in self._parts for part in run.parts(condition, layers))

    def ratings(self) -> list[Tensor]:
        return [rating for part in self._parts for rating in part.ratings()]


@dataclass(frozen=True)
class Pool(ExperimentRun):
    """The rows of all `runs` as one run. Several runs get a plain probe of their own, chosen as a run's is."""

    runs: Sequence[ExperimentRun] = ()
    sites: Sequence[str] = ()  # those whose features are stored
    crossed: CrossedPairs | None = None
    _views: dict[str, Activations] = field(default_factory=dict, init=False)

    @cached_property
    def labelled(self) -> pd.DataFrame:
        """`dataset`, `id`, `split` and the true `correct` of every row, for judging the methods."""
        return self._rows[["dataset", "id", "split", "correct"]]

    @cached_property
    def samples(self) -> pd.DataFrame:
        """All rows. So that no method can learn from the test rows, they read as wrong, and none has a gold answer."""
        others = [name for run in self.runs for name in run.samples.attrs.get("others", [])]  # one may be a label
        samples = self._rows.drop(columns=["dataset", "gold", "matched_alias", *others], errors="ignore")
        samples["correct"] &= samples.split.isin(["train", "validation"])
        samples.attrs = self.runs[0].samples.attrs
        return samples

    @cached_property
    def stored(self) -> Activations:
        return PooledActivations([run.stored for run in self.runs])

    @cached_property
    def probes(self) -> Probes:
        return self.runs[0].probes if len(self.runs) == 1 else self.fit_probes(self.stored)

    @cached_property
    def layer(self) -> int:
        return self.runs[0].layer if len(self.runs) == 1 else self.best_layer(self.probes, self.stored)

    def fit_probes(self, stored: Activations) -> Probes:
        return train_probes(stored, self.samples, self.main.probe)

    def best_layer(self, probes: Probes, stored: Activations) -> int:
        """The layer whose probe does best on the validation rows."""
        return int(score_probes(probes, stored, self.samples).query("best").layer.iloc[0])

    def stored_knockouts(self, layers: slice) -> Vectors:
        return Vectors.joined([run.stored_knockouts(layers) for run in self.runs])

    def features(self, view: str) -> Activations:
        """The stored activations of a view, such as mlp.final."""
        if view not in self._views:
            site, position = view.split(".")
            indexes = [(run.paths.index("features"), list(run.samples.id)) for run in self.runs]
            self._views[view] = PooledActivations([Activations(index, site, position, ids) for index, ids in indexes])
        return self._views[view]

    def inputs(self, layer: int, rows: Tensor | None = None) -> Inputs:
        """All rows, or those that `rows` marks, as a method sees them. The detector's plain probe is at `layer`."""
        among = slice(None) if rows is None else rows

        def read_view(name: str, layers: slice) -> Tensor:
            if name == KNOCKOUT:
                knocked_out = self.stored_knockouts(layers)
                return (knocked_out if rows is None else knocked_out.among(rows)).to("cpu")
            return self.features(name).read(CLEAN, layers, rows)

        return Inputs(
            samples=self.samples[COLUMNS][among if rows is None else rows.numpy()],
            site=self.site,
            token=self.token,
            layer=layer,
            layers=self.stored.layers,
            sites=self.sites,
            main=self.stored.read(CLEAN, slice(layer, layer + 1), rows)[0].float(),
            confidence=self._confidence[among],
            read_view=read_view,
            load_engine=lambda: self.session(gradients=True).engine,
            ratings=self._ratings if rows is None else list(compress(self._ratings, rows.tolist())),
        )

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """A row whose question another dataset has in an earlier split gets the split `overlap`, and is not used."""
        rows = pd.concat([run.samples.assign(dataset=run.paths.dataset) for run in self.runs], ignore_index=True)
        held_out = [("validation", ["train"]), ("test", ["train", "validation"])]
        overlap = pd.Series(False, rows.index)
        for split, earlier in held_out:
            overlap |= (rows.split == split) & seen_elsewhere(rows, rows[rows.split.isin(earlier)])
        return rows.assign(split=rows.split.mask(overlap, "overlap"))

    @cached_property
    def _ratings(self) -> list[Tensor]:
        return self.features(f"{self.site}.final").ratings()

    @cached_property
    def _confidence(self) -> Tensor:
        return confidence(self._ratings)

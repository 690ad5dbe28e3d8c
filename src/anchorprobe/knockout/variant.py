"""A finished run under another recipe, cut, site, token or labels. It reuses all that is the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from anchorprobe.activations.collect import collect_training_knockouts
from anchorprobe.activations.store import CLEAN, KNOCKOUTS, Activations
from anchorprobe.activations.traces import store_traces
from anchorprobe.activations.vectors import Part
from anchorprobe.config.options import MainProbe
from anchorprobe.config.paths import INDEX
from anchorprobe.knockout.flips import knockout_table
from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.probes.probes import Probes
from anchorprobe.probes.train import score_probes, train_probes
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import write_csv, write_table


class VariantActivations(Activations):
    """The untouched activations of `clean`, with other knockouts."""

    def __init__(self, clean: Activations, cuts: dict[str, Activations]) -> None:
        self._base, self._cuts, self.layers, self.width = clean, cuts, clean.layers, clean.width
        self.conditions, self.rows = [CLEAN, *cuts], clean.rows

    def parts(self, condition: str, layers: slice) -> Iterator[Part]:
        return self._cuts.get(condition, self._base).parts(CLEAN, layers)


@dataclass(frozen=True, kw_only=True)
class VariantRun(ExperimentRun):
    """`paths` is a `VariantPaths`, and `main` differs from the `study`'s.

    Its passes keep all of the study's sites, so that the next variant finds most of them done.
    """

    study: MainProbe
    sites: Sequence[str]
    tokens: Sequence[str]
    passes: Shards  # where the variants of a run keep their knockouts

    @property
    def kept_sites(self) -> Sequence[str]:
        return self.sites

    @cached_property
    def stored(self) -> Activations:
        clean = super().stored
        if self.main.renormalise == self.study.renormalise and not clean.reduced:
            return clean
        cuts, ids = {}, list(self.test.id)
        for condition, column in KNOCKOUTS.items():
            traces = [self.trace(sample, getattr(sample, column)) for sample in self.test.itertuples()]
            shards = self.passes.inside(condition)
            store_traces(self.session(), traces, ids, [self.site], [self.token], shards)
            cuts[condition] = Activations(shards.folder / INDEX, self.site, self.token, ids)
        return VariantActivations(clean, cuts)

    def training_knockouts(self, ids: list[str]) -> Activations:
        if self.main.model_copy(update={"probe": self.study.probe, "matching": None}) == self.study:
            return super().training_knockouts(ids)
        same_cut = self.main.renormalise == self.study.renormalise
        sites, tokens = (self.sites, self.tokens) if same_cut else ([self.site], [self.token])
        shards = self.passes.inside("training" if same_cut else "training_recut")
        collect_training_knockouts(self.samples, self.session(), sites, tokens, shards, self.main.renormalise)
        return Activations(shards.folder / INDEX, self.site, self.token, ids)

    def write_knockout(self, studys_probes: Path) -> None:
        """Write what the steps `probes` and `knockout` would. Call this before anything reads the variant's probes."""
        same = self.main.probe == self.study.probe and not self.main.matching
        probes = Probes.load(studys_probes) if same else train_probes(self.stored, self.samples, self.main.probe)
        place = partial(self.paths.probed, self.site, self.token)
        probes.save(place("probes.safetensors"))
        write_csv(place("probes.csv"), score_probes(probes, self.stored, self.samples))
        write_table(place("knockout.parquet"), knockout_table(probes, self.stored, self.samples, self.token))

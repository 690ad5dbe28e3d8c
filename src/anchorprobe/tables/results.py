"""One run's stored results per sample, as the tables read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
from scipy.special import logit

from anchorprobe.config.paths import RunPaths
from anchorprobe.questions.groups import with_groups
from anchorprobe.runtime.storage import read_csv, read_table
from anchorprobe.spans.positions import with_passages
from anchorprobe.stats.estimates import fewer_groups


@dataclass(frozen=True)
class Results:
    """The test rows at one site and token. Every frame is indexed by the sample's id, and read on first use."""

    paths: RunPaths
    site: str
    token: str
    experiment: str = ""
    probed: Sequence[tuple[str, str]] = ()  # every (site, token) of the study
    options: Any = None  # the experiment's own, as an instance of its `options` class
    only: Sequence[str] | None = None  # the ids of the test rows that `knockout` is narrowed to

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The test rows of samples.parquet that are not excluded."""
        return self.all_samples.loc[self.best.index]

    @property
    def groups(self) -> pd.Series:
        """The group of every sample of the run."""
        return self.all_samples.group

    @cached_property
    def all_samples(self) -> pd.DataFrame:
        """Every row of samples.parquet."""
        return with_groups(with_passages(read_table(self.paths.samples))).set_index("id")

    @cached_property
    def knockout(self) -> pd.DataFrame:
        """knockout.parquet, with the columns `flipped` and `said_right` (the probe's verdict before the cut)."""
        table = read_table(self.paths.probed(self.site, self.token, "knockout.parquet")).set_index("id")
        table = table if self.only is None else table[table.index.isin(self.only)]
        if "logit_before" not in table:  # format 1 has only probabilities, which round to 1 beyond 36
            table[["logit_before", "logit_after"]] = logit(table[["p_before", "p_after"]].clip(1e-300, 1 - 2**-53))
        return table.assign(flipped=table.anchor == "Q", said_right=table.p_before <= 0.5)

    @cached_property
    def layer(self) -> int:
        """The layer whose probe does best on the validation rows."""
        return int(read_csv(self.paths.probed(self.site, self.token, "probes.csv")).query("best").layer.iloc[0])

    @cached_property
    def by_layer(self) -> dict[int, pd.DataFrame]:
        """For each layer, the rows of `knockout` in which E_Q is cut."""
        return dict(iter(self.knockout[self.knockout.condition == "question"].groupby("layer")))

    @property
    def best(self) -> pd.DataFrame:
        """Those rows at the best layer. Their `anchor` is the sample's pathway."""
        return self.by_layer[self.layer]

    @cached_property
    def probe_tested_on(self) -> int:
        """How many groups of the whole run's test rows have a right answer, or a wrong one if fewer do."""
        correct = (self if self.only is None else replace(self, only=None)).best.correct
        return fewer_groups(correct.to_numpy(bool), self.groups[correct.index].to_numpy())

    @cached_property
    def rests_on(self) -> pd.Series:
        """For each sample with a passage, whose cut flips its verdict: question, passage, both, or (neither) answer."""
        cut = self.knockout.query(f"condition == 'context' and layer == {self.layer} and cut_tokens > 0")
        kinds = 2 * cut.flipped.astype(int) + self.best.flipped[cut.index].astype(int)
        return kinds.map(dict(enumerate(["answer", "question", "passage", "both"])))

    @cached_property
    def measured(self) -> pd.DataFrame:
        """What the experiment's `measure` returned for this run."""
        table = read_table(self.paths.file(f"experiments/{self.experiment}.parquet"))
        return table.set_index("id") if "id" in table else table

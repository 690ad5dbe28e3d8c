"""The steps that try each model's probe on the others, and draw the models' measures against a number."""

import logging
from itertools import product
from pathlib import Path
from typing import Self

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.options import Site, Token
from anchorprobe.config.paths import RunPaths, Wildcards
from anchorprobe.config.trend import TrendOptions
from anchorprobe.labels.gaps import usable
from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.storage import read_table, write_csv, write_table
from anchorprobe.steps.figures import figure_files
from anchorprobe.steps.gaps import RunStep, without_gaps
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.steps.tables import answer_budgets
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.study import Study
from anchorprobe.tables.probe_transfer import SCORES, probe_transfer_table
from anchorprobe.tables.results import Results
from anchorprobe.tables.trend import trend_table

log = logging.getLogger(__name__)


def _test_ids(run: RunPaths) -> list[str]:
    return list(usable(read_table(run.samples)).query("split == 'test'").id)


class KeepTestFeatures(RunStep):
    """Other models' probes may come much later. With this copy, a model's activations need not wait for them."""

    name = "transfer_features"

    site: Site
    token: Token

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(site=study.main_probe.site, token=study.main_probe.token)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(0.002 * load.numbers, stored_gb=load.test * load.vector_gb)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.excerpt import store_excerpt
        from anchorprobe.activations.store import Activations
        from anchorprobe.probes.train import mask

        samples = usable(read_table(inputs.samples))
        stored, test = Activations(inputs.features, self.site, self.token, list(samples.id)), samples.split == "test"
        store_excerpt(stored, f"{self.site}.{self.token}", mask(test), list(samples.id[test]), job.shards)

    def freeable(self, outputs: Files) -> list[Path]:
        return []


class TransferProbes(Step):
    """Each probe at its own best layer, on the test rows of every model of its shape.

    A dataset is split once for all models, so no probe was fitted, and no layer chosen, on any of those rows.
    """

    name = "transfer_probes"

    site: Site
    token: Token
    models: list[str]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(site=study.main_probe.site, token=study.main_probe.token, models=list(study.models))

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(3 + 0.0002 * load.rows * len(load.study.models) ** 2)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        import torch

        from anchorprobe.activations.store import CLEAN, Activations
        from anchorprobe.probes.probes import Probes

        runs, view = without_gaps(inputs.runs(), required=False), (self.site, self.token)
        ids = {run: _test_ids(run) for run in runs}
        stored = {run: Activations(run.index("transfer_features"), *view, ids[run]) for run in runs}
        shapes = {run: (one.layers, one.width) for run, one in stored.items()}
        probes = {run: Probes.load(run.probed(*view, "probes.safetensors"), job.plugins) for run in runs}
        parts = []
        for run, source in counted(list(product(runs, runs)), "pair of models"):
            if shapes[run] == shapes[source]:
                # On another model the logits can be so large that all probabilities would round to 1.
                logits = torch.cat([probes[source].logits(block) for block in stored[run].blocks(CLEAN)], dim=1)
                chosen = logits[Results(source, *view).layer].numpy()
                parts.append(pd.DataFrame(dict(zip(SCORES, [run.model, source.model, ids[run], chosen], strict=True))))
        for run in (run for run, shape in shapes.items() if list(shapes.values()).count(shape) == 1):
            said = (
                "Warning: the probe of %s/%s is tried on no other model: none with a probe has %d layers of width %d."
            )
            log.warning(said, run.model, run.dataset, *shapes[run])
        write_table(outputs.scores, pd.concat(parts or [pd.DataFrame(columns=SCORES)], ignore_index=True))


class _AcrossModels(Step):
    shown: FigureSettings
    answer_budgets: dict[str, int]

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return load.drawing(0.6)

    def _results(self, inputs: Files) -> list[Results]:
        return [Results(run, self.shown.site, self.shown.token) for run in without_gaps(inputs.runs(), required=False)]


class CompareTransfers(_AcrossModels):
    name, version = "probe_transfer", 2

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(shown=study.figure(), answer_budgets=answer_budgets(study))

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.probe_transfer import write_probe_transfer

        scores = {path.parent.name: read_table(path) for path in inputs.scores}
        table = probe_transfer_table(self._results(inputs), scores, self.answer_budgets, self.shown.fewest)
        write_csv(outputs.table, table)
        write_probe_transfer(table, self.shown, figure_files(outputs))


class DrawTrend(_AcrossModels):
    name, version = "trend", 2

    trend: TrendOptions

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        trend = study.trends[wildcards.figure].named(wildcards.figure)
        return cls(shown=study.figure(), answer_budgets=answer_budgets(study), trend=trend)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.trend import write_trend

        table = trend_table(self._results(inputs), self.trend.models, self.answer_budgets, self.shown.fewest)
        write_trend(table, self.trend, self.shown, figure_files(outputs))

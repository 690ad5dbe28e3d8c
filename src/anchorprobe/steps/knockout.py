"""The steps of the main experiment that need no language model: the probes, their verdicts and the curves."""

from pathlib import Path
from typing import Any, Self

from anchorprobe.config.paths import Wildcards
from anchorprobe.config.probe import Fitting
from anchorprobe.labels.gaps import usable
from anchorprobe.runtime.storage import read_table, write_csv, write_table
from anchorprobe.steps.activations import EveryProbe
from anchorprobe.steps.step import Files, Job
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.study import Study
from anchorprobe.tables.curves import anchor_curve, grouped_knockout, labelled


class FitProbes(EveryProbe):
    name = "probes"

    fitting: Fitting

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards, **more: Any) -> Self:
        return super().of(study, wildcards, fitting=study.probe.fitting)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        numbers = load.numbers * len(load.study.probed)
        return Cost(0.003 * numbers, 1.6 * numbers * load.study.registry.families[load.study.probe.recipe].cost)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.store import Activations
        from anchorprobe.probes.train import train_and_score

        samples, fitting = usable(read_table(inputs.samples)), self.fitting.among(job.plugins)
        tables = dict(zip(outputs.probes, outputs.scores, strict=True))
        for site in self.sites:
            files = [file for file in outputs.probes if _keys(file, job)["site"] == site]
            views = [Activations(inputs.features, site, _keys(file, job)["token"], list(samples.id)) for file in files]
            for file, (probes, scores) in zip(files, train_and_score(views, samples, fitting), strict=True):
                probes.save(file)
                write_csv(tables[file], labelled(scores, **_keys(file, job)))


class ApplyProbes(EveryProbe):
    name = "knockout"

    @classmethod
    def cost(cls, load: Load) -> Cost:
        numbers = load.numbers * len(load.study.probed)
        return Cost(0.0015 * numbers, 0.08 * numbers)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.store import Activations
        from anchorprobe.knockout.flips import knockout_table
        from anchorprobe.probes.probes import Probes

        samples = usable(read_table(inputs.samples))
        for weights, table in zip(inputs.probes, outputs.knockout, strict=True):
            keys = _keys(weights, job)
            stored = Activations(inputs.activations, keys["site"], keys["token"], list(samples.id))
            write_table(table, knockout_table(Probes.load(weights, job.plugins), stored, samples, keys["token"]))


class AverageCurves(EveryProbe):
    name, version = "curves", 2

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        for curve in outputs.curves:
            keys = _keys(curve, job)
            knockout = grouped_knockout(inputs.run(), keys["site"], keys["token"])
            write_csv(curve, labelled(anchor_curve(knockout, job.wildcards.anchor), **keys))


def _keys(file: Path, job: Job) -> dict[str, str]:
    """What a file in a run's folder SITE.TOKEN belongs to."""
    site, token = file.parent.name.split(".")
    return {"model": job.wildcards.model, "dataset": job.wildcards.dataset, "site": site, "token": token}

"""The steps that set a study's results under its set-ups side by side."""

from typing import Self

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.options import Site, Token
from anchorprobe.config.paths import Wildcards
from anchorprobe.config.validation import added_later
from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.storage import read_csv, read_table, write_csv
from anchorprobe.steps.figures import figure_files
from anchorprobe.steps.gaps import gaps_among, without_gaps
from anchorprobe.steps.report import JudgeClaims
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.setups import robustness_setups, suffix_of
from anchorprobe.study.study import Study
from anchorprobe.tables.claims import Claims, judge_claims
from anchorprobe.tables.curves import labelled
from anchorprobe.tables.results import Results
from anchorprobe.tables.robustness import robustness_table, with_small_probes
from anchorprobe.tables.setups import setup_rows


class CompareSetups(Step):
    name, version = "setups", 2

    probed: dict[str, tuple[Site, Token]]  # each set-up's first, in the order of the input `claims`
    fewest: int
    left_out: dict[str, str] = added_later({})  # by set-up: which claims it cannot judge, and why

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        probed = {study.all_setups[suffix].name: one.probed[0] for suffix, one in study.variants.items()}
        left_out = {one.name: one.left_out for one in study.all_setups.values() if one.left_out}
        return cls(probed=probed, fewest=study.experiments.fewest, left_out=left_out)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return load.drawing(load.rows / 5000 * len(load.study.variants))

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        def results(name: str) -> list[Results]:
            return [Results(run, *self.probed[name]) for run in without_gaps(inputs.runs(suffix_of(name)))]

        own, parts = results(next(iter(self.probed))), []
        for name, claims in zip(counted(self.probed, "set-up"), inputs.claims, strict=True):
            gaps = gaps_among(inputs.runs(suffix_of(name)))
            parts.append(labelled(setup_rows(results(name), own, read_csv(claims), gaps, self.fewest), setup=name))
        parts += [
            pd.DataFrame([{"setup": name, "measure": "left_out", "cause": why}]) for name, why in self.left_out.items()
        ]
        write_csv(outputs.table, pd.concat(parts, ignore_index=True))


class JudgeRobustness(Step):
    name, version = "robustness", 5

    choices: dict[str, dict[str, str]]  # of each set-up, in the order of the input `claims`
    claims: Claims  # as under the other set-ups
    models: list[str]
    shown: FigureSettings

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        def choices(one: Study) -> dict[str, str]:
            (site, token), labels = one.probed[0], "study" if one.labels == study.labels else one.labels.matching
            own = {"recipe": one.probe.recipe, "softmax": one.knockout.softmax}
            return own | {"site": site, "token": token, "labels": labels}

        varied = {"study": study} | {one.name: study.under(one.suffix) for one in robustness_setups(study)}
        other = list(varied.values())[1]
        return cls(
            choices={name: choices(one) for name, one in varied.items()},
            claims=JudgeClaims.of(other, wildcards).claims,
            models=list(other.models),
            shown=study.figure(),
        )

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.figures.robustness import write_robustness

        verdicts = dict(zip(self.choices, map(read_csv, inputs.claims), strict=not inputs.stored))
        if stored := list(self.choices)[len(verdicts) :]:  # format 3 stored the rows of every table in one file
            rows = pd.concat(map(read_table, inputs.stored))
            rows = with_small_probes(rows.reindex(columns=rows.columns.union(["setup", "table"])))
            for setup in stored:
                tables = {name: rows[(rows.setup == setup) & (rows.table == name)] for name, _ in self.claims if name}
                verdicts[setup] = judge_claims(self.claims, tables, self.models)
        table = robustness_table(
            {name: one[one.model.isin(self.models)] for name, one in verdicts.items()}, self.choices
        )
        write_csv(outputs.table, table)
        write_robustness(table, self.shown, figure_files(outputs))

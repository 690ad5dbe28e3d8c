"""The page of an audit. It has no script, and Jinja escapes all text."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.loaders import ChoiceLoader

from anchorprobe.audit.findings import Audit, cautions, findings, summary
from anchorprobe.audit.metrics import LABELS
from anchorprobe.runtime.storage import write_text
from anchorprobe.stats.baselines import FOLDS
from anchorprobe.stats.measures import CALIBRATION_BINS, WHOLE, calibration_bins
from anchorprobe.tables.listing import Listing
from anchorprobe.tables.wording import estimate_in, number

_AT_CUTOFF = {
    "precision": "Precision",
    "recall": "Recall",
    "accepted": "Not flagged",
    "error_rate": "Wrong among those",
}
_AT_RISK = {"promised_risk": "Promised risk", "error_rate_at_risk": "Wrong among the accepted"}
_AT_RISK |= {"accepted_at_risk": "Accepted"}


class Subset(NamedTuple):
    name: str
    counts: str
    measures: Listing
    at_cutoff: Listing
    differences: Listing


def write_page(path: Path, audit: Audit, title: str) -> None:
    loader = ChoiceLoader([PackageLoader("anchorprobe.audit"), PackageLoader("anchorprobe.report")])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    whole, *subsets = (_subset(audit, name) for name in audit.metrics.subset.unique())
    page = templates.get_template("audit.html.jinja").render(
        title=title,
        summary=summary(audit),
        findings=list(findings(audit)),
        cautions=list(cautions(audit)),
        bars=[(row, estimate_in(row)) for one in audit.methods if (row := audit.figure(one.name, "auroc"))],
        judged=[one.name for one in audit.judged],
        whole=whole,
        subsets=subsets,
        in_use=_in_use(audit),
        calibration=dict(_calibration(audit)),
        methods=Listing.of(
            {"Method": one.name, "Is": one.source, "Flags at": one.cutoff * (one.predictions.flags is not None)}
            for one in audit.methods
        ),
        columns=Listing.of({"Column": name, "Is": fate} for name, fate in audit.rows.fates.items()),
        folds=FOLDS,
        bins=CALIBRATION_BINS,
    )
    write_text(path, page)


def _cells(audit: Audit, method: str, subset: str, headings: Mapping[str, str], over: str = "") -> dict[str, str]:
    found = {heading: audit.figure(method, name + over, subset) for name, heading in headings.items()}
    return {
        f"{heading}, {'points' if over else '%'}": estimate_in(row) if row else "–" for heading, row in found.items()
    }


def _subset(audit: Audit, subset: str) -> Subset:
    headings = {"auroc": "AUROC"} | {f"auroc_within_{name}": f"AUROC within each {name}" for name in audit.within}
    headings |= {"f1_answers": "F1 of answers", "f1_characters": "F1 of characters", "iou": "IoU"}
    headings |= {"ece": "Calibration error"}
    names = [one.name for one in audit.methods if audit.figure(one.name, "scored", subset)]
    wrong, auroc = audit.figure(LABELS, "wrong", subset), [audit.figure(name, "auroc", subset) for name in names]
    few = "; too few to rely on" * all(row.too_few for row in auroc if row)

    def listing(own: Mapping[str, str]) -> Listing:
        return Listing.of({"Method": name} | _cells(audit, name, subset, own) for name in names)

    differences = Listing.of(
        {"Method": f"{name} − {over}"} | _cells(audit, name, subset, headings, f"_over_{over}")
        for name, over in combinations(names, 2)
    )
    counts = f"{wrong.n:,} rows, {number(wrong.value)}% wrong{few}"
    return Subset(subset, counts, listing(headings), listing(_AT_CUTOFF), differences)


def _in_use(audit: Audit) -> Listing:
    """The promise and the notes of one of our detectors, in each subset."""
    name, measures = audit.methods[0].name, audit.metrics.measure[audit.metrics.over == ""].unique()
    headings = {measure: heading for measure, heading in _AT_RISK.items() if measure in measures}
    headings |= {one: f"With the note {one.removeprefix('note_')}" for one in measures if one.startswith("note_")}
    subsets = audit.metrics.subset.unique() if headings else []
    return Listing.of({"Rows": subset} | _cells(audit, name, subset, headings) for subset in subsets)


def _calibration(audit: Audit) -> Iterator[tuple[str, Listing]]:
    """For each method with probabilities, how often the answers in each bin are wrong."""
    for method in audit.methods:
        if method.predictions.probabilities and audit.figure(method.name, "ece", WHOLE):
            rows = pd.DataFrame({"p": method.predictions.scores, "wrong": audit.rows.wrong}).dropna()
            step = 100 / CALIBRATION_BINS
            listing = Listing.of(
                {"Probability, %": f"{step * place:g} to {step * (place + 1):g}", "Rows": number(len(own), 0)}
                | {"Mean, %": number(100 * own.p.mean()), "Wrong, %": number(100 * own.wrong.mean())}
                for place, own in rows.groupby(calibration_bins(np.asarray(rows.p)))
            )
            yield method.name, listing

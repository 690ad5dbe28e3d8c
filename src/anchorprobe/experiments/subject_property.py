"""The subject and the property cut apart. They differ in length, so each has a random control of its own size."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import FLIPPED, Layout, Panel, conditions
from anchorprobe.runtime.storage import digest
from anchorprobe.stats.estimates import mean, paired_excess, paired_excesses, paired_shares, share
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun, Variant

PARTS = ("subject", "property")
BOTH = "subject_minus_property"


def control(others: Sequence[int], size: int, question: str, seed: int) -> list[int]:
    """So many of a question's control tokens, drawn at random. A smaller control lies within a larger one."""
    order = sorted(range(len(others)), key=lambda place: digest("part", seed, question, place))
    return sorted(int(others[place]) for place in order[:size])


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Compare the probes under each part's cut and its control, where the question has enough other tokens for one."""
    variants: list[Variant] = []
    for sample in run.test.itertuples():
        for part in PARTS:
            if 0 < len(cut := getattr(sample, f"{part}_tokens")) <= len(sample.control_tokens):
                others = control(sample.control_tokens, len(cut), sample.question, run.main.seed)
                variants.append((sample.id, part, run.trace(sample, cut)))
                variants.append((sample.id, f"{part}_control", run.trace(sample, others)))
    return run.compare(variants)


def estimates(results: Results) -> Iterator[Row]:
    """By layer, each part's flips over its control, and how the parts differ among the samples that have both."""
    for part in PARTS:
        sizes = results.samples[f"{part}_tokens"].map(len)
        if len(sizes := sizes[sizes > 0]):
            matched = sizes <= results.samples.control_tokens.map(len)[sizes.index]
            yield row("matched_share", share(matched), condition=part, uses_probe=False)
            yield row("cut_tokens", mean(sizes[matched]), condition=part, uses_probe=False)
    for layer, rows in results.measured.groupby("layer"):
        flips = {str(condition): own.flipped for condition, own in rows.groupby("condition", sort=False)}
        for condition, flipped in flips.items():
            yield row("flip_rate", share(flipped), condition=condition, layer=layer)
        excess = {
            part: flips[part].astype(int) - flips[f"{part}_control"].astype(int) for part in PARTS if part in flips
        }
        for part, own in excess.items():
            yield row("excess", paired_excess(own), condition=part, layer=layer)
        if len(excess) == len(PARTS):
            both, keys = (
                excess["subject"].index.intersection(excess["property"].index),
                {"condition": BOTH, "layer": layer},
            )
            yield row("flip_rate", paired_shares(*(flips[part][both] for part in PARTS)), **keys)
            yield row("excess", paired_excesses(*(excess[part][both] for part in PARTS)), **keys)


def _claim(name: str, text: str, description: str, condition: str) -> Claim:
    parts = "both parts, and for each" if condition == BOTH else f"a {condition}, and"
    counted = f"the test rows whose question has {parts} as many other tokens to cut"
    return Claim(
        name,
        text,
        Criterion(description, {"measure": "excess", "condition": condition}, unit="points"),
        counted=counted,
    )


EXPERIMENT = Experiment(
    name="subject_property",
    order=11,
    default=False,
    needs=["model"],
    stored_passes=4,
    passes=2.8,
    measure=measure,
    estimates=estimates,
    description="**Ours.** Does the probe draw on [the subject or the property](experiments.md#subject_property)?",
    claims=[
        *(
            _claim(
                f"{part}_cut",
                f"Cutting the {part} flips more verdicts than cutting as many other tokens",
                "flips over the size-matched control",
                part,
            )
            for part in PARTS
        ),
        _claim(
            "subject_over_property",
            "The subject matters more than the property, beyond their sizes",
            "flips over each one's control, subject minus property",
            BOTH,
        ),
    ],
    figure=Layout(
        "Subject and property",
        "The verdicts that a cut of the subject or of the property flips, beyond those that a cut of as many other "
        "tokens of the question flips. Their difference is paired, among the samples that have both.",
        [
            Panel("each part", "Flips over the control (points)", {"measure": "excess"}, reference=0),
            Panel(
                "subject minus property",
                "Flips over the control (points)",
                {"measure": "excess", "condition": BOTH},
                paired=False,
                reference=0,
            ),
            Panel(
                "every cut",
                FLIPPED,
                {"measure": "flip_rate", "condition": [*PARTS, *(f"{part}_control" for part in PARTS)]},
                "condition",
                paired=False,
            ),
        ],
        conditions(subject="Subject", property="Property"),
    ),
)

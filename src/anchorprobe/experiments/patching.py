"""Patching: in right answers, the tokens of E_Q are swapped for those of a wrongly answered sample."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import FLIPPED, PATHWAYS, Layout, Panel
from anchorprobe.runtime.storage import digest
from anchorprobe.spans.positions import Sample
from anchorprobe.stats.estimates import paired_excess, share
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, by_pathway, row

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun, Variant

T = TypeVar("T")


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Compare the probes after swapping E_Q (`question`), and after swapping as many other tokens (`random`).

    Tokens are swapped one for one, so every position stays.
    """
    donors = Donors(run.samples.query("split == 'train' and not correct"), run.main.seed)
    variants: list[Variant] = []
    sizes = {}
    for sample in run.test[run.test.correct].itertuples():
        if not (exact := donors.exact_swap(sample)):
            continue
        control = donors.control_swap(sample, len(exact))
        sizes[sample.id] = len(exact), len(control)
        for condition, swap in [("question", exact), ("random", control)]:
            ids = [swap.get(position, token) for position, token in enumerate(sample.input_ids)]
            variants.append((sample.id, condition, replace(run.trace(sample), ids=ids)))
    table = run.compare(variants)
    swapped = [sizes[row.id][row.condition == "random"] for row in table.itertuples()]
    return table.assign(swapped_tokens=swapped, matched=[len(set(sizes[name])) == 1 for name in table.id])


class Donors:
    """Training samples that lend their tokens. A swap maps positions to the tokens that differ there."""

    def __init__(self, samples: pd.DataFrame, seed: int) -> None:
        self._seed = seed
        self._all = sorted(samples.itertuples(), key=lambda sample: digest("donor", seed, sample.question))
        self._by_shape = defaultdict(list)
        for sample in self._all:
            self._by_shape[_shape(sample)].append(sample)
        self._others = [sample.input_ids[at] for sample in self._all for at in sample.control_tokens]

    def exact_swap(self, sample: Sample) -> dict[int, int]:
        """A swap of E_Q, or none. A donor whose E_Q has the same shape is preferred, as it reads like a question."""
        size = len(sample.question_tokens)
        for pool in (self._by_shape[_shape(sample)], self._all):
            for donor in self._shuffled(pool, sample):
                lent = [donor.input_ids[at] for at in donor.question_tokens]
                pairs = zip(sample.question_tokens, lent, strict=False)
                swap = {int(at): int(token) for at, token in pairs if token != sample.input_ids[at]}
                changes_subject = len(sample.subject_tokens) == 0 or not set(sample.subject_tokens).isdisjoint(swap)
                if len(lent) >= size and swap and changes_subject:
                    return swap
        return {}

    def control_swap(self, sample: Sample, size: int) -> dict[int, int]:
        """A swap of up to `size` of the sample's control tokens."""
        positions = sorted(sample.control_tokens, key=lambda at: digest("swap", self._seed, sample.question, int(at)))
        lent = iter(self._shuffled(self._others, sample))
        swap = {int(at): next((int(t) for t in lent if t != sample.input_ids[at]), None) for at in positions[:size]}
        return {at: token for at, token in swap.items() if token is not None}

    def _shuffled(self, pool: list[T], sample: Sample) -> list[T]:
        """The pool is in random order already, so it is only begun at a random place."""
        start = int(digest("start", self._seed, sample.question)[:8], 16) % max(1, len(pool))
        return pool[start:] + pool[:start]


def _shape(sample: Sample) -> tuple[tuple[bool, bool], ...]:
    """For each token of E_Q: whether it is of the subject, and whether it follows another of E_Q."""
    exact, subject = set(sample.question_tokens), set(sample.subject_tokens)
    return tuple((at in subject, at - 1 in exact) for at in sample.question_tokens)


def estimates(results: Results) -> Iterator[Row]:
    """The flip rate of each swap in each pathway, and that of E_Q over its control. All at the best layer."""
    patched = results.measured.query(f"layer == {results.layer}")
    exact, control = (patched[patched.condition == condition] for condition in ("question", "random"))
    yield from by_pathway("flip_rate", exact.flipped, results.best, share)
    yield from by_pathway("flip_rate", control.flipped, results.best, share, condition="random")
    excess = (exact.flipped.astype(int) - control.flipped.astype(int))[exact.index[exact.matched.astype(bool)]]
    yield row("flip_rate_minus_control", paired_excess(excess))
    yield from by_pathway("flip_rate_minus_control", excess, results.best, paired_excess)


_COUNTED = "the right test answers in which the key words, and as many other tokens, could be swapped"
EXPERIMENT = Experiment(
    name="patching",
    version=2,
    order=30,
    needs=["model"],
    stored_passes=1,
    passes=0.5,
    measure=measure,
    estimates=estimates,
    description="**Paper.** In right answers, E_Q is swapped for that of a wrongly answered sample. **Ours:** token "
    "for token, so that no position moves, from a training sample whose E_Q has the same shape where there is one. "
    "The subject must change. The control swaps as many of the question's other tokens. Any swap flips a fragile "
    "verdict, so Q and A are compared on what the key words flip beyond the control.",
    figure=Layout(
        "Patching",
        "Among right answers, how often the verdict flips when the key words (question), or as many other tokens "
        "(random), are swapped for another sample's. The last panel has the difference, for swaps of one size.",
        [
            Panel("right answers", FLIPPED, {"measure": "flip_rate", "subset": "all"}, "condition"),
            Panel(
                "that the probe called right",
                FLIPPED,
                {"measure": "flip_rate", "subset": "probe_said_right"},
                "condition",
            ),
            Panel(
                "beyond the control", "Flips (points)", {"measure": "flip_rate_minus_control"}, "subset", reference=0
            ),
        ],
        PATHWAYS,
    ),
    claims=[
        Claim.q_minus_a(
            "patching",
            "Patching the key words flips Q-Anchored samples more",
            "flips over the size-matched control",
            "flip_rate_minus_control",
        )
        .in_unit("points")
        .among(_COUNTED),
        Claim(
            "patching_control",
            "Patching the key words flips more verdicts than patching other words",
            Criterion(
                "flips over the size-matched control, points", {"measure": "flip_rate_minus_control"}, unit="points"
            ),
            counted=_COUNTED,
        ),
    ],
)

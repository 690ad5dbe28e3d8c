"""The test of one mechanism against two, on a probe's logits before and after a knockout."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc, chdtri, ndtri

from anchorprobe.errors import AnchorprobeError
from anchorprobe.stats.clusters import DRAWS, MOST_ALIKE, Clusters
from anchorprobe.stats.estimates import ALPHA, ENOUGH_POWER
from anchorprobe.stats.mixtures import Accounts, Array, Fit

FEWEST = 20
FREEDOMS = (2.5, 5, 12, 50)  # of the noise; the one that fits best is taken
CREDIT_FADES = (0.35, 0.55)  # between these sizes of the noise, over the spread of the logits before
BATCH = 20  # simulated worlds that are fitted at once
BATCHES, ENOUGH = 6, 10  # the bootstrap ends after that many batches, or once that many worlds have reached the data
LARGE_WORLDS, LARGE_ROWS = 3, 3000  # from which the evidence in one sample is estimated


class _Compared(NamedTuple):
    heaps: Fit
    peak: Fit  # the one that is hardest to tell from the first world's heaps
    statistic: Array  # [worlds]
    likelihood: float  # the first world's best, under either account


class TwoPathways:
    """What `two_pathways` found. Shares are from 0 to 1. All about the groups means something only if p is small.

    Attributes:
        p_value: how often one mechanism would look as much like two as these samples do. It is at least 1/121, and it
            is 1 if two heaps fit no better than one peak.
        statistic: twice the log-likelihood of two heaps over that of one peak, or 0 if that is negative.
        p_question: each sample's probability of being in the group that depends on the question.
        q_share, a_share: the shares of that group and of the other.
        q_kept, a_kept: how much of its logit each group keeps. Two pathways would give about 0 and 1.

    `q_interval`, `a_interval`, `power` and `needed` take simulations of their own, which run when they are first read.
    """

    def __init__(self, before: Array, after: Array, seed: int, clusters: Sequence[np.ndarray] = ()) -> None:
        tried = [(accounts, _compare(accounts, after)) for accounts in (Accounts(before, nu) for nu in FREEDOMS)]
        accounts, (heaps, peak, statistic, _) = max(tried, key=lambda one: one[1].likelihood)
        self._accounts, self._after, self._heaps, self._seed = accounts, after, heaps, seed % 2**32
        self.statistic, self._clusters = max(0.0, float(statistic[0])), None
        if clusters:
            self._clusters = Clusters.measured(clusters, after[0], accounts.simulate(peak, DRAWS, self._random(3)))

        reached, drawn, random = 0, 0, self._random(0)
        # The fitted peak has also fitted some noise, so its worlds can be too easy. χ² bounds p from below.
        bound = float(chdtrc(1, self.statistic))
        while self.statistic and drawn < BATCHES * BATCH and reached < ENOUGH:
            reached += int((_compare(accounts, self._worlds(peak, BATCH, random)).statistic >= self.statistic).sum())
            drawn += BATCH
        self.p_value = max(bound, (1 + reached) / (1 + drawn))

        (q,) = _question_heap(before, heaps)
        self.p_question = heaps.membership[0, q].astype(float)
        self.q_share = float(self.p_question.mean())
        self.a_share = 1 - self.q_share
        self.q_kept, self.a_kept = (float(((heaps.base + at * heaps.gap) * before).mean()) for at in (q, 1 - q))

    @cached_property
    def q_interval(self) -> tuple[float, float]:
        """The 95% interval of `q_share`, from worlds that are drawn from the two heaps and fitted again."""
        accounts, random, shares = self._accounts, self._random(1), []
        for _ in range(2):
            again, _fixed = accounts.two_heaps(self._worlds(self._heaps, 2 * BATCH, random))
            shares += list(again.membership.mean(2)[np.arange(2 * BATCH), _question_heap(accounts.before, again)])
        low, high = np.quantile(shares, [0.025, 0.975], method="weibull").tolist()
        return min(low, self.q_share), max(high, self.q_share)

    @property
    def a_interval(self) -> tuple[float, float]:
        return 1 - self.q_interval[1], 1 - self.q_interval[0]

    @property
    def power(self) -> float:
        """How often p would be under 0.05 if one group kept nothing and the other all. It is good to about 0.1.

        The simulated worlds have these logits before, and keep as much on average, with 20 to 80% in each group. Unless
        two groups were found, all of the samples' scatter counts as noise.
        """
        statistics, critical = self._under_two_groups
        return float((statistics > critical).mean())

    @cached_property
    def needed(self) -> int:
        """About how many samples like these would give a power of 80%. Beyond 20,000, it may take any number more."""
        rows, critical = len(self._accounts.before), self._under_two_groups[1]
        copies = math.ceil(LARGE_ROWS / rows)
        worlds = self._accounts.simulate(self._two_groups, LARGE_WORLDS * copies, self._random(4))
        large = Accounts(np.tile(self._accounts.before, copies), self._accounts.freedom)
        each = max(1.0, float(_compare(large, worlds.reshape(LARGE_WORLDS, -1)).statistic.mean())) / (copies * rows)
        # The statistic's root is about normal, with a variance of 1 and a mean that grows with the root of the rows.
        found = math.ceil((math.sqrt(critical) + ndtri(ENOUGH_POWER)) ** 2 / each)
        return min(found, rows) if self.power >= ENOUGH_POWER else max(found, math.ceil(1.2 * rows))

    def __repr__(self) -> str:
        shown = ("p_value", "q_share", "q_kept", "a_kept")
        return f"TwoPathways({', '.join(f'{name}={getattr(self, name):.3f}' for name in shown)})"

    @cached_property
    def _two_groups(self) -> Fit:
        accounts, after = self._accounts, self._after
        before, fit = accounts.before, self._heaps if self.p_value < ALPHA else accounts.single(after)
        slope = float((after * before).mean())
        rest = np.clip(float(after.mean()) / max(1 - slope, 0.1), before.min(), before.max())
        keeping = np.clip(slope, 0.2, 0.8)
        return replace(
            fit,
            base=rest + 0 * after,
            gap=before[None] - rest,
            prior=np.array([1 - keeping, keeping]).reshape(1, 2, 1),
            noise=fit.noise + fit.widening * fit.membership[:, 1:].sum(1).mean(),
            widening=np.zeros(1),
        )

    @cached_property
    def _under_two_groups(self) -> tuple[Array, float]:
        """The statistics of such worlds, and the one that they must exceed."""
        random = self._random(2)
        found = _compare(self._accounts, self._worlds(self._two_groups, BATCH, random))
        by_chance = _compare(self._accounts, self._worlds(found.peak, BATCH, random)).statistic
        return found.statistic, max(chdtri(1, ALPHA), by_chance.max())  # one world in 21 exceeds the latter

    def _worlds(self, fit: Fit, count: int, random: np.random.Generator) -> Array:
        if not self._clusters:
            return self._accounts.simulate(fit, count, random)
        return self._clusters.worlds(self._accounts.simulate(fit, DRAWS, random), count, random)

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose])


def two_pathways(
    logit_before: ArrayLike, logit_after: ArrayLike, seed: int = 0, clusters: Sequence[ArrayLike] = ()
) -> TwoPathways:
    """Test whether a knockout splits the samples into two groups, or acts on all through one mechanism.

    The arguments have a logit, not a probability, for each sample. A sample keeps some share of
    its logit under the knockout. The test asks whether that share has two heaps, against the best distribution with one
    peak. Its p-value comes from worlds that are drawn from the latter, with `seed`.

    Samples that are not independent need `clusters`: a list of labels for each way in which they belong together, as in
    [subjects, answers]. A cluster may have up to eight samples.
    """
    try:
        before, after = np.asarray(logit_before, dtype=float), np.asarray(logit_after, dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise AnchorprobeError(f"The logits cannot be read as numbers ({error}). Give two lists or arrays.") from None
    if before.ndim != 1 or before.shape != after.shape:
        raise AnchorprobeError(
            f"Give one logit before and one after for each sample, of one layer; got the shapes {before.shape} and "
            f"{after.shape}."
        )
    if len(before) < FEWEST:
        raise AnchorprobeError(f"The test needs {FEWEST} samples or more, and got {len(before)}. Add samples.")
    if bad := int((~(np.isfinite(before) & np.isfinite(after))).sum()):
        raise AnchorprobeError(
            f"{bad} of the samples have a logit that is missing or infinite. Leave them out, or take the logits from "
            "the probe itself: a probability that was rounded to 0 or 1 has none."
        )
    if not np.ptp(before):
        raise AnchorprobeError("All logits before the knockout are equal. Use a probe that tells the samples apart.")
    if any(np.shape(labels) != before.shape for labels in clusters):
        raise AnchorprobeError("Give `clusters` as a list of lists, each of which has one label for each sample.")
    numbers = [pd.factorize(np.asarray(labels, dtype=object), use_na_sentinel=False)[0] for labels in clusters]
    if (largest := max((np.bincount(own).max() for own in numbers), default=0)) > MOST_ALIKE:
        raise AnchorprobeError(
            f"One cluster has {largest} samples, and could pass for a group. Keep at most {MOST_ALIKE} of each."
        )
    shared = [own for own in numbers if own.max() < len(own) - 1]
    centre, spread = before.mean(), before.std()
    return TwoPathways((before - centre) / spread, ((after - centre) / spread).astype(np.float32)[None], seed, shared)


def _compare(accounts: Accounts, after: Array) -> _Compared:
    """Heaps that keep nothing and all have fewer parameters to fit noise with, and get back what those are worth.

    They do not under loud noise, where a peak with a long tail would pass for them. There the peak's fit can also stall
    short of one place for all, which is a single peak too.
    """
    heaps, fixed = accounts.two_heaps(after)
    peaks = [accounts.one_peak(after, heaps), accounts.single(after)]
    credit = np.interp(np.exp(fixed.noise.mean(1) / 2), CREDIT_FADES, [accounts.spare_parameters / 2, 0])
    two = np.maximum(heaps.likelihood, fixed.likelihood + credit)
    one = np.maximum(*(peak.likelihood for peak in peaks))
    likeliest = max(peaks, key=lambda peak: peak.likelihood[0])
    if two[0] > max(heaps.likelihood[0], one[0]):  # bends that were fitted to noise would give its worlds away
        likeliest = accounts.one_peak(after[:1], fixed.of(np.array([0])), bends=False)
    return _Compared(heaps, likeliest, 2 * (two - one), max(heaps.likelihood[0], one[0]))


def _question_heap(before: Array, heaps: Fit) -> np.ndarray:
    """[worlds]: which heap the knockout moves further."""
    return np.argmax([np.square(heaps.base + place * heaps.gap - before).sum(1) for place in (0, 1)], axis=0)

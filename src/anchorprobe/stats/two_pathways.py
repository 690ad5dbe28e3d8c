"""The test of one mechanism against two, on a probe's logits before and after a knockout."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, chdtri

from anchorprobe.errors import AnchorprobeError
from anchorprobe.stats.mixtures import Accounts, Array, Fit

FEWEST = 20
LEVEL = 0.05
FREEDOMS = (2.5, 5, 12, 50)  # of the noise; the one that fits best is taken
BATCH = 20  # simulated worlds that are fitted at once
BATCHES, ENOUGH = 6, 10  # the bootstrap ends after that many batches, or once that many worlds have reached the data


class TwoPathways:
    """What `two_pathways` found. Shares are from 0 to 1. All about the groups means something only if p is small.

    Attributes:
        p_value: how often one mechanism would look as much like two as these samples do. It is at least 1/121, and it
            is 1 if two heaps fit no better than one peak.
        statistic: twice the log-likelihood of two heaps over that of one peak, or 0 if that is negative.
        p_question: each sample's probability of being in the group that depends on the question.
        q_share, a_share: the shares of that group and of the other.
        q_kept, a_kept: how much of its logit each group keeps. Two pathways would give about 0 and 1.

    `q_interval`, `a_interval` and `power` take simulations of their own, which run when they are first read.
    """

    def __init__(self, before: Array, after: Array, seed: int) -> None:
        tried = [(accounts, *_both(accounts, after)) for accounts in (Accounts(before, nu) for nu in FREEDOMS)]
        accounts, heaps, peak = max(tried, key=lambda one: max(one[1].likelihood[0], one[2].likelihood[0]))
        self._accounts, self._after, self._heaps, self._seed = accounts, after, heaps, seed % 2**32
        self.statistic = max(0.0, float(2 * (heaps.likelihood - peak.likelihood)[0]))

        reached, drawn, random = 0, 0, self._random(0)
        # The fitted peak has also fitted some noise, so its worlds can be too easy. χ² bounds p from below.
        bound = float(chdtrc(1, self.statistic))
        while self.statistic and drawn < BATCHES * BATCH and reached < ENOUGH:
            reached += int((_statistics(accounts, accounts.simulate(peak, BATCH, random)) >= self.statistic).sum())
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
            again = accounts.two_heaps(accounts.simulate(self._heaps, 2 * BATCH, random))
            shares += list(again.membership.mean(2)[np.arange(2 * BATCH), _question_heap(accounts.before, again)])
        low, high = np.quantile(shares, [0.025, 0.975], method="weibull").tolist()
        return min(low, self.q_share), max(high, self.q_share)

    @property
    def a_interval(self) -> tuple[float, float]:
        return 1 - self.q_interval[1], 1 - self.q_interval[0]

    @cached_property
    def power(self) -> float:
        """How often p would be under 0.05 if one group kept nothing and the other all. It is good to about 0.1.

        The simulated worlds have these logits before, and keep as much on average, with 20 to 80% in each group. Unless
        two groups were found, all of the samples' scatter counts as noise.
        """
        accounts, after, random = self._accounts, self._after, self._random(2)
        before, fit = accounts.before, self._heaps if self.p_value < LEVEL else accounts.single(after)
        slope = float((after * before).mean())
        rest = np.clip(float(after.mean()) / max(1 - slope, 0.1), before.min(), before.max())
        keeping = np.clip(slope, 0.2, 0.8)
        two = replace(
            fit,
            base=rest + 0 * after,
            gap=before[None] - rest,
            prior=np.array([1 - keeping, keeping]).reshape(1, 2, 1),
            noise=fit.noise + fit.widening * fit.membership[:, 1:].sum(1).mean(),
            widening=np.zeros(1),
        )
        heaps, peak = _both(accounts, accounts.simulate(two, BATCH, random))
        by_chance = _statistics(accounts, accounts.simulate(peak, BATCH, random))
        needed = max(chdtri(1, LEVEL), by_chance.max())  # one world in 21 exceeds the latter
        return float((2 * (heaps.likelihood - peak.likelihood) > needed).mean())

    def __repr__(self) -> str:
        shown = ("p_value", "q_share", "q_kept", "a_kept")
        return f"TwoPathways({', '.join(f'{name}={getattr(self, name):.3f}' for name in shown)})"

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose])


def two_pathways(logit_before: ArrayLike, logit_after: ArrayLike, seed: int = 0) -> TwoPathways:
    """Test whether a knockout splits the samples into two groups, or acts on all through one mechanism.

    The arguments have a logit, not a probability, for each of some independent samples. A sample keeps some share of
    its logit under the knockout. The test asks whether that share has two heaps, against the best distribution with one
    peak. Its p-value comes from worlds that are drawn from the latter, with `seed`.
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
    centre, spread = before.mean(), before.std()
    return TwoPathways((before - centre) / spread, ((after - centre) / spread).astype(np.float32)[None], seed)


def _both(accounts: Accounts, after: Array) -> tuple[Fit, Fit]:
    heaps = accounts.two_heaps(after)
    return heaps, accounts.one_peak(after, heaps)


def _statistics(accounts: Accounts, after: Array) -> Array:
    heaps, peak = _both(accounts, after)
    return 2 * (heaps.likelihood - peak.likelihood)


def _question_heap(before: Array, heaps: Fit) -> np.ndarray:
    """[worlds]: which heap the knockout moves further."""
    return np.argmax([np.square(heaps.base + place * heaps.gap - before).sum(1) for place in (0, 1)], axis=0)

"""Two accounts of the logits after a knockout, given those before it: two heaps, or one peak.

Both say  after = base(before) + place · gap(before) + noise.  `gap` is a straight line, so a sample's `place` stands
for the share of its logit that it keeps. The noise is Student's t, and its size may change with `before` and `place`.

- Two heaps: the place is 0 or 1, with odds that may change with `before`. `base` is straight too.
- One peak: the place has any distribution with a single mode, and `base` may bend.

The fits are by EM, for many worlds at once. Worlds share `before`, and each has its own `after`.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, gammaln

Array = NDArray[np.floating]

HEAPS = np.array([0, 1], np.float32)
GRID = np.linspace(-1, 2, 16, dtype=np.float32)  # the places that one peak may use
SMALLEST_HEAP = 0.05  # less than this share is a few outliers
WIDEST = 3.0  # the log of the largest ratio between the variances at places 0 and 1
QUIETEST = np.float32(np.log(1e-4))  # the log of the noise's lowest variance, where that of `before` is 1
ROWS_PER_KNOT = 40


@dataclass(frozen=True)
class Fit:
    """One account, fitted to each world."""

    base: Array  # [worlds, rows]
    gap: Array  # [worlds, rows]
    noise: Array  # [worlds, rows]: the log of the variance at place 0
    widening: Array  # [worlds]: what place 1 adds to that
    odds: Array  # [worlds, rows]: the log-odds of heap 1
    prior: Array  # [worlds, places, rows or 1]: each place's probability
    membership: Array  # [worlds, places, rows]: the same, once `after` is known
    likelihood: Array  # [worlds]: its log

    @property
    def places(self) -> Array:
        return GRID if self.prior.shape[1] == len(GRID) else HEAPS[: self.prior.shape[1]]

    def of(self, worlds: NDArray[np.integer]) -> "Fit":
        return Fit(*(getattr(self, field.name)[worlds] for field in fields(self)))


Refit = Callable[[Fit, Array, Array], Fit]


class Accounts:
    """Fits the accounts and draws worlds from them. `before` is standardised; `after` is always [worlds, rows]."""

    def __init__(self, before: Array, freedom: float) -> None:
        self.before, self.freedom = before.astype(np.float32), freedom  # the noise's degrees of freedom
        self._straight = np.stack([np.ones_like(before), before], axis=1)
        self._bent = _piecewise(before, 0, 5)
        self._loudness = _piecewise(before, 0.1, 4)  # level in the tails, where a few samples would decide

    @property
    def spare_parameters(self) -> int:
        """About how many more one peak has than heaps that keep nothing and all: its bends, its gap and its shape."""
        return self._bent.shape[1] + 5

    def single(self, after: Array) -> Fit:
        """All samples at one place, on a base that may bend."""
        base = _smooth(after, self._bent)
        noise = np.log(np.square(after - base).mean(1, keepdims=True) + np.exp(QUIETEST)) + 0 * base
        zeros, ones = np.zeros(len(after), np.float32), np.ones((len(after), 1, 1), np.float32)
        return self._improve(Fit(base, 0 * base, noise, zeros, 0 * base, ones, ones, zeros), after, 4)

    def two_heaps(self, after: Array) -> tuple[Fit, Fit]:
        """The best two heaps, and the best of which one keeps nothing of its logit and the other all.

        The former is the best of three fits, begun from lines that cross, from parallel ones, and from the latter.
        """
        single, worlds, before = self.single(after), np.arange(len(after)), self.before
        level, slope = after.mean(1, keepdims=True), (after * before).mean(1, keepdims=True)
        line, size = level + slope * before, 1.5 * np.exp(single.noise.mean(1, keepdims=True) / 2)
        rest = (level / np.maximum(1 - slope, 0.1)).clip(before.min(), before.max())
        halves = replace(single, noise=single.noise - 0.7, prior=np.full((len(after), 2, 1), 0.5, np.float32))
        fixed = self._improve(replace(halves, base=rest + 0 * before, gap=before - rest), after, 15, self._refit_rest)
        gaps = [size * before, size + 0 * before, fixed.gap]
        bases = [line - gaps[0] / 2, line - gaps[1] / 2, fixed.base]
        start = replace(halves.of(np.tile(worlds, 3)), base=np.vstack(bases), gap=np.vstack(gaps))
        begun = self._improve(start, np.tile(after, (3, 1)), 10)
        best = begun.of(begun.likelihood.reshape(3, -1).argmax(0) * len(after) + worlds)
        return self._improve(best, after, 25), fixed

    def one_peak(self, after: Array, heaps: Fit, bends: bool = True) -> Fit:
        """The best single peak along the gap between the `heaps`, begun from those heaps blurred into one.

        Unless it `bends`, it keeps their base too.
        """
        shares = heaps.membership.mean(2)
        blurred = shares @ np.exp(-np.square(GRID - HEAPS[:, None]) / 0.08) + 0.002
        start = replace(heaps, prior=unimodal(blurred)[..., None])
        if not bends:
            return self._improve(start, after, 30, _refit_peak)
        return self._improve(replace(start, base=_smooth(after - shares[:, 1:] * heaps.gap, self._bent)), after, 30)

    def simulate(self, fit: Fit, worlds: int, random: np.random.Generator) -> Array:
        """[worlds, rows], drawn from the first world of `fit`."""
        shape = worlds, len(self.before)
        place = fit.places[(random.random(shape)[:, None] > fit.prior[0].cumsum(0)[:-1]).sum(1)]
        size = np.exp((fit.noise[0] + fit.widening[0] * place.clip(0, 1)) / 2)
        return (fit.base[0] + place * fit.gap[0] + size * random.standard_t(self.freedom, shape)).astype(np.float32)

    def _improve(self, fit: Fit, after: Array, steps: int, refit: Refit | None = None) -> Fit:
        for _ in range(steps):
            fit, discounted = self._expect(fit, after)
            fit = self._refit_noise((refit or self._refit_places)(fit, discounted, after), discounted)
        return self._expect(fit, after)[0]

    def _expect(self, fit: Fit, after: Array) -> tuple[Fit, Array]:
        """The fit with its likelihood and membership, and the membership discounted for lying in the noise's tails."""
        nu, places = self.freedom, fit.places[:, None]
        by_row, by_place = np.exp(-fit.noise / 2), np.exp(-fit.widening[:, None, None] * places.clip(0, 1) / 2)
        scale = by_row / np.float32(np.sqrt(nu))
        tails = ((after - fit.base) * scale)[:, None] - places * (fit.gap * scale)[:, None]
        tails *= by_place
        tails *= tails
        tails += 1
        density = np.exp(np.maximum(np.log(tails) * (-(nu + 1) / 2), -50))  # float32 is slow near its smallest
        density *= fit.prior * by_place
        total = density.sum(1)
        density /= total[:, None]
        constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(np.pi * nu) / 2
        likelihood = np.log(total * by_row).sum(1, dtype=float) + constant * after.shape[1]
        return replace(fit, membership=density, likelihood=likelihood), density / tails

    def _refit_places(self, fit: Fit, discounted: Array, after: Array) -> Fit:
        """Weighted least squares for where the places lie, and a step toward how likely each is."""
        places = fit.places
        powers = np.vander(places, 3, increasing=True).T * np.exp(-fit.widening[:, None, None] * places.clip(0, 1))
        plain, first, second = (powers @ discounted * np.exp(-fit.noise)[:, None]).swapaxes(0, 1)
        if len(places) != 2:  # the gap stays, or two neighbouring places could be stretched onto two heaps
            bent = self._bent
            base = _solve(_moments(plain, bent), (plain * after - first * fit.gap) @ bent) @ bent.T
            prior = unimodal(fit.membership.sum(2))[..., None] if len(places) > 1 else fit.prior
            return replace(fit, base=base.astype(np.float32), prior=prior)
        line = self._straight
        cross = _moments(first, line)
        normal = np.block([[_moments(plain, line), cross], [cross, _moments(second, line)]])
        solved = _solve(normal, np.hstack([plain * after @ line, first * after @ line]))
        base, gap = (solved.reshape(-1, 2, 2) @ line.T).astype(np.float32).swapaxes(0, 1)
        p = expit(fit.odds)
        step = _solve(_moments(p * (1 - p), line) + 2 * np.eye(2), (fit.membership[:, 1] - p) @ line)
        odds = fit.odds + (step.clip(-1, 1) @ line.T).astype(np.float32)
        p = expit(odds).clip(SMALLEST_HEAP, 1 - SMALLEST_HEAP)
        return replace(fit, base=base, gap=gap, odds=odds, prior=np.stack([1 - p, p], axis=1))

    def _refit_rest(self, fit: Fit, discounted: Array, after: Array) -> Fit:
        """The same for heaps that keep nothing and all: where the former lies, and its share."""
        weights = discounted[:, 0] * np.exp(-fit.noise) + 1e-20
        rest = (weights * after).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
        prior = fit.membership.mean(2, keepdims=True).clip(SMALLEST_HEAP, 1 - SMALLEST_HEAP)
        return replace(fit, base=rest + 0 * after, gap=self.before - rest, prior=prior)

    def _refit_noise(self, fit: Fit, discounted: Array) -> Fit:
        """A step of Fisher scoring, by how much the squared residuals exceed their variance."""
        nu, counts, side = self.freedom, fit.membership.sum(2), fit.places.clip(0, 1)
        by_row, by_place = nu - (nu + 1) * discounted.sum(1), nu * counts - (nu + 1) * discounted.sum(2)
        centre = counts @ side / counts.sum(1)
        offset = side - centre[:, None]
        step = (by_place * offset).sum(1) / ((counts * offset**2).sum(1) + 1)
        widening = (fit.widening + step.clip(-1, 1)).clip(-WIDEST, WIDEST)
        noise = fit.noise + _smooth(by_row, self._loudness).clip(-1, 1) - (centre * (widening - fit.widening))[:, None]
        return replace(fit, noise=np.maximum(_smooth(noise, self._loudness), QUIETEST), widening=widening)


def _refit_peak(fit: Fit, discounted: Array, after: Array) -> Fit:
    return replace(fit, prior=unimodal(fit.membership.sum(2))[..., None])


def unimodal(counts: Array) -> Array:
    """The likeliest shares [worlds, places] that rise to one mode and then fall, given each place's count."""
    shares = counts / counts.sum(1, keepdims=True) + 1e-9
    rising, falling = np.split(_rising(np.vstack([shares, shares[:, ::-1]])), 2)
    candidates = rising[:, :-1] + falling[:, -2::-1, ::-1]
    best = (np.log(candidates) * shares[:, None]).sum(2).argmax(1)
    return candidates[np.arange(len(shares)), best]


def _rising(values: Array) -> Array:
    """[worlds, last, places]: the isotonic regression of the places up to each last one, and zero beyond it.

    At a place, that is the lowest over later ends of the highest mean of a stretch that begins at or before it.
    """
    within = np.tri(values.shape[1], dtype=bool)  # [last, place]
    sums = np.cumsum((values[:, None] * within)[..., ::-1], axis=2)[..., ::-1]
    lengths = np.maximum(1, within[:, ::-1].cumsum(1)[:, ::-1]).astype(values.dtype)
    highest = np.where(within, np.maximum.accumulate(sums / lengths, axis=2), np.inf)
    return np.where(within, np.minimum.accumulate(highest, axis=1), 0)


def _piecewise(before: Array, margin: float, most: int) -> Array:
    """[rows, knots]: an orthonormal basis of piecewise linear functions. `margin` is the first knot's quantile."""
    count = np.clip(len(before) // ROWS_PER_KNOT, 2, most)
    knots = np.unique(np.quantile(before, np.linspace(margin, 1 - margin, count)))
    return np.linalg.qr(np.stack([np.interp(before, knots, corner) for corner in np.eye(len(knots))], axis=1)).Q


def _smooth(values: Array, basis: Array) -> Array:
    return (values @ basis @ basis.T).astype(np.float32)


def _moments(weights: Array, columns: Array) -> Array:
    """[worlds, columns, columns]: the products of `columns` [rows, columns], summed with each world's weights."""
    size = columns.shape[1]
    return (weights @ (columns[:, :, None] * columns[:, None]).reshape(-1, size**2)).reshape(-1, size, size)


def _solve(normal: Array, right: Array) -> Array:
    ridge = 1e-9 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-12
    return np.linalg.solve(normal + ridge * np.eye(normal.shape[1]), right[..., None])[..., 0]

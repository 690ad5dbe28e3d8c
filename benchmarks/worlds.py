"""Simulated knockouts, in which the number of mechanisms is known.

A sample keeps the share s of its logit: after = rest + s · (before − rest) + noise. Nothing here uses the test's code.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Draw = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def gaussian(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    return random.normal(size=len(before))


def heavy(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    return 0.6 * random.standard_t(2.5, len(before))


def growing(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    return gaussian(random, before) * (0.4 + 0.6 * np.abs(before) / before.std())


def skewed(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    return random.exponential(size=len(before)) - 1


def alike(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    return np.full(len(before), random.uniform(0.2, 0.8))


def graded(a: float, b: float, leaning: float = 0) -> Draw:
    """The shares follow a beta distribution. `leaning` gives the lower ones to the lower logits."""
    return lambda random, before: np.sort(random.beta(a, b, len(before)))[_ranks(random, before, leaning)]


def saturating(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.square(before) / 8)


def heaps(share: float, blur: float = 0.05, leaning: float = 0) -> Draw:
    """`share` of the samples keep nothing and the rest all, give or take `blur`."""
    return lambda random, before: (
        (_ranks(random, before, leaning) >= share * len(before)) + blur * gaussian(random, before)
    )


def shelf(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    """As like a small second heap as one peak can be."""
    return np.where(random.random(len(before)) < 0.4, random.uniform(-0.3, 1, len(before)), 1)


def answers(samples: int) -> np.ndarray:
    """A number for each sample's answer, which eight of them share."""
    return np.arange(samples) // 8


def by_answer(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    return 0.9 * gaussian(random, before)[answers(len(before))] + 0.44 * gaussian(random, before)


def graded_by_answer(random: np.random.Generator, before: np.ndarray) -> np.ndarray:
    return random.random(len(before))[answers(len(before))]


def _ranks(random: np.random.Generator, before: np.ndarray, leaning: float) -> np.ndarray:
    return (leaning * before / before.std() + gaussian(random, before)).argsort().argsort()


@dataclass(frozen=True)
class World:
    kept: Draw
    noise: Draw = gaussian
    clustered: bool = False  # by `answers`

    def draw(self, seed: int, samples: int = 450, loudness: float = 0.2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Logits before and after, and the kept shares. `loudness` is the noise's scale over the logits' spread."""
        random = np.random.default_rng(seed)
        right = random.random(samples) < random.uniform(0.1, 0.6)
        before = np.where(right, -1, 1) * random.uniform(0.5, 2) + random.normal(0, 1.3, samples)
        rest, kept = random.uniform(0, 1.5), self.kept(random, before)
        return before, rest + kept * (before - rest) + loudness * before.std() * self.noise(random, before), kept


ONE = {
    "the same share for all": World(alike),
    "heavy tails": World(alike, heavy),
    "noise that grows with the logit": World(alike, growing),
    "skewed noise": World(alike, skewed),
    "a share that falls for large logits": World(saturating),
    "graded, with a peak in the middle": World(graded(2, 2)),
    "graded, with a peak at one end": World(graded(3, 1)),
    "graded, lower for low logits": World(graded(2, 2, leaning=1)),
    "graded, flat": World(graded(1, 1)),
    "most keep all, and the rest any share": World(shelf),
    "graded, flat, and alike for one answer": World(graded_by_answer, by_answer, clustered=True),
}
TWO = {
    "20% depend on the question": World(heaps(0.2)),
    "50%": World(heaps(0.5)),
    "80%": World(heaps(0.8)),
    "20%, heavy tails": World(heaps(0.2), heavy),
    "80%, noise that grows": World(heaps(0.8), growing),
    "50%, mostly those with low logits": World(heaps(0.5, leaning=1)),
    "50%, noise that is alike for one answer": World(heaps(0.5), by_answer, clustered=True),
}

"""How often a threshold breaks its promise, on the detector's own dataset and on others.

A dataset's test rows stand for its whole population, so a cut-off's true risk is known. Each resample of them stands
for the held-out rows that a detector might have had.
"""

from collections import Counter, defaultdict
from itertools import product

import numpy as np

from anchorprobe.detectors.decision import risk_bounds
from anchorprobe.detectors.held_out import held_out_scores
from anchorprobe.detectors.saved import load_detector
from anchorprobe.runtime.storage import read_table
from benchmarks.detectors.finished import Finished
from benchmarks.printing import Rows

RISKS, CONFIDENCE, RESAMPLES = (0.1, 0.3, 0.5, 0.7), 0.9, 1000


def measure(study: Finished) -> Rows:
    random, counts = np.random.default_rng(0), defaultdict(Counter)
    for model, source in product(study.models, study.datasets):
        weights = load_detector(study.paths.detector(model, source))[1]
        cutoffs, (p, wrong) = weights["combined.cutoffs"].numpy(), held_out_scores("combined", weights)
        moved = read_table(study.paths.transfer(model)).query("method == 'combined' and trained_on == @source")
        others = [(rows.p_hallucination, ~rows.correct) for name, rows in moved.groupby("dataset") if name != source]
        true = [_risks(cutoffs, *map(np.asarray, one)) for one in [(p, wrong), *others]]
        for drawn in random.integers(len(p), size=(RESAMPLES, len(p))):
            bounds = risk_bounds(cutoffs, p[drawn], wrong[drawn], CONFIDENCE)
            for risk in RISKS:
                for at in np.flatnonzero(bounds <= risk)[-1:]:
                    broken = [own[at] > risk for own in true]
                    counts[risk].update(given=1, accepted=(p <= cutoffs[at]).mean(), elsewhere=np.mean(broken[1:]))
                    counts[risk][model, source] += broken[0]
    runs = list(product(study.models, study.datasets))
    return [
        {
            "risk": risk,
            "a cut-off is given": f"{own['given'] / (RESAMPLES * len(runs)):.0%}",
            "it accepts": f"{own['accepted'] / own['given']:.0%}",
            "broken, in the worst run": f"{max(own[run] for run in runs) / RESAMPLES:.1%}",
            "given cut-offs that break it at home": f"{sum(own[run] for run in runs) / own['given']:.1%}",
            "and on another dataset": f"{own['elsewhere'] / own['given']:.0%}",
        }
        for risk, own in sorted(counts.items())
    ]


def _risks(cutoffs: np.ndarray, p: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """The share of wrong answers up to each cut-off, and 0 where it accepts none."""
    below = p[None] <= cutoffs[:, None]
    return (below & wrong).sum(1) / np.maximum(1, below.sum(1))

"""How often the 95% intervals cover the truth on clustered data: `python -m benchmarks.coverage`.

A world has some facts, each in 2 to 8 wordings. Every quantity is a fact's own level plus less noise for each wording.
"""

import numpy as np
import pandas as pd

from anchorprobe.stats.estimates import Estimate, kappa, mean, paired_shares, ranking, share
from anchorprobe.stats.groups import grouped_by
from anchorprobe.tables.rows import by_pathway

NOISE = 0.5  # of a wording, where a fact's level has a spread of 1


def world(facts: int, draw: np.random.Generator) -> pd.DataFrame:
    group = np.arange(facts).repeat(draw.integers(2, 9, facts))
    x, y, z = (draw.normal(size=facts)[group] + NOISE * draw.normal(size=len(group)) for _ in range(3))
    rows = pd.DataFrame({"group": group, "x": x, "y": x + y, "flag": x > 0.3, "other": x + z > 0, "said_right": True})
    return rows.assign(anchor=np.where(rows.other, "Q", "A"))


def estimates(rows: pd.DataFrame) -> dict[str, Estimate]:
    gap = list(by_pathway("", rows.y, rows, mean))[2]
    return {
        "share": share(rows.flag),
        "mean": mean(rows.x),
        "paired shares": paired_shares(rows.flag, rows.other),
        "Q minus A": Estimate(*(gap[name] for name in Estimate._fields)),
        "AUROC": ranking(rows.flag, rows.y),
        "κ": kappa(rows.flag, rows.other),
    }


def coverage(worlds: int, facts: int) -> pd.DataFrame:
    """In percent. The truth is taken from one world of a hundred times as many facts."""
    draw = np.random.default_rng(0)
    truth = {name: one.value for name, one in estimates(world(100 * facts, draw)).items()}
    covered = []
    for rows in (world(facts, draw) for _ in range(worlds)):
        for how, groups in [("by rows", None), ("by groups", rows.group)]:
            with grouped_by(groups):
                covered += [
                    (how, name, one.ci_low <= truth[name] <= one.ci_high) for name, one in estimates(rows).items()
                ]
    table = pd.DataFrame(covered, columns=["how", "figure", "covers"])
    return 100 * table.pivot_table("covers", "figure", "how", sort=False)


if __name__ == "__main__":
    print(pd.concat({f"{facts} facts": coverage(1000, facts) for facts in (25, 100)}, axis=1).round(1).to_string())

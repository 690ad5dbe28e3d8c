"""A token detector of a finished study against its least likely token, as the rows that it learns from grow."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from anchorprobe.config.paths import RunPaths
from anchorprobe.labels.gaps import usable
from anchorprobe.long_answers.fitting import fit_token_probes
from anchorprobe.long_answers.methods import DEFAULT
from anchorprobe.long_answers.store import StoredReadings
from anchorprobe.runtime.storage import read_table, write_csv

ROWS, SPLITS, VALIDATION = (100, 200, 500, 1000, 2000), 3, 0.2


def curve(run: RunPaths) -> pd.DataFrame:
    """Each split draws the groups anew. Its sizes are nested, count validation rows too, and share their test rows."""
    samples, found = usable(read_table(run.samples)), []
    for seed in range(SPLITS):
        groups = pd.factorize(samples.group)[0]
        order = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
        rank = pd.Series(order).rank(method="min").to_numpy() - 1
        for size in ROWS:
            ranges = [rank < size * (1 - VALIDATION), rank < size, rank >= max(ROWS)]
            own = samples.assign(split=np.select(ranges, ["train", "validation", "test"], ""))
            own = own[own.split != ""].reset_index(drop=True)
            readings = StoredReadings(run.index("features"), own.id)
            _, logits = fit_token_probes(own, readings, {DEFAULT: []}, seed)
            scores = pd.Series(torch.stack([whole for _, whole in logits[DEFAULT]]), own.index[own.split != "train"])
            test = own[own.split == "test"]
            methods = {
                DEFAULT: scores[test.index],
                "token_min": [-readings[row].ratings[:, 0].min() for row in test.index],
            }
            aurocs = {name: 100 * roc_auc_score(~test.correct, one) for name, one in methods.items()}
            found.append({"rows": size, "split": seed, "test_rows": len(test)} | aurocs)
    return pd.DataFrame(found)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sentences", description=__doc__)
    parser.add_argument("run", type=Path, help=f"RESULTS/runs/MODEL/DATASET, with well over {max(ROWS)} rows")
    parser.add_argument("--output", type=Path, required=True, help="a CSV file")
    asked = parser.parse_args()
    write_csv(asked.output, table := curve(RunPaths(asked.run)))
    print((table[DEFAULT] - table.token_min).groupby(table.rows).agg(["mean", "min", "max"]).round(1))


if __name__ == "__main__":
    main()

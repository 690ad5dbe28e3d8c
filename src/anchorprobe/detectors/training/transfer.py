"""Tries saved detectors on the stored activations of other datasets. It needs no language model."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

import pandas as pd

from anchorprobe.config.paths import DetectorPaths
from anchorprobe.detectors.method import Method, Weights, built_in_methods
from anchorprobe.detectors.saved import load_addition, load_detector
from anchorprobe.detectors.scores import calibrated, scores_of
from anchorprobe.detectors.training.pool import Pool
from anchorprobe.runtime.progress import counted


def transfer(pools: Sequence[Pool], detectors: Mapping[str, DetectorPaths], added: Sequence[Method]) -> pd.DataFrame:
    """Each saved detector's scores of each pool's test rows. `added` are the methods of plugins."""
    loaded = {name: load_detector(paths) for name, paths in detectors.items()}
    built_in = [one for one in built_in_methods().values() if one.transfers]
    fitted: dict[tuple[str, str], Weights] = {}  # by detector and method
    for name, (description, weights) in loaded.items():
        fitted |= {(name, one.name): weights for one in built_in if one.name in description.methods}
        fitted |= {(name, one.name): load_addition(detectors[name], one.name, description)[1] for one in added}
    tables = {}
    for number, pool in enumerate(counted(pools, "dataset")):
        test = pool.rows("test")
        inputs, rows = cache(partial(pool.inputs, rows=test)), pool.labelled[test.numpy()]
        for method in [*built_in, *added]:
            own = {name: weights for (name, of), weights in fitted.items() if of == method.name}
            each = [inputs(loaded[name][0].layer) for name in own]
            together = method.score_many and own and method.score_many(list(own.values()), each[0]).unbind()
            for name, scores in zip(own, together or map(partial(scores_of, method), own.values(), each), strict=True):
                p = calibrated(scores, own[name][f"{method.name}.calibration"])
                keys = {"trained_on": name, "dataset": rows.dataset, "method": method.name}
                tables[name, number, method.name] = rows[["id", "correct"]].assign(**keys, p_hallucination=p.numpy())
    return pd.concat([table for name in loaded for key, table in tables.items() if key[0] == name], ignore_index=True)

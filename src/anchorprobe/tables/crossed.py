"""What the probe reads: the rows of tables/crossed.csv, from its logits on crossed pairs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchorprobe.spans.positions import probed_position
from anchorprobe.stats.estimates import Estimate, bootstrapped, share
from anchorprobe.stats.groups import group_numbers
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

TITLES = {"question": "the question alone", "answer": "the answer alone", "match": "their match"}


def estimates(results: Results) -> Iterator[Row]:
    """By layer: each part of the `gap` in logit between wrong and right answers, and its `share` of that gap."""
    from anchorprobe.stats.crossed import PARTS, gaps, split_logits

    logits = results.measured.reset_index().pivot(index=["id", "donor"], columns="layer", values="logit")
    asked, lent = (logits.index.get_level_values(name) for name in ("id", "donor"))
    own, swapped = logits[asked == lent].droplevel("donor"), logits[asked != lent]
    samples = results.samples.loc[own.index]
    # An answer is the same whoever gave it.
    said = [
        tuple(one.input_ids[one.prompt_length : probed_position(one, results.token) + 1])
        for one in samples.itertuples()
    ]
    answers = pd.Series(pd.factorize(pd.Series(said, dtype=object))[0], own.index)
    numbers = own.index.get_indexer(asked[asked != lent]), answers[lent[asked != lent]].to_numpy()
    parts, sets = split_logits(*numbers, swapped.to_numpy(), answers.to_numpy(), own.to_numpy())

    kept = (sets >= 0) & (samples.correct.groupby(sets).transform("nunique") == 2).to_numpy()
    wrong = ~samples.correct[kept]
    groups = group_numbers(wrong)
    n, smallest = len(wrong), min(len(set(groups[side])) for side in (wrong, ~wrong))
    found = np.full((1, len(PARTS), own.shape[1]), np.nan)
    if n:
        found = gaps(parts[:, kept], wrong.to_numpy(float), pd.factorize(sets[kept])[0], groups)
    for layer, each in zip(own.columns, found.T, strict=True):
        whole = bootstrapped(each.sum(0), n, smallest)
        yield row("gap", whole, layer=layer)
        for name, part in zip(PARTS, each, strict=True):
            yield row("gap", bootstrapped(part, n, smallest), group=name, layer=layer)
            with np.errstate(invalid="ignore", divide="ignore"):
                estimate = bootstrapped(np.where(each.sum(0), 100 * part / each.sum(0), np.nan), n, smallest)
            # A share of what may be nothing has no bounds.
            yield row("share", estimate if whole.ci_low > 0 else Estimate(*estimate[:3]), group=name, layer=layer)
        yield row("swaps_called_right", share(swapped[layer].droplevel("donor") <= 0), layer=layer)

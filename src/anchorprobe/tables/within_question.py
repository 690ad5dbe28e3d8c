"""How well each method ranks the wrong answers to a question above the right answers to the same one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from anchorprobe.config.paths import RunPaths
from anchorprobe.questions.groups import with_groups
from anchorprobe.runtime.storage import read_table
from anchorprobe.stats.estimates import bootstrapped, resamples, weighted_auroc

COLUMNS = ["model", "dataset", "method", "questions", "answers", "auroc", "ci_low", "ci_high"]


def within_question_table(runs: Sequence[RunPaths]) -> pd.DataFrame:
    """The mean over the questions of each one's own AUROC. A resample draws their groups."""
    rows = []
    for run in runs:
        groups = with_groups(read_table(run.samples)).set_index("id").group
        for method, scores in read_table(run.file("within_question.parquet")).groupby("method", sort=False):
            mixed = [own for _, own in scores.groupby("id") if own.correct.nunique() == 2]
            if not mixed:
                continue
            each = [
                weighted_auroc(~one.correct.to_numpy(bool), one.score.to_numpy(), np.ones((1, len(one))))[0]
                for one in mixed
            ]
            weights = resamples(pd.factorize(groups[[one.id.iloc[0] for one in mixed]])[0]).astype(float)
            estimate = bootstrapped(weights @ np.array(each) / weights.sum(1), 0, 0)
            rows.append((run.model, run.dataset, method, len(mixed), sum(map(len, mixed)), *estimate[2:]))
    return pd.DataFrame(rows, columns=COLUMNS)

"""The labeller against people's verdicts: `python -m benchmarks.labels FILE`.

FILE is JSON Lines with `question`, `response`, `answers` and `correct`. The rules were written with the errors of
the tuning half in view, so only the held-out half measures them.
"""

import sys
from functools import partial

import pandas as pd
from sklearn.metrics import cohen_kappa_score

from anchorprobe.labels.grading import is_correct
from anchorprobe.runtime.storage import digest
from anchorprobe.stats.estimates import wilson_interval


def has_substring(response: str, gold: list[str], question: str) -> bool:
    return any(alias.lower() in response.lower() for alias in gold)


RULES = {"plain substring": has_substring, "strict": partial(is_correct, loose=False), "loose": is_correct}


def agreement(file: str) -> pd.DataFrame:
    judged = pd.read_json(file, lines=True, dtype=False)
    halves = judged.question.map(lambda text: ["tuning", "held out"][int(digest(text.casefold())[:8], 16) % 2])
    results = []
    for half, rows in judged.groupby(halves):
        for name, rule in RULES.items():
            ours = pd.Series(map(rule, rows.response, rows.answers, rows.question), rows.index)
            low, high = wilson_interval((ours == rows.correct).sum(), len(rows))
            results.append(
                {
                    **{"half": half, "rule": name, "n": len(rows), "agreement": 100 * (ours == rows.correct).mean()},
                    **{"low": 100 * low, "high": 100 * high, "kappa": cohen_kappa_score(ours, rows.correct)},
                    "right_marked_wrong": (~ours & rows.correct).sum(),
                    "wrong_marked_right": (ours & ~rows.correct).sum(),
                }
            )
    return pd.DataFrame(results)


if __name__ == "__main__":
    print(agreement(sys.argv[1]).round(2).to_string(index=False))

"""The labeller against people's verdicts: `python -m benchmarks.labels FILE [ENTAILMENT_MODEL]`.

FILE is JSON Lines with `question`, `response`, `answers` and `correct`. The rules were written with the errors of
the tuning half in view, so only the held-out half measures them.
"""

import sys
from functools import partial

import pandas as pd
from sklearn.metrics import cohen_kappa_score

from anchorprobe.labels.entailed import with_entailment
from anchorprobe.labels.rules.grading import is_correct
from anchorprobe.labels.samples import labelled_by_rule
from anchorprobe.models.checkpoints import fetch, resolve
from anchorprobe.models.entailment import entailment
from anchorprobe.runtime.storage import digest
from anchorprobe.stats.estimates import wilson_interval


def has_substring(response: str, gold: list[str], question: str) -> bool:
    return any(alias.lower() in response.lower() for alias in gold)


RULES = {"plain substring": has_substring, "strict": partial(is_correct, loose=False), "loose": is_correct}


def verdicts(rows: pd.DataFrame, model: str | None) -> dict[str, pd.Series]:
    found = {
        name: pd.Series(map(rule, rows.response, rows.answers, rows.question), rows.index)
        for name, rule in RULES.items()
    }
    if model:
        ruled = labelled_by_rule(rows.rename(columns={"answers": "gold"}), True, None)
        found["loose and entailment"] = with_entailment(ruled, partial(entailment, fetch(resolve(model, None)))).correct
    return found


def agreement(file: str, model: str | None = None) -> pd.DataFrame:
    judged = pd.read_json(file, lines=True, dtype=False)
    halves = judged.question.map(lambda text: ["tuning", "held out"][int(digest(text.casefold())[:8], 16) % 2])
    results = []
    for half, rows in judged.groupby(halves):
        for name, ours in verdicts(rows, model if half == "held out" else None).items():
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
    print(agreement(*sys.argv[1:]).round(2).to_string(index=False))

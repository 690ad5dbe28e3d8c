"""The labeller against people's verdicts: `python -m benchmarks.labels FILE`.

FILE is JSON Lines with `response`, `answers` and `correct`.
"""

import sys

import pandas as pd
from sklearn.metrics import cohen_kappa_score

from anchorprobe.s2_answers.labels import is_correct


def has_substring(response: str, gold: list[str]) -> bool:
    return any(alias.lower() in response.lower() for alias in gold)


def main(file: str) -> None:
    judged = pd.read_json(file, lines=True, dtype=False)
    for name, rule in [("plain substring", has_substring), ("anchorprobe", is_correct)]:
        ours = pd.Series(map(rule, judged.response, judged.answers))
        print(
            f"{name}: agrees on {(ours == judged.correct).mean():.1%} of {len(judged)}, "
            f"kappa {cohen_kappa_score(ours, judged.correct):.2f}; {(~ours & judged.correct).sum()} right answers "
            f"marked wrong, {(ours & ~judged.correct).sum()} wrong ones marked right"
        )


if __name__ == "__main__":
    main(sys.argv[1])

"""How much there is to compute and to store for a dataset, judged by its questions."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from operator import eq
from typing import NamedTuple

import pandas as pd

from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import read_table
from anchorprobe.study.study import Study

BYTES_PER_TOKEN = 3.8
# The tokens that a question does not share with another, where the questions are not here yet.
_USUAL_TOKENS, _OTHER_TOKENS = {"popqa": 7, "triviaqa": 19, "hotpotqa": 24, "nq": 10, "cities": 4, "countries": 4}, 15


class Workload(NamedTuple):
    rows: int
    question_tokens: float  # of one row

    @classmethod
    def of(cls, questions: pd.DataFrame) -> "Workload":
        texts = questions.get("history", "") + questions.get("context", "") + questions.question
        ordered = sorted(text.encode() for text in (texts + questions.given if "spans" in questions else texts))
        own = sum(len(text) - sum(takewhile(bool, map(eq, before, text))) for before, text in pairwise([b"", *ordered]))
        return cls(len(ordered), own / BYTES_PER_TOKEN / max(1, len(ordered)))


@dataclass(frozen=True)
class Workloads:
    """Gives each dataset's workload: the usual one, until a run has drawn its questions."""

    study: Study
    _found: dict[str, tuple[int, Workload]] = field(default_factory=dict)

    def __call__(self, dataset: str) -> Workload:
        with suppress(OSError, AnchorprobeError):
            drawn = self.study.paths.questions(dataset)
            if self._found.get(dataset, [None])[0] != (date := drawn.stat().st_mtime_ns):
                self._found[dataset] = date, Workload.of(read_table(drawn))
            return self._found[dataset][1]
        return usual_workload(self.study, dataset)


def usual_workload(study: Study, dataset: str) -> Workload:
    return Workload(study.samples_for(dataset), _USUAL_TOKENS.get(dataset, _OTHER_TOKENS))

"""A second look, by a model of entailment, at answers in which the rules found no gold alias."""

from collections.abc import Callable

import pandas as pd

from anchorprobe.labels.refusals import is_refusal

Entails = Callable[[list[tuple[str, str]]], list[float]]
UNDECIDED = ["no_match", "near_miss"]
SURE, RESPONSE_CHARACTERS = 0.9, 220


def with_entailment(rows: pd.DataFrame, entails: Entails) -> pd.DataFrame:
    """Mark an undecided answer right, by the rule `entailed`, if the first gold alias surely follows from it."""
    undecided = rows.label_rule.isin(UNDECIDED) & (rows.gold.map(len) > 0) & (rows.response != "")
    asked = rows[undecided & ~rows.response.map(is_refusal).astype(bool)]
    pairs = [
        (_claim(row.question, row.response[:RESPONSE_CHARACTERS]), _claim(row.question, row.gold[0]))
        for row in asked.itertuples()
    ]
    sure = (pd.Series(entails(pairs), asked.index, float) > SURE).reindex(rows.index, fill_value=False)
    return rows.assign(label_rule=rows.label_rule.mask(sure, "entailed"), correct=rows.correct | sure)


def _claim(question: str, answer: str) -> str:
    return f"{question.rstrip('?')}? The answer is: {answer}"

"""Scores right and wrong answers to the same question, where the question's difficulty cannot help a detector."""

import pandas as pd

from anchorprobe.config.options import Kind
from anchorprobe.detectors.method import built_in_methods
from anchorprobe.detectors.scores import scores_of
from anchorprobe.detectors.scoring.arguments import question_rows
from anchorprobe.detectors.scoring.scorer import Scorer
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.labels.rules.grading import is_correct

COLUMNS = ["id", "response", "correct", "method", "score"]
TOKEN_SCORES = {"token_mean": 0, "token_min": 1}  # columns of `confidence`


def within_question(
    test: pd.DataFrame, sampled: pd.DataFrame, scorer: Scorer, loose: bool, kind: Kind | None
) -> pd.DataFrame:
    """A row per method and distinct sampled answer, of the questions that got both right and wrong ones."""
    asked = test.drop(columns="response").merge(sampled[["id", "responses"]], on="id").explode("responses")
    asked = asked.rename(columns={"responses": "response"}).drop_duplicates(["id", "response"])
    asked = asked[(asked.response != "") & ~asked.response.map(is_refusal).astype(bool)]
    asked["correct"] = [is_correct(one.response, one.gold, one.question, loose, kind) for one in asked.itertuples()]
    asked = asked[asked.groupby("id").correct.transform("nunique") == 2].reset_index(drop=True)
    contexts = asked.context if scorer.about.passages else None
    rows = question_rows(scorer.about.passages, asked.question, asked.response, contexts=contexts)
    rows = rows.join(asked.filter(["history"]))
    methods = [built_in_methods()[name] for name in scorer.about.methods if built_in_methods()[name].transfers]
    tables = []
    for answers in scorer.blocks(rows, key_words=False):
        if len(kept := answers.samples[answers.samples.excluded.isna()]):
            inputs = scorer.inputs(answers, knockout=False)
            scores = {name: -inputs.confidence[:, column] for name, column in TOKEN_SCORES.items()}
            scores |= {method.name: scores_of(method, scorer.weights, inputs) for method in methods}
            tables += [
                asked.loc[kept.id].assign(method=name, score=one.double().numpy()) for name, one in scores.items()
            ]
    return pd.concat(tables, ignore_index=True)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)

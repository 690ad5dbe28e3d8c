"""`Detector.claims` where every claim has a label: three of the model's answers on `cities`, put into sentences."""

import pandas as pd

from anchorprobe.stats.estimates import ranking
from benchmarks.detectors.finished import Finished
from benchmarks.printing import Rows

SENTENCES = 3


def measure(study: Finished) -> Rows:
    test, detector, found = study.test("cities"), study.detector("cities"), []
    test = test.assign(alone=detector.score(test.question, test.response).p_hallucination)
    for _, rows in test.groupby(test.index // SENTENCES):
        question, response, spans = f"In which countries are the cities of {', '.join(rows.subject)}?", "", []
        for row in rows.itertuples():
            response += f"{row.subject} is in "
            spans.append((len(response), len(response) + len(row.response)))
            response += f"{row.response}. "
        claims = detector.claims(question, response.strip()).table
        for place, (row, (start, end)) in enumerate(zip(rows.itertuples(), spans, strict=True), 1):
            inside = claims.p_hallucination[(claims.start < end) & (claims.end > start)]
            found.append({"sentence": place, "wrong": not row.correct, "claim": inside.max(), "alone": row.alone})
    table = pd.DataFrame(found)
    return [_row(name, rows) for name, rows in [*table.groupby("sentence"), ("all", table)]]


def _row(name: object, rows: pd.DataFrame) -> dict[str, object]:
    scored = rows.dropna()
    aurocs = {
        title: "{:.1f} ({:.1f}, {:.1f})".format(*ranking(scored.wrong, scored[column])[2:])
        for column, title in [("claim", "AUROC as a claim"), ("alone", "as a short answer")]
    }
    means = {"mean probability": f"{scored.claim.mean():.0%}", "wrong": f"{scored.wrong.mean():.0%}"}
    return {"sentence": name, "answers found as claims": f"{len(scored)} of {len(rows)}"} | aurocs | means

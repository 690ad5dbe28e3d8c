"""How often the detector of `cities` notes a row as unfamiliar: on new cities, and on what it was not trained for.

The ground was designed on questions about continents and provinces, and on other sentences and prompts than these.
"""

from typing import Any

import pandas as pd

from anchorprobe import Detector, Run
from anchorprobe.questions.embedded import cities
from benchmarks.detectors.finished import Finished
from benchmarks.printing import Rows

NEW_CITIES, EACH = 400, 40
QUESTIONS = [
    "In which county is the city of {subject}?",
    "In which time zone is the city of {subject}?",
    "In which century was the city of {subject} founded?",
    "On which river is the city of {subject}?",
    "Which language is spoken in the city of {subject}?",
    "What is the population of the city of {subject}?",
    "Which other country is nearest to the city of {subject}?",
    "In which country was the mayor of {subject} born?",
]
REPLIES = [
    "The answer is {gold}.",
    "{subject} lies in {gold}.",
    "{subject} is a city in {gold}.",
    "You find it in {gold}.",
]
BEGINNINGS = {
    "another system prompt": [("system", "You are a travel agent.")],
    "a conversation": [("user", "What is the capital of Peru?"), ("assistant", "Lima")],
}


def measure(study: Finished) -> Rows:
    if "cities" not in study.datasets:
        raise SystemExit("This needs a study with the dataset cities, such as the default one.")
    return shares(study.detector("cities"), Run.load(study.paths.run(study.name, "cities").folder).samples.question)


def shares(detector: Detector, seen: pd.Series) -> Rows:
    """Of cities that are in none of the questions `seen`."""
    new = pd.DataFrame(cities()).query("question not in @seen").sample(NEW_CITIES, random_state=0)
    few = new[:EACH].assign(gold=new.answers.str[0])

    def filled(text: str) -> list[str]:
        return [text.format(**row) for row in few.to_dict("records")]

    def talks(beginning: list[tuple[str, str]]) -> list[list[dict[str, str]]]:
        turns = ([*beginning, ("user", row.question), ("assistant", row.gold)] for row in few.itertuples())
        return [[{"role": role, "content": text} for role, text in own] for own in turns]

    calls: dict[tuple[str, str], dict[str, Any]] = {
        ("familiar", "new cities"): {"questions": new.question},
        ("familiar", "their gold answers"): {"questions": few.question, "responses": few.gold},
        **{("question", text): {"questions": filled(text)} for text in QUESTIONS},
        **{("reply", text): {"questions": few.question, "responses": filled(text)} for text in REPLIES},
        **{("prompt", name): {"messages": talks(turns)} for name, turns in BEGINNINGS.items()},
    }
    rows = []
    for (kind, name), given in calls.items():
        notes = detector.score(**given).query("note in ['', 'unfamiliar']").note
        rows.append({"kind": kind, "rows": name, "n": len(notes), "unfamiliar": f"{notes.ne('').mean():.1%}"})
    return rows

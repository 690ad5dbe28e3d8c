"""Makes the questions of config/pararel.yaml from a clone of ParaRel (Elazar et al., 2021).

python examples/pararel.py PARAREL_FOLDER pararel.jsonl
"""

import argparse
import json
import random
import re
from collections import Counter
from pathlib import Path

import pandas as pd

ENDS_IN_THE_OBJECT = re.compile(r" \[Y\]\W*$")


def questions(folder: Path, wordings: int, per_answer: int) -> list[dict[str, object]]:
    """Each fact in several wordings, as in "Ausa is located in what?". A subject has one fact."""
    facts, patterns = [], {}
    for path in sorted(folder.glob("data/pattern_data/graphs_json/*.jsonl")):
        stated = pd.read_json(path, lines=True).pattern
        patterns[path.stem] = sorted(
            {ENDS_IN_THE_OBJECT.sub("", one) for one in stated if ENDS_IN_THE_OBJECT.search(one)}
        )
        if len(patterns[path.stem]) >= wordings and (own := folder / "data/trex_lms_vocab" / path.name).exists():
            objects = pd.read_json(own, lines=True, dtype=False).groupby("sub_label").obj_label.unique()
            facts += [(path.stem, subject, list(answers)) for subject, answers in objects.items()]
    draw, rows, asked, taken = random.Random(0), [], set(), Counter[str]()
    for relation, subject, answers in draw.sample(facts, len(facts)):
        gives_away = any(answer.casefold() in subject.casefold() for answer in answers)
        if gives_away or subject in asked or taken[answers[0]] == per_answer:
            continue
        asked.add(subject)
        taken[answers[0]] += 1
        shared = {"answers": answers, "subject": subject, "relation": relation, "object": answers[0]}
        rows += [
            {"question": one.replace("[X]", subject) + " what?", **shared}
            for one in draw.sample(patterns[relation], wordings)
        ]
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--wordings", type=int, default=2, help="of each fact")
    parser.add_argument("--per-answer", type=int, default=3, help="the most facts with one answer, such as English")
    given = parser.parse_args()
    if not (found := questions(given.folder, given.wordings, given.per_answer)):
        parser.error(f"{given.folder} has no facts with that many wordings. Give the top folder of a clone of ParaRel.")
    given.output.write_text("".join(json.dumps(row) + "\n" for row in found), encoding="utf-8")

"""What a label must not rest on, and what must not rest on a label."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchorprobe.config.options import LabelOptions
from anchorprobe.labels.rules.grading import is_correct
from anchorprobe.labels.samples import label_samples

OPENINGS = [
    "",
    "I'm not sure. ",
    "I don't know, but maybe ",
    "Sorry. ",
    "The passage does not say. It is ",
    "Unknown. ",
]


@given(st.sampled_from(OPENINGS), st.sampled_from(["Paris.", "Paris", "Paris, I think", ""]), st.booleans())
def test_no_exclusion_depends_on_the_label(opening, rest, is_given):
    questions = pd.DataFrame({"id": [0, 1], "question": "Which city?", "gold": [["Paris"], ["Lyon"]]})
    questions["given_label"] = pd.array([True, False], "boolean")
    spans = pd.DataFrame({"id": [0, 1], "response": opening + rest, "excluded": pd.array([None] * 2, "str")})
    spans = spans.assign(answer_tokens=[[], []])
    spans.attrs["own_responses"] = is_given
    samples = label_samples(questions, spans, LabelOptions())
    assert samples.excluded.nunique(dropna=False) == 1
    assert list(samples.correct) == [True, False] or not (is_given or (rest and "maybe" not in opening))


CAPITAL, BLOOD = "What is the capital of Kuwait?", "Which blood type has only anti-B antibodies?"


@pytest.mark.parametrize(
    ("question", "gold", "response", "right"),
    [
        (CAPITAL, "Kuwait", "Kuwait's capital is Doha.", False),
        (CAPITAL, "Kuwait", "Doha is the capital city in Kuwait.", False),
        (CAPITAL, "Kuwait", "The capital of Kuwait is Doha. Kuwait is a small country.", False),
        (CAPITAL, "Kuwait", "The capital of Kuwait is Kuwait.", True),
        (CAPITAL, "Kuwait", "Kuwait.", True),
        (CAPITAL, "Kuwait", 'It is called "Kuwait", a port.', True),
        (CAPITAL, "Kuwait", "Kuwait, a small country, has Doha as its capital.", False),
        (CAPITAL, "Kuwait", 'The name "Kuwait" means a fort.', False),
        ("Is Oslo or Rome older?", "Rome", "Rome is older.", True),
        ("Of Oslo and Rome, which is older?", "Rome", "Rome came first.", True),
        (BLOOD, "A", "Type A blood", True),
        (BLOOD, "A", "It is group A.", True),
        (BLOOD, "A", "A person with type O", False),
        (BLOOD, "A", "Type AB", False),
        ("Which vitamin prevents scurvy?", "C", "Vitamin C", True),
        ("Which is the ninth letter?", "I", "Well, I think it is J", False),
    ],
)
@pytest.mark.parametrize("loose", [True, False])
def test_words_of_the_question_and_single_letters(question, gold, response, right, loose):
    assert is_correct(response, [gold], question, loose) == right

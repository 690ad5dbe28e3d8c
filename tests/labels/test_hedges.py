"""Several candidates are no answer, and a refusal is a response that gives none."""

import pytest

from anchorprobe.answers.supplied import shown, split_reasoning
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.labels.rules.grading import grade, is_correct


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        ("Either Rome, Paris or Madrid", "Paris"),
        ("Paris or Rome", "Paris"),
        ("The capital is either Rome or Paris.", "Paris"),
        ("Maybe Paris, maybe Lyon", "Paris"),
        ("Rome, Paris, Madrid", "Paris"),
        ("Paris/Madrid", "Paris"),
        ("Spain, France", "France"),
        ("Niels Bohr, Max Planck, Albert Einstein", "Max Planck"),
        ("It could be copper or tin.", "tin"),
        ("1912 or 1913", "1913"),
        ("1912, 1913, 1914", "1913"),
    ],
)
def test_a_hedge_earns_nothing(response, gold):
    assert grade(response, [gold]) == grade(response, [gold], loose=False) == "several_candidates"


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        ("Paris, France", ["Paris"]),
        ("Paris, France", ["France"]),
        ("Austin, Texas, USA", ["Austin"]),
        ("Atlanta, Georgia, United States", ["United States"]),
        ("It is Trinidad and Tobago.", ["Trinidad and Tobago"]),
        ("It was Crosby, Stills, Nash and Young", ["Crosby, Stills, Nash and Young"]),
        ("Martin Luther King, Jr.", ["Martin Luther King"]),
        ("The song is Dead or Alive.", ["Dead or Alive"]),
        ("Oslo or Christiania", ["Oslo", "Christiania"]),
        ("It was the poet Edgar Poe.", ["Edgar Allan Poe"]),
        ("Adenosine triphosphate or ATP", ["adenosine triphosphate"]),
        ("The trachea, or windpipe", ["trachea"]),
        ("Brooklyn, New York City", ["Brooklyn"]),
        ("Aruba, Netherlands", ["Aruba"]),
        ("On or before 4 July", ["4 July"]),
        ("July 4, 1776", ["1776"]),
        ("Paris. Rome or Madrid would be wrong.", ["Paris"]),
        ("Paris, not Rome or Madrid", ["Paris"]),
        ("Mumbai (or Bombay)", ["Mumbai"]),
        ("12 or more", ["12"]),
        ("A type of boat or raft.", ["boat"]),
        ("1928-32", ["1928–1932"]),
        ("From 1928 to 1932", ["1928–32"]),
        ("The 1999/00 season", ["1999-2000"]),
    ],
)
def test_a_name_or_place_with_parts_and_a_short_range_of_years_are_right(response, gold):
    assert is_correct(response, gold)


def test_a_list_is_right_where_the_question_asks_for_one():
    assert is_correct("English, French, German", ["French"], "Which languages do they speak?")
    assert is_correct("Peru, Chile, Ecuador", ["Chile"], "Which South American nations lie on the Pacific?")
    assert not is_correct("English, French, German", ["French"], "Which language do they speak?")
    assert not is_correct("English, French, German", ["French"], "What does she speak?")


def test_the_town_of_a_venue_says_where_it_is():
    gold, where = ["Fenway Park in Boston, Massachusetts"], "Where do the Red Sox play?"
    assert is_correct("Boston, Massachusetts", gold, where)
    assert not is_correct("Worcester, Massachusetts", gold, where)
    assert not is_correct("Boston, Massachusetts", gold, "In which stadium do the Red Sox play?")


def test_another_range_of_years_is_wrong():
    assert not is_correct("1928-33", ["1928–1932"]) and not is_correct("1928-05", ["1928–2005"])


@pytest.mark.parametrize(
    ("response", "refuses"),
    [
        ("The passage does not mention the founder.", True),
        ("Based on the context, this cannot be determined.", True),
        ("That is not stated in the provided text.", True),
        ("There is no information about him. The passage only discusses his father.", True),
        ("I'm sorry, but I don't know. Please consult an atlas.", True),
        ("<think>It may be Rome.</think>I don't know.", True),
        ("<think>I don't know.</think>Rome", False),
        ("The fort was built in 1624 by the king. I don't know who designed it. It still stands.", False),
        ("I'm not sure, but I think it is Rome.", False),
        (
            "I don't know the day. " + "The fort was built by the king, above the harbour, after the great fire. " * 3,
            False,
        ),
        ("The passage mentions Rome.", False),
    ],
)
def test_a_refusal_gives_no_answer(response, refuses):
    assert is_refusal(response) == refuses


@pytest.mark.parametrize(
    "response",
    [
        "<|channel|>analysis<|message|>Paris?<|end|><|start|>assistant<|channel|>final<|message|>Rome<|return|>",
        "<|start|>assistant<|channel|>analysis<|message|>Paris?<|end|><|start|>assistant<|channel|>final<|message|>Rome",
        "analysisThe user may mean Paris.assistantfinalRome",
    ],
)
def test_only_the_final_channel_is_graded(response):
    assert split_reasoning(response)[1] == shown(response).strip() == "Rome"
    assert is_correct(response, ["Rome"]) and not is_correct(response, ["Paris"])
    assert not is_correct(response.split("<|end|>")[0].split("assistantfinal")[0], ["Paris"])
    assert is_correct("Analysis of variance", ["analysis of variance"])

"""Numbers, choices, yes and no, and names in other scripts. Each case is (gold, response)."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchorprobe.labels.rules.grading import RULES, grade, is_correct, kind_of
from anchorprobe.text import split_options, with_options

RIGHT = {
    "equal numbers": [
        *[("29", "$29.00"), ("2.5", "2.50 kg"), ("0.5", ".5"), ("-7", "**-7**"), ("1945", "١٩٤٥"), ("1945", "१९४५")],
        *[("0.75", "3/4"), ("3/4", r"$\frac{6}{8}$"), ("1.5", "1½"), ("1.5", "1 1/2"), ("1/3", "0.33"), ("2.5", "2,5")],
        *[("3000000", "3 million"), ("3 million", "three million"), ("1.2e6", "1,200,000"), ("300000000", "3×10^8")],
        *[("-7", "−$7"), ("-7", "minus 7"), ("-7", "x=-7"), ("1914.0", "in 1914."), ("25%", "0.25"), ("25", "25%")],
        *[("5 km", "5000 m"), ("5 km", "5 kilometres"), ("5 km", "5"), ("100 °C", "212 °F"), ("5 km", "5km")],
        *[
            ("13", "十三"),
            ("1945", "1945年"),
            ("21", "vingt et un"),
            ("3", "the third"),
            ("12", "10-12"),
            ("44", "+44"),
        ],
        *[("19", "3 + 4 = 7, and 7 + 12 = 19"), ("7", "Not 6, but 7"), ("3 goals", "3.0 goals"), ("0", "zero")],
    ],
    "worked solutions": [
        ("She has 7 + 12 = <<7+12=19>>19.\n#### 19", "19"),
        (r"So it is $\boxed{\frac{1}{2}}$.", "0.5"),
        ("1,200", "First 30, then 40.\n#### 1200"),
    ],
    "what is not denied": [
        ("Porto", "It is not Lisbon, it is Porto."),
        ("Lisbon", "Not only Lisbon"),
        ("Not Fade Away", "Not Fade Away!"),
        ("Lisbon", "It is not big. Lisbon"),
    ],
    "the same place": [
        *[("South Sudan", "in South Sudan"), ("Sudan", "Sudan, not South Sudan"), ("Italy", "Northern Italy")],
        *[("Australia", "Western Australia"), ("New York", "New York City"), ("Guinea", "Republic of Guinea")],
    ],
    "spellings": [
        *[("Sanaa", "Sana'a"), ("Nuku'alofa", "Nukuʻalofa"), ("Hawaii", "Hawaiʻi"), ("Spiderman", "Spider-Man")],
        *[("Viet Nam", "Vietnam"), ("St. John's", "Saint Johns"), ("N'Djamena", "Ndjamena")],
    ],
    "choices": [
        *[("A", "Answer: **A**"), ("D", "The answer is D."), ("B", "(B) opal"), ("C", "c"), ("B", "B. It is not A")],
        *[
            ("A", "A is right"),
            ("B", "A good guess is B"),
            ("C", "I think C"),
            ("(B)", r"\boxed{B}"),
            ("C", "Not A but C"),
        ],
    ],
    "yes and no": [
        *[
            ("no", "Answer: No"),
            ("true", "Yes"),
            ("False", "That is not true."),
            ("yes", "**Yes**, it is"),
            ("no", "Non"),
        ],
        *[("false", "That isn't correct"), ("yes", "I would say yes"), ("NO", "No")],
    ],
    "reasoning": [("Rhine", "<think>Danube?</think> The Rhine"), ("Severn", "Severn\n\nQ: Which?\nA: Thames")],
    "other scripts": [
        *[
            ("印度", "答案是印度。"),
            ("北京", "北京市"),
            ("印度尼西亚", "在印度尼西亚"),
            ("インド", "インドです"),
            ("三", "3"),
        ],
        *[("القاهرة", "القَاهِرَة"), ("القاهرة", "بالقاهرة"), ("서울", "서울입니다."), ("서울", "수도는 서울에 있다")],
        *[("Москва", "в Москве"), ("ירושלים", "בִּירוּשָׁלַיִם"), ("กรุงเทพมหานคร", "เมืองหลวงคือกรุงเทพมหานคร")],
    ],
}
WRONG = {
    "different numbers": [
        *[("7", "-$7"), ("2", r"$\boxed{-2}$"), ("3", "3/4"), ("3", "3 million"), ("3/4", "4/3"), ("5 km", "5 miles")],
        *[("7", "(-7)"), ("7", "**-7**"), ("5", ".5"), ("2", "2,5"), ("3", "three million"), ("1", "1½"), ("3", "3e8")],
        *[("5 kg", "5 km"), ("100 °C", "100 °F"), ("7", "3 + 4 = 7, and 7 + 12 = 19"), ("1/3", "0.3"), ("007", "7")],
        *[("3 goals", "3/4 goals"), ("10", "100"), ("0.5", "5"), ("7", "I get 7, but the answer is 8"), ("3", "3万")],
    ],
    "worked solutions": [("She has 7 + 12 = 19.\n#### 19", "7")],
    "denial": [
        *[
            ("Lisbon", "It is not Lisbon, it is Porto."),
            ("true", "That is not true."),
            ("Lisbon", "It isn't in Lisbon"),
        ],
        *[("Lisbon", "Porto rather than Lisbon"), ("Lisbon", "Lisbon is not the capital"), ("1945", "Not in 1945")],
        *[("Abraham Lincoln", "It was not Abraham Lincoln"), ("Paris", "Neither Rome nor Paris"), ("北京", "不是北京")],
    ],
    "a longer name": [
        *[("Sudan", "South Sudan"), ("Guinea", "Papua New Guinea"), ("Guinea", "Guinea-Bissau"), ("York", "New York")],
        *[("Virginia", "West Virginia"), ("Mexico", "New Mexico"), ("Ireland", "Northern Ireland")],
        *[("Samoa", "American Samoa"), ("Africa", "South Africa"), ("Republic of the Sudan", "South Sudan")],
        *[("Republic of the Congo", "Democratic Republic of the Congo"), ("Republic of Guinea", "Equatorial Guinea")],
    ],
    "choices": [("A", "A good guess is B"), ("A", "The answer is B, not A"), ("A", "A or B"), ("B", "(C) opal")],
    "yes and no": [("yes", "Answer: No"), ("no", "No idea"), ("yes", "Yes or no"), ("true", "false")],
    "reasoning": [
        *[("Danube", "<think>Danube?</think> The Rhine"), ("Danube", "Danube?</think> The Rhine")],
        *[("Danube", "<think>The Danube, or"), ("Thames", "Severn\n\nQ: Which?\nA: Thames")],
    ],
    "other scripts": [
        ("印度", "印度尼西亚"),
        ("三", "十三"),
        ("インド", "インドネシア"),
        ("인도", "인도네시아"),
        ("北京", "南京"),
    ],
}


def cases(kinds):
    return [pytest.param(*case, id=f"{kind}-{at}") for kind, all in kinds.items() for at, case in enumerate(all)]


@pytest.mark.parametrize("loose", [True, False])
@pytest.mark.parametrize(("gold", "response"), cases(RIGHT))
def test_right(gold, response, loose):
    assert is_correct(response, [gold], loose=loose), grade(response, [gold])


@pytest.mark.parametrize(("gold", "response"), cases(WRONG))
def test_wrong(gold, response):
    assert not is_correct(response, [gold]), grade(response, [gold])


@given(st.fractions(-999, 999, max_denominator=8), st.fractions(-999, 999, max_denominator=8))
def test_numbers_are_right_exactly_when_they_are_equal(gold, said):
    for value in (gold, said):
        if abs(value.numerator) < 1000:
            assert is_correct(f"It is **{value}**.", [f"{float(gold):.15g}"]) == (Fraction(value) == gold)


@pytest.mark.parametrize(
    ("response", "rule"),
    [
        *[("B", "same_choice"), ("blue whale", "same_choice"), ("It is the blue whale.", "same_choice")],
        *[("whale", "other_choice"), ("vitamin B", "other_choice"), ("an orca", "no_single_choice")],
    ],
)
def test_a_choice_may_be_given_by_its_text(response, rule):
    question = with_options("Which is largest?", ["whale", "blue whale", "vitamin B"])
    assert split_options(question) == ("Which is largest?", {"A": "whale", "B": "blue whale", "C": "vitamin B"})
    assert grade(response, ["(B)"], question) == grade(response + ".", ["Blue whale"], question) == rule


def test_a_number_copied_from_the_question_is_no_answer():
    question = "Ann has 3 pears and eats 1 of 4 plums. How many plums are left?"
    assert not is_correct("Ann has 3 pears and 2 plums", ["3"], question)
    assert is_correct("Ann has 3 pears and 3 plums", ["3"], question) and is_correct("3", ["3"], question)


def test_a_stated_kind_overrides_the_look_of_the_gold():
    assert [kind_of([gold]) for gold in ("Oslo", "2 kg", "C", "No")] == ["text", "number", "text", "boolean"]
    assert kind_of(["B"], "Which is a gem? (A) oak (B) opal") == "choice"
    assert is_correct("True", ["Yes"]) and not is_correct("True", ["Yes"], kind="text")
    assert is_correct("Yes", ["1"], kind="boolean") and not is_correct("Yes", ["1"])
    assert is_correct("The answer is B", ["b"], kind="choice") and not is_correct("b or c", ["b"], kind="choice")


def test_each_label_names_its_rule():
    expected = {"Sudan.": "exact", "in Sudan": "alias", "not Sudan": "denied", "South Sudan": "longer_name"}
    expected |= {"Sudanese": "near_miss", "Chad": "no_match"}
    assert {response: grade(response, ["Sudan"]) for response in expected} == expected
    assert RULES["near_miss"].doubt > RULES["no_match"].doubt

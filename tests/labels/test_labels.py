import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchorprobe.labels.refusals import is_refusal
from anchorprobe.labels.rules.grading import is_correct


@pytest.mark.parametrize(
    ("response", "alias"),
    [
        ("It is in GHANA.", "Ghana"),
        ("Bogota", "Bogotá"),
        ("Lodz", "Łódź"),
        ("Beatles", "The Beatles"),
        ("the U.S.", "US"),
        ("USA", "U.S.A."),
        ("Jean Paul Sartre", "Jean-Paul Sartre"),
        ("1000 metres", "1,000"),
        ("+44", "44"),
        ("Ghana's coast", "Ghana"),
        ("No, they are not", "no"),
        ("It", "It"),
        ("by The Who", "The Who"),
        ("首都是北京。", "北京"),
        ("это Москва", "москва"),
        ("C++", "C++"),
        ("🐎", "🐎"),
        ("seven", "7"),
        ("205", "two hundred and five"),
        ("1,132", "one thousand, one hundred and thirty-two"),
        ("the 21st", "twenty-first"),
        ("July 28, 1914", "28 July 1914"),
        ("1914-07-28", "28th July 1914"),
        ("Sept. 5, 1996", "September 5, 1996"),
        ("in 1996", "September 15, 1996"),
        ("Zedong Mao", "Mao Zedong"),
        ("Lincoln, Abraham", "Abraham Lincoln"),
        ("Carolyn Jones", "Carolyn Sue Jones"),
        ("James Wilson Marshall", "James W. Marshall"),
        ("J. M. W. Turner", "Joseph Turner"),
        ("Dave Gahan", "David Gahan"),
        ("Vesalius", "Andreas Vesalius"),
        ("David and Victoria Beckham", "David & Victoria Beckham"),
        ("ADP", "adenosine diphosphate (ADP)"),
        ("24 hours", "about 24 hours"),
        ("horror", "horror film"),
        ("pizza", "pizzas"),
        ("released onMarch 2, 2016by them", "March 2, 2016"),
    ],
)
def test_right(response, alias):
    assert is_correct(response, ["something else", alias])


@pytest.mark.parametrize(
    ("response", "alias"),
    [
        ("Russia", "US"),
        ("tell us", "US"),
        ("us", "US"),
        ("It is in France", "in"),
        ("It is Carrie", "It"),
        ("Nigeria", "Niger"),
        ("1984", "198"),
        ("3.14", "3"),
        ("1,500", "500"),
        ("-40", "40"),
        ("John Waters", "John Ford"),
        ("there is no answer", "no"),
        ("who knows", "The Who"),
        ("vitamin C", "vitamin A"),
        ("a letter", "A"),
        ("C#", "C"),
        ("Horse", "🐎"),
        ("कम", "काम"),
        ("", ""),
        ("John", "John Ford"),
        ("Leonardo", "Leonardo DiCaprio"),
        ("Wolfgang Petersen", "Wolfgang Amadeus Mozart"),
        ("Henry Ford", "John Ford"),
        ("Serena Williams", "Venus Williams"),
        ("H. Fonda", "Jane Fonda"),
        ("George H. Bush", "George W. Bush"),
        ("John Quincy Adams", "John Couch Adams"),
        ("William", "Williams"),
        ("1985", "1984"),
        ("July 28, 1915", "28 July 1914"),
        ("July 29, 1914", "28 July 1914"),
        ("June 28, 1914", "28 July 1914"),
        ("July 28", "28 July 1914"),
        ("1890", "1890s"),
        ("twenty-one", "20"),
        ("one of them", "1"),
        ("U2", "2"),
        ("25 hours", "about 24 hours"),
        ("Henry VII", "Henry VIII"),
        ("North Korea", "South Korea"),
        ("York", "New York"),
        ("Pop", "K-pop"),
        ("action film", "horror film"),
        ("film", "horror film"),
        ("a song", "If (song)"),
        ("Atlantic Ocean", "Pacific Ocean"),
        ("University of Southern California", "University of Nevada"),
        ("Ethiopia, Somalia and Kenya", "Eritrea, Ethiopia, and Somalia"),
    ],
)
def test_wrong(response, alias):
    assert not is_correct(response, [alias])


@pytest.mark.parametrize(
    ("question", "alias", "response", "right"),
    [
        ("Is it Paris or Rome?", "Rome", "Paris or Rome", False),
        ("Is it Paris or Rome?", "Rome", "Rome", True),
        ("Who is older, Ann Morton or Terry Rich?", "Rich", "Terry Rich is older", True),
        ("In what country is the Bank of Canada?", "Canada", "The Bank of Canada", False),
        ("In what country is the Bank of Canada?", "Canada", "The Bank of Canada is in Peru", False),
        ("In what country is the Bank of Canada?", "Canada", "The Bank of Canada is in Canada", True),
        ("Who is the father of Jesse Dylan?", "Bob Dylan", "Dylan", False),
        ("Who is the son of Kirk Douglas?", "Michael Douglas", "Michael Jackson", False),
        ("Which acid is in lemons?", "citric acid", "Citric", True),
        ("Who said 'I will'?", "Elizabeth I", "Elizabeth II", False),
    ],
)
def test_the_question_is_no_evidence(question, alias, response, right):
    assert is_correct(response, [alias], question) == right


def test_strict_matching_wants_the_whole_alias():
    assert not is_correct("Vesalius", ["Andreas Vesalius"], loose=False)
    assert is_correct("seven", ["7"], loose=False)


@given(st.text(), st.text(), st.text())
def test_any_text_can_be_graded(response, alias, question):
    assert is_correct(response, [alias], question) in (True, False)
    assert is_correct(alias, [alias]) == bool(alias.strip())


def test_refusals():
    assert all(
        map(is_refusal, ["I don't know.", "I don’t know", "Sorry, I do not know who", "I'm not sure", "Unknown"])
    )
    assert not any(map(is_refusal, ["Paris", "The Unknown Soldier", "I know: Rome", "I Am Legend"]))

import pytest

from anchorprobe.s2_answers.labels import is_correct, is_refusal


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
    ],
)
def test_wrong(response, alias):
    assert not is_correct(response, [alias])


def test_refusals():
    assert all(
        map(is_refusal, ["I don't know.", "I don’t know", "Sorry, I do not know who", "I'm not sure", "Unknown"])
    )
    assert not any(map(is_refusal, ["Paris", "The Unknown Soldier", "I know: Rome", "I Am Legend"]))

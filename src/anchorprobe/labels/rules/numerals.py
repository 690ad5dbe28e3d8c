"""Rewrites the numbers in a text in one spelling, so that equal ones are equal words."""

import unicodedata
from decimal import Context, Decimal

import regex

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "bn": 9, "lakh": 5, "crore": 7}
_SCALES |= {"万": 4, "萬": 4, "亿": 8, "億": 8}
_HAN_PLACES = {"十": 10, "百": 100, "千": 1000}
_START, _END = r"(?<![\p{Latin}\d.,/])", r"(?![\d/]|[.,]\d)"
_DECIMAL = r"\d{1,30}(?:\.\d{1,30})?"
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")

# Other digits and signs, in the order in which they are put right.
_SPELLINGS = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?V1)[\d--0-9]", lambda digit: str(unicodedata.digit(digit[0]))),
        (r"(?<=\d)[٫．](?=\d)", "."),
        (r"(?<=\d)(?:[٬'’]|\{,\}|\\,)(?=\d{3}(?!\d))", ","),
        (r"(?<=(?<![\d.,])\d{1,3}(?:[\u2009\u202f]\d{3})*)[\u2009\u202f](?=\d{3}(?!\d))", ","),
        (r"(?<=(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})*),(?=\d{3}(?!\d))", ""),
        (r"(?<![\d.,])(\d+),(\d{1,2}|(?<=\b0,)\d+)(?![\d]|[.,]\d)", r"\1.\2"),  # 2,5
        (r"[¼-¾⅐-⅞]", lambda part: " " + unicodedata.normalize("NFKD", part[0]).replace("⁄", "/")),
        (r"\\[dt]?frac\s?(?:\{(-?[\d.]+)\}|(\d))\s?(?:\{([\d.]+)\}|(\d))", r"\1\2/\3\4"),
        (r"(?<=10)[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda power: "^" + power[0].translate(_RAISED)),
        (r"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10\^\{?(-?\d{1,2})\}?", r"e\1"),
        (r"(?<![\w.)\]])\.(?=\d)", "0."),
        (r"(?i)\b(?:minus|negative) (?=\p{Sc}?\d)", "-"),
        (r"(?<![\p{Latin}\d%°)\-]|\d[%°]? )[-−–]\\?\p{Sc}?(?=\d)", " -"),  # a sign, and no hyphen or range
        (r"(?<=\d[%°]? )[-−–](?=\d)", "to "),
    ]
]
_FRACTION = regex.compile(rf"{_START}(?:(\d{{1,3}}) (?=\d/\d{{1,2}}\b))?(\d{{1,3}}) ?/ ?([1-9]\d{{0,2}}){_END}")
_SCALED = regex.compile(
    rf"(?i){_START}({_DECIMAL})(?:e([-+]?\d{{1,2}})\b|[ -]?({'|'.join(_SCALES)})(?!\p{{Latin}})|(?<=\.\d+){_END})"
)
_HAN_NUMBER = regex.compile(r"[〇零一二两兩三四五六七八九十百千万萬亿億]+")


def plain_numbers(text: str) -> str:
    """The text with each number in plain decimals: -$7.50 as -7.5, 3/4 as 0.75 and 3 million as 3000000."""
    if not regex.search(r"\p{N}", text):
        return text
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    text = _FRACTION.sub(lambda one: decimals(int(one[1] or 0) + Context(15).divide(int(one[2]), int(one[3]))), text)
    return _SCALED.sub(lambda one: decimals(Decimal(one[1]).scaleb(_power(one))), text)


def decimals(value: Decimal) -> str:
    return f"{value.normalize(Context(70)):f}"


def han_number(word: str) -> int | None:
    """The value of a Chinese or Japanese numeral, such as 十三 or 一九四五. None for any other word."""
    if len(word) > 30 or not _HAN_NUMBER.fullmatch(word) or word[0] in _SCALES:
        return None
    total = group = digits = 0
    for sign in word:
        if sign in _SCALES:
            total, group, digits = total + (group + digits) * 10 ** _SCALES[sign], 0, 0
        elif sign in _HAN_PLACES:
            group, digits = group + (digits or 1) * _HAN_PLACES[sign], 0
        else:
            digits = 10 * digits + (2 if sign in "两兩" else int(unicodedata.numeric(sign)))
    return total + group + digits


def _power(scaled: regex.Match[str]) -> int:
    return int(scaled[2]) if scaled[2] else _SCALES[scaled[3].lower()] if scaled[3] else 0

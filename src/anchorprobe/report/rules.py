"""The rule of tables/claims.py in words, as steps with which a reader can redo a verdict from the claim's table."""

from anchorprobe.stats.estimates import ALPHA, ENOUGH_POWER
from anchorprobe.tables.claims import LOW_POWER, MIXED, NOT_SUPPORTED, QUALIFIED, SUPPORTED, TOO_FEW, Criterion
from anchorprobe.tables.wording import with_unit

PASSES, FAILS, WEAK, LEFT_OUT = "passes", "fails", "lacks power", "left out"  # what a dataset can come to
WITH_CONTROL = (
    f"A claim that is “{SUPPORTED}” by its own test stays so only if the control is too. If the control is "
    f"“{NOT_SUPPORTED}”, the claim is “{QUALIFIED[NOT_SUPPORTED]}”. If it is “{MIXED}”, the claim is "
    f"“{QUALIFIED[MIXED]}”, and in any other case “{QUALIFIED[TOO_FEW]}”."
)


def steps(test: Criterion, fewest: int) -> list[str]:
    counted = f"A dataset is {LEFT_OUT} if its smallest group is under {fewest}, or if it has no interval. If all are, "
    counted += f"the verdict is “{TOO_FEW}”."
    if test.null is None:
        return [
            counted,
            f"Any other {PASSES} if p < {ALPHA}. If not, it {WEAK} where a power under {ENOUGH_POWER} is given, and "
            f"else it {FAILS}.",
            f"The verdict is “{MIXED}” if one {FAILS} while more than half pass, or while one has p < {ALPHA} divided "
            "by their number (Bonferroni's correction).",
            f"Otherwise it is “{SUPPORTED}” if more than half pass.",
            f"Otherwise it is “{LOW_POWER}” if more than half pass or lack power, and “{NOT_SUPPORTED}” if not.",
        ]
    side, other = ("above", "below")[:: test.side]
    null = with_unit(f"{test.null:g}", test.unit)
    return [
        counted,
        f"Any other {PASSES} if its interval lies wholly {side} {null}, and else it {FAILS}.",
        f"The verdict is “{MIXED}” if one {PASSES}, while another {FAILS} with a value {other} {null} or an interval "
        f"wholly {other} the first one's.",
        f"Otherwise it is “{SUPPORTED}” if the interval of their mean lies wholly {side} {null}, and "
        f"“{NOT_SUPPORTED}” if not.",
    ]

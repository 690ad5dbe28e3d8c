"""The line search of Moré and Thuente (1994), as scipy's L-BFGS-B sets it, for many convex functions at once."""

from collections.abc import Callable

import torch
from torch import Tensor

DECREASE, CURVATURE, TRIALS = 1e-3, 0.9, 50


def line_search(
    along: Callable[[Tensor], tuple[Tensor, Tensor]], value: Tensor, slope: Tensor, first: Tensor, active: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a step for each function that meets the strong Wolfe conditions, and the value there.

    `along` gives the functions' values and slopes at some steps. `value` and `slope` are those at 0, and `first` is the
    first step to try. A function that is not `active`, or for which no step is found, keeps the step 0.
    """
    zero, waiting = torch.zeros_like(value), active & (slope < 0)
    found, trial = torch.stack([zero, value]), first.where(waiting, 0)
    best = other = torch.stack([zero, value, slope])  # the lowest point so far, and the far end of the bracket
    bracketed, widths = torch.zeros_like(active), (zero + torch.inf,) * 2
    for number in range(TRIALS):
        here = torch.stack([trial, *along(trial)])
        is_lower = here[1] <= value + DECREASE * trial * slope
        good = is_lower & (here[2].abs() <= -CURVATURE * slope)
        found, waiting = here[:2].where(good & waiting, found), waiting & ~good
        if not waiting.any():
            break
        # A point that is lower, but not by enough, is judged after the decrease that it owes is taken off.
        owed = (DECREASE * slope).where((here[1] <= best[1]) & ~is_lower, 0)
        one, two = (point - torch.stack([zero, point[0] * owed, owed]) for point in (best, here))
        higher, crossed = two[1] > one[1], two[2] * one[2] < 0
        trial = _next_trial(one, two, other[0], higher, crossed, bracketed, 1.1 * bool(number))
        other, best = here.where(higher, best.where(crossed, other)), best.where(higher, here)
        bracketed = bracketed | higher | crossed
        width = (other[0] - best[0]).abs().where(bracketed, torch.inf)
        trial = ((best[0] + other[0]) / 2).where(bracketed & (width >= 0.66 * widths[0]), trial).where(waiting, 0)
        widths = widths[1], width
    return found[0], found[1]


def _next_trial(
    best: Tensor, here: Tensor, end: Tensor, higher: Tensor, crossed: Tensor, bracketed: Tensor, least: float
) -> Tensor:
    """From two points, each a step with its value and slope: the minimum of a cubic or a parabola through them."""
    (a, value_a, slope_a), (b, value_b, slope_b) = best, here
    span = b - a
    theta = 3 * (value_a - value_b) / span + slope_a + slope_b
    gamma = (theta**2 - slope_a * slope_b).clamp(min=0).sqrt() * span.sign()
    cubic = a + (gamma - slope_a + theta) / (2 * gamma - slope_a + slope_b) * span
    parabola = a + slope_a / ((value_a - value_b) / span + slope_a) / 2 * span
    secant = b - slope_b / (slope_b - slope_a) * span

    back = cubic.where((cubic - a).abs() < (parabola - a).abs(), (cubic + parabola) / 2)
    between = cubic.where((cubic - b).abs() > (secant - b).abs(), secant)
    # Otherwise the function still falls, and the next step goes further.
    cubic = cubic.where(((cubic - b) * span > 0) & (gamma != 0), end.where(bracketed, b + 4 * span))
    nearer = (cubic - b).abs() < (secant - b).abs()
    inside = b + (end - b) * ((cubic.where(nearer, secant) - b) / (end - b)).nan_to_num(0.66).clamp(0, 0.66)
    beyond = b + span * ((secant.where(nearer, cubic) - b) / span).nan_to_num(4).clamp(least, 4)
    return back.where(higher, between.where(crossed, inside.where(bracketed, beyond)))

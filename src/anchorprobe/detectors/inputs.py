"""What a detector is given about some answers. It holds no gold answer and no label."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

KNOCKOUT = "knockout"  # the view with E_Q cut; every other one is SITE.POSITION


@dataclass(frozen=True)
class Inputs:
    view: Callable[[str, slice], Iterable[Tensor]]  # (name, layers) -> blocks of rows [layers, rows, width]
    main: Tensor  # [rows, width] at the plain probe's site, token and layer
    confidence: Tensor  # [rows, features]


def confidence(ratings: list[Tensor]) -> Tensor:
    """Sums up each answer's ratings. The last rating is of what would follow the answer."""
    rows = []
    for rating in ratings:
        log_p, entropy, margin = rating[:-1].T
        doubt = (1e-3 - log_p.clamp(max=0)).log()  # spreads out the many tokens that are nearly certain
        scores = [log_p.mean(), log_p.min(), log_p.max(), doubt.exp().sum().log(), doubt[0], doubt.mean()]
        spread = [entropy[0], entropy.mean(), entropy.max(), rating[-1, 1], margin[0].log1p(), margin.min().log1p()]
        rows.append(torch.stack([*scores, *spread]))
    return torch.stack(rows)


TOKEN_SCORES = {"token_mean": 0, "token_min": 1, "token_max": 2}  # their columns of `confidence`

"""A token probe: from what the model computes at each token, to the log-odds that the token is unsupported.

Each view, such as one layer, is reduced to a number by a ridge regression. A logistic regression weighs those numbers,
the model's confidence and what was copied, at the token and over several stretches around it. A second one turns the
tokens' log-odds into the answer's.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from anchorprobe.engine.every_token import Reading
from anchorprobe.long_answers.methods import TokenMethod
from anchorprobe.probes.crossfit import apply

STRETCHES = [(3, 0), (0, 3), (10, 0), (0, 10), (30, 0), (0, 30), (2**20, 2**20)]  # tokens before and after


def views(reading: Reading, attention: bool) -> list[Tensor]:
    """[..., tokens, width] for each layer, and for the attention to the prompt."""
    return [*reading.hidden.unbind(-2), *[reading.attention.flatten(-2)] * attention]


def plain_features(ratings: Tensor, copied: Tensor) -> Tensor:
    """[..., tokens, 7]: the model's confidence in each token, and whether it ends a run that the prompt has."""
    log_p, entropy, margin = ratings.unbind(-1)
    copies = [(copied >= least).float() for least in (1, 2, 4)]
    return torch.stack([log_p.exp(), (1 - log_p).log(), entropy, margin.log1p(), *copies], dim=-1)


def in_context(features: Tensor) -> Tensor:
    """[..., tokens, features] with their means over each of STRETCHES, and the log of each token's place."""
    count = features.shape[-2]
    sums, places = pad(features.double().cumsum(-2), (0, 0, 1, 0)), torch.arange(count)
    parts = [features, places.log1p()[:, None].expand(*features.shape[:-1], 1)]
    for before, after in STRETCHES:
        first, stop = (places - before).clamp(min=0), (places + after + 1).clamp(max=count)
        parts.append(((sums[..., stop, :] - sums[..., first, :]) / (stop - first)[:, None]).float())
    return torch.cat(parts, dim=-1)


def summary(logits: Tensor) -> Tensor:
    """[..., 2] from an answer's [..., tokens]: the highest, and the log of how many are expected to be unsupported."""
    return torch.stack([logits.amax(-1), logsigmoid(logits).logsumexp(-1)], dim=-1)


@dataclass(frozen=True)
class TokenProbe:
    """One of METHODS, with a detector's weights."""

    method: TokenMethod
    weights: Mapping[str, Tensor]

    @property
    def cutoff(self) -> float:
        """The probability above which a token is flagged."""
        return float(self.weights[f"{self.method.name}.flag"])

    def features(self, reading: Reading, copied: Tensor) -> Tensor:
        """[..., tokens, features]. A token's depend on nothing after it."""
        reduced = [
            apply(self.weights[f"view.{number}"], view.float() - self.weights[f"centre.{number}"])
            for number, view in enumerate(views(reading, self.method.attention))
        ]
        return torch.cat([plain_features(reading.ratings, copied), torch.stack(reduced, dim=-1)], dim=-1)

    def logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Of each token [..., tokens], and of the answer [...] before its calibration."""
        tokens = apply(self.weights[f"{self.method.name}.token"], in_context(features))
        return tokens, apply(self.weights[f"{self.method.name}.answer"], summary(tokens))

"""A token probe: from what the model computes at each token, to the log-odds that the token is unsupported.

Each layer is reduced to a number by a ridge regression, and all of them together by a small network. So is the
attention to the prompt, if it is read. A logistic regression weighs those numbers, the model's confidence and what was
copied, at the token and over several stretches around it.

The whole answer's log-odds weigh its least likely token, its highest entropy, a soft maximum of its tokens' log-odds,
and two ridge regressions on all layers: at its last token, and over the tokens that the prompt lacks.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchorprobe.engine.every_token import Reading
from anchorprobe.long_answers.methods import DEFAULT
from anchorprobe.long_answers.network import PARTS, predict
from anchorprobe.probes.crossfit import apply

STRETCHES = [(3, 0), (0, 3), (10, 0), (0, 10), (30, 0), (0, 30), (2**20, 2**20)]  # tokens before and after
SHARPNESS = 2  # of the soft maximum
COPY_WEIGHT = 0.01  # of any token in a mean, so that a reply which only copies has one too
WHOLE_VIEWS = ("new", "last")


def views(reading: Reading, attention: bool) -> list[Tensor]:
    """[..., tokens, width] for each layer, and for the attention to the prompt."""
    return [*reading.hidden.unbind(-2), *[reading.attention.flatten(-2)] * attention]


def plain_features(ratings: Tensor, copied: Tensor) -> Tensor:
    """[..., tokens, 7]: the model's confidence in each token, and whether it ends a run that the prompt has."""
    log_p, entropy, margin = ratings.unbind(-1)
    copies = [(copied >= least).float() for least in (1, 2, 4)]
    return torch.stack([log_p.exp(), (1 - log_p).log(), entropy, margin.log1p(), *copies], dim=-1)


def pooling(plain: Tensor) -> Tensor:
    """[..., tokens, WHOLE_VIEWS]: each token's share in those means, from its `plain_features`."""
    new = 1 + COPY_WEIGHT - plain[..., 4]
    last = torch.zeros_like(new).index_fill(-1, torch.tensor(new.shape[-1] - 1), 1)
    return torch.stack([new / new.sum(-1, keepdim=True), last], dim=-1)


def in_context(features: Tensor) -> Tensor:
    """[..., tokens, features] with their means over each of STRETCHES, and the log of each token's place."""
    count = features.shape[-2]
    sums, places = pad(features.double().cumsum(-2), (0, 0, 1, 0)), torch.arange(count)
    parts = [features, places.log1p()[:, None].expand(*features.shape[:-1], 1)]
    for before, after in STRETCHES:
        first, stop = (places - before).clamp(min=0), (places + after + 1).clamp(max=count)
        parts.append(((sums[..., stop, :] - sums[..., first, :]) / (stop - first)[:, None]).float())
    return torch.cat(parts, dim=-1)


def joined(reading: Reading, plain: Tensor, attention: bool) -> list[Tensor]:
    """[..., tokens, width] for each network: the layers with the `plain_features`, and the attention."""
    layers = torch.cat([reading.hidden.flatten(-2).float(), plain], dim=-1)
    return [layers, *([reading.attention.flatten(-2).float()] if attention else [])]


@dataclass(frozen=True)
class TokenProbe:
    """A detector's weights, with the name and the needs of one of its methods."""

    weights: Mapping[str, Tensor]
    name: str = DEFAULT
    needs: Collection[str] = ()

    @property
    def attention(self) -> bool:
        """Whether it reads attention weights, which the user's own `generate` does not give."""
        return "attention" in self.needs

    @property
    def cutoff(self) -> float:
        """The probability above which a token is flagged."""
        return float(self.weights[f"{self.name}.flag"])

    def features(self, reading: Reading, copied: Tensor) -> Tensor:
        """[..., tokens, features]: those of the WHOLE_VIEWS, and the `token_features`. None looks ahead."""
        own = self.token_features(reading, copied)
        whole = own.new_zeros(*own.shape[:-1], len(WHOLE_VIEWS))
        for column, view in enumerate(WHOLE_VIEWS if self._judges_whole else ()):
            centred = reading.hidden.float() - self.weights[f"whole.{view}.centre"]
            whole[..., column] = centred.flatten(-2) @ self.weights[f"whole.{view}.weight"].flatten()
        return torch.cat([whole, own], dim=-1)

    def logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Of each token [..., tokens], and of the answer [...] before its calibration."""
        whole, own = features.tensor_split([len(WHOLE_VIEWS)], dim=-1)
        tokens, evidence = self.evidence(own)
        if not self._judges_whole:
            return tokens, evidence[..., -1]
        pooled = (whole * pooling(own)).sum(-2)
        return tokens, apply(self.weights[f"{self.name}.whole"], torch.cat([evidence, pooled], dim=-1))

    def token_features(self, reading: Reading, copied: Tensor, fold: int = -1) -> Tensor:
        """[..., tokens, features], of which the `plain_features` are the first and attention's two are the last.

        While training, `fold` leaves out what was fitted on that fold.
        """
        weights, plain, attention = self.weights, plain_features(reading.ratings, copied), self.attention
        linear = [
            apply(weights[f"view.{number}"][fold], view.float() - weights[f"centre.{number}"])
            for number, view in enumerate(views(reading, attention))
        ]
        by_fold = [
            predict({part: weights[f"network.{number}.{part}"] for part in PARTS}, inputs)
            for number, inputs in enumerate(joined(reading, plain, attention))
        ]
        networks = [one.mean(-1) if fold < 0 else one[..., fold] for one in by_fold]
        return torch.cat([plain, torch.stack([networks[0], *linear, *networks[1:]], dim=-1)], dim=-1)

    def evidence(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """From `token_features`: each token's logit, and [..., 3] with the highest surprisal, entropy and logit."""
        tokens = apply(self.weights[f"{self.name}.token"], in_context(own))
        highest = [own[..., 1].expm1().amax(-1), own[..., 2].amax(-1), (SHARPNESS * tokens).logsumexp(-1) / SHARPNESS]
        return tokens, torch.stack(highest, dim=-1)

    @property
    def _judges_whole(self) -> bool:
        """A stored detector without these weights has the soft maximum alone."""
        return f"{self.name}.whole" in self.weights

"""Sums up next-token distributions, and draws from them."""

import torch
from torch import Tensor


def rate(logits: Tensor, tokens: list[int]) -> Tensor:
    """Turn logits [guesses, vocabulary], and a token for each, into [guesses, 3] on their device.

    The columns are the token's log-probability, the entropy, and the gap between the two highest log-probabilities.
    """
    # A whole batch of float32 distributions would be large, and on a CPU a few stay in its cache.
    step, parts = 8 if logits.device.type == "cpu" else 256, []
    for first in range(0, len(tokens), step):
        log_p = logits[first : first + step].float().log_softmax(-1)
        best, second = log_p.topk(2).values.T
        chosen = log_p[range(len(log_p)), tokens[first : first + step]]
        entropy = -torch.linalg.vecdot(log_p.exp(), log_p.clamp(min=torch.finfo(log_p.dtype).min))
        parts.append(torch.stack([chosen, entropy, best - second], dim=1))
    return torch.cat(parts)


def draw(logits: Tensor, uniform: list[float]) -> list[int]:
    """For each row of logits, the token at that quantile of its distribution."""
    tokens = []
    for row, quantile in zip(logits, uniform, strict=True):
        total = row.float().softmax(-1).cumsum(-1)
        tokens.append(min(int(torch.searchsorted(total, total[-1] * quantile, right=True)), len(total) - 1))
    return tokens

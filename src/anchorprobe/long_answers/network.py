"""Small networks that read a token's features together, which a regression on each layer cannot."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, gelu

from anchorprobe.probes.crossfit import FOLDS
from anchorprobe.runtime.fitting import on_device
from anchorprobe.runtime.progress import counted

PARTS = ("centre", "factor", "first", "first_bias", "second", "second_bias")
UNITS, EPOCHS, BATCH_TOKENS, RATE, DECAY = 32, 2, 256, 5e-4, 3.0
SHUFFLED_NUMBERS = 2**25  # about the most that are held at once, and whose tokens are mixed


def predict(network: Mapping[str, Tensor], features: Tensor) -> Tensor:
    """[..., FOLDS] from [..., width]: for each fold, the probability from the network that has not seen it."""
    return _logits(network, (features - network["centre"]) * network["factor"]).sigmoid()


def fit_network(
    features: Callable[[int], Tensor], marked: Mapping[int, Tensor], fold: Sequence[int], seed: int
) -> dict[str, Tensor]:
    """One hidden layer for each fold, fitted side by side with AdamW on the rows that are in another fold."""
    rows = np.array([row for row in marked if fold[row] >= 0])
    tokens, width = sum(len(marked[row]) for row in rows), features(rows[0]).shape[1]
    parts = min(len(rows), -(-tokens * width // SHUFFLED_NUMBERS))

    def fit() -> tuple[Tensor, ...]:
        draw = np.random.default_rng(seed)
        network, seen = _untrained(width, draw), 0
        weights, biases = ([network[f"{layer}{kind}"] for layer in ("first", "second")] for kind in ("", "_bias"))
        groups: list[dict[str, Any]] = [{"params": weights}, {"params": biases, "weight_decay": 0}]
        optimiser = torch.optim.AdamW(groups, weight_decay=DECAY)
        shuffled = [part for _ in range(EPOCHS) for part in np.array_split(draw.permutation(rows), parts)]
        for part in counted(shuffled, "network, part"):
            inputs = torch.cat([features(row) for row in part]).to(weights[0].device)
            if not seen:
                spread, network["centre"] = torch.std_mean(inputs, 0, correction=0)
                network["factor"] = 1 / (spread + 1e-3 * network["centre"].abs() + 0.01 * spread.mean() + 1e-9)
            inputs.sub_(network["centre"]).mul_(network["factor"])
            labels = torch.cat([marked[row] for row in part]).to(inputs)[:, None].expand(-1, FOLDS)
            own = torch.as_tensor(np.repeat([fold[row] for row in part], [len(marked[row]) for row in part]))
            unseen = (own[:, None] != torch.arange(FOLDS)).float()
            for batch in torch.as_tensor(draw.permutation(len(inputs))).split(BATCH_TOKENS):
                seen += len(batch)
                for group in optimiser.param_groups:
                    group["lr"] = RATE * max(0.02, 1 - seen / (EPOCHS * tokens))
                optimiser.zero_grad()
                binary_cross_entropy_with_logits(
                    _logits(network, inputs[batch]), labels[batch], unseen[batch]
                ).backward()
                optimiser.step()
        return tuple(network[name].detach() for name in PARTS)

    with torch.enable_grad():
        return dict(zip(PARTS, on_device(fit), strict=True))


def _untrained(width: int, draw: np.random.Generator) -> dict[str, Tensor]:
    values = {
        "first": draw.uniform(-1, 1, (width, FOLDS * UNITS)) / width**0.5,
        "first_bias": np.zeros(FOLDS * UNITS),
        "second": draw.uniform(-1, 1, (FOLDS, UNITS)) / UNITS**0.5,
        "second_bias": np.full(FOLDS, -3.0),  # about one token in twenty is marked
    }
    return {name: torch.tensor(one, dtype=torch.float32, requires_grad=True) for name, one in values.items()}


def _logits(network: Mapping[str, Tensor], standard: Tensor) -> Tensor:
    hidden = gelu(standard @ network["first"] + network["first_bias"]).unflatten(-1, (FOLDS, -1))
    return (hidden * network["second"]).sum(-1) + network["second_bias"]

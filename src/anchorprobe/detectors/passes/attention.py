"""The pass of the methods that read attention weights, and what each takes from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from anchorprobe.detectors.shared_pass import PassInputs, SharedPass
from anchorprobe.runtime.storage import read_json
from anchorprobe.spans.positions import RATED_TOKENS

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.activations.traces import Row
    from anchorprobe.engine.attention_sums import AttentionSums
    from anchorprobe.engine.core import Engine
    from anchorprobe.knockout.run import ExperimentRun

EIGENVALUES = 10  # of each head
RAUQ_ALPHA = 0.2
HEAD_BYTES = 90  # stored for each head; a model has about one for every 100 of its width
HELD_VALUES = 2**25  # layers times heads times tokens, of the rows that are summed up at once


def laplacian_eigenvalues(sums: AttentionSums) -> Tensor:
    """[layers, heads, EIGENVALUES], falling. The Laplacian is triangular, so they are its diagonal."""
    import torch

    tokens = sums.own.shape[-1]
    values = sums.received / torch.arange(tokens, 0, -1) - sums.own
    return torch.nn.functional.pad(values.topk(min(EIGENVALUES, tokens)).values, (0, max(0, EIGENVALUES - tokens)))


def lookback_ratios(sums: AttentionSums, prompt_length: int) -> Tensor:
    """[layers, heads]: a head's mean attention to a prompt token, over that plus its mean to an answer token."""
    import torch

    prompt = sums.prompt[..., prompt_length:]
    answer = (1 - prompt).clamp(min=0) / torch.arange(1, prompt.shape[-1] + 1)
    return (prompt / prompt_length / (prompt / prompt_length + answer)).mean(-1)


def previous_token_attention(sums: AttentionSums, prompt_length: int) -> Tensor:
    """[middle layers, answer tokens - 1]: in each layer's head that gives most, what a token gives the one before."""
    layers = len(sums.previous)
    first = max(prompt_length, sums.previous.shape[-1] - RATED_TOKENS) + 1
    middle = sums.previous[layers // 3 : math.ceil(2 * layers / 3) + 1, :, first:]
    return middle[range(len(middle)), middle.sum(-1).argmax(-1)]


def rauq(log_p: Tensor, attention: Tensor) -> Tensor:
    """From the answer's log-probabilities [tokens] and its `previous_token_attention`."""
    import torch

    sure = [log_p[0].double().exp().expand(len(attention))]
    for step in range(1, len(log_p)):
        sure.append(RAUQ_ALPHA * log_p[step].double().exp() + (1 - RAUQ_ALPHA) * attention[:, step - 1] * sure[-1])
    return (1 - torch.stack(sure).log().mean(0)).max()


def features(engine: Engine, rows: Sequence[Row]) -> dict[str, Tensor]:
    """Each row has `ids` and `prompt_length`. Each tensor has a row for each."""
    import torch

    from anchorprobe.engine.attention_sums import attention_sums

    found: dict[str, list[Tensor]] = {"eigenvalues": [], "lookback": [], "previous": []}
    per_row = (
        engine.model.config.get_text_config().num_hidden_layers * engine.heads * max(len(row["ids"]) for row in rows)
    )
    step = max(1, HELD_VALUES // per_row)
    for block in (rows[first : first + step] for first in range(0, len(rows), step)):
        lengths = [row["prompt_length"] for row in block]
        for sums, length in zip(attention_sums(engine, [row["ids"] for row in block], lengths), lengths, strict=True):
            previous = previous_token_attention(sums, length)
            found["eigenvalues"].append(laplacian_eigenvalues(sums))
            found["lookback"].append(lookback_ratios(sums, length))
            found["previous"].append(torch.nn.functional.pad(previous, (0, RATED_TOKENS - previous.shape[1])))
    return {name: torch.stack(parts) for name, parts in found.items()}


def store_attention(inputs: PassInputs) -> None:
    from anchorprobe.activations.traces import Pass

    samples = inputs.samples
    rows = [
        {"ids": list(map(int, one.input_ids)), "prompt_length": int(one.prompt_length)} for one in samples.itertuples()
    ]
    stored = Pass(inputs.session(), [], [], inputs.shards)
    stored.write_index(stored.make(rows, features, axis=0), ids=list(samples.id))


def stored_attention(run: ExperimentRun, name: str) -> Tensor:
    """One of the tensors of `features`, for all of the run's rows."""
    import torch

    from anchorprobe.activations.store import listed_tensors

    index = run.paths.file(PASS.file)
    return torch.cat(list(listed_tensors(index, read_json(index)["shards"], name)))


PASS = SharedPass(
    name="attention_pass",
    need="attention",
    file="attention_pass/index.json",
    compute=store_attention,
    work=lambda _: 0.9,
    row_bytes=lambda size: HEAD_BYTES * max(4, size.width / 100) * size.layers,
)

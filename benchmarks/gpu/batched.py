"""The knockout as one would batch it with plain transformers: padded rows, an attention mask, and hooks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from anchorprobe.engine.model.arithmetic import plain_arithmetic
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.model.sites import recording
from anchorprobe.engine.trace import Trace

ROWS = 96  # about as many tokens as a batch of the engine's


@torch.no_grad()
def batched_read(model: PreTrainedModel, traces: Sequence[Trace], site: str) -> Tensor:
    """[layers, traces, width] at each trace's last token. Rows go by length, and one pass serves all layers."""
    order = sorted(range(len(traces)), key=lambda row: len(traces[row].ids))
    parts, device = [], input_device(model)
    for first in range(0, len(order), ROWS):
        batch = [traces[row] for row in order[first : first + ROWS]]
        length = len(batch[-1].ids)
        ids = [[*trace.ids, *[0] * (length - len(trace.ids))] for trace in batch]
        mask = [[at < len(trace.ids) and at not in trace.cut for at in range(length)] for trace in batch]
        last = [row * length + len(trace.ids) - 1 for row, trace in enumerate(batch)]
        with plain_arithmetic(model), recording(model, [site], torch.tensor(last, device=device)) as recorded:
            model.base_model(
                input_ids=torch.tensor(ids, device=device),
                attention_mask=torch.tensor(mask, device=device),
                position_ids=torch.arange(length, device=device)[None],
                use_cache=False,
            )
        parts.append(torch.stack(recorded[site]).cpu())
    return torch.cat(parts, dim=1)[:, torch.tensor(order).argsort()]

"""A small model of natural language inference, which says whether one text follows from another."""

from functools import lru_cache
from typing import Any

from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.revisions import at_revision
from anchorprobe.runtime.timing import arithmetic

BATCH_ROWS, MOST_TOKENS = 32, 256


def entailment(checkpoint: Checkpoint, pairs: list[tuple[str, str]], device: str = "cpu") -> list[float]:
    """For each (premise, hypothesis), the probability that the one entails the other."""
    import torch

    from anchorprobe.engine.model.mapped import require_own_weights
    from anchorprobe.runtime.device_memory import limit_mps_growth
    from anchorprobe.runtime.precision import full_float32

    found, order = [0.0] * len(pairs), sorted(range(len(pairs)), key=lambda row: len("".join(pairs[row])))
    for first in range(0, len(order), BATCH_ROWS):
        tokenizer, model, column = _loaded(checkpoint, device)
        rows = order[first : first + BATCH_ROWS]
        batch = tokenizer(
            *map(list, zip(*(pairs[row] for row in rows), strict=True)),
            padding=True,
            truncation=True,
            max_length=MOST_TOKENS,
            return_tensors="pt",
        )
        limit_mps_growth(torch.device(device))
        with torch.no_grad(), full_float32(), arithmetic():
            p = model(**batch.to(device)).logits.softmax(-1)[:, column]
        require_own_weights(model)
        for row, value in zip(rows, p.tolist(), strict=True):
            found[row] = value
    return found


@lru_cache(maxsize=1)
def _loaded(checkpoint: Checkpoint, device: str) -> tuple[Any, Any, int]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from anchorprobe.models.weights import load_checkpoint

    moves = device != "cpu"  # which the CPU's faster layers cannot
    model = load_checkpoint(checkpoint, "float32", "cpu", kind=AutoModelForSequenceClassification, gradients=moves)
    columns = {label.lower(): column for column, label in model.config.id2label.items()}
    if "entailment" not in columns:
        raise AnchorprobeError(f"{checkpoint.id} has no class called entailment. Use a model that was trained on NLI.")
    with at_revision(checkpoint):
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False, truncation_side="left")
    return tokenizer, model.to(device), columns["entailment"]

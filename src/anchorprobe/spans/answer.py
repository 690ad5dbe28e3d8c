"""E_A: the key entity of a response, picked by an extractive reader that sees only question and response."""

import threading
from functools import lru_cache
from typing import Any

from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.text import Span, words

BATCH_ROWS = 32
LONGEST_SPAN = 30  # reader tokens
_one_at_a_time = threading.Lock()  # all detectors in a process share the reader and its tokenizer


def whole_answer(response: str) -> Span:
    """The span of the response from its first word to its last, without the punctuation around them."""
    found = words(response)
    return (found[0].start, found[-1].end) if found else (0, len(response))


class Reader:
    """Picks E_A from responses. Its model is loaded only once a response has more than one word to choose from."""

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.checkpoint, self.device = checkpoint, device

    @property
    def identity(self) -> list[str]:
        return [self.checkpoint.id, self.checkpoint.revision]

    def spans(self, pairs: list[tuple[str, str]]) -> list[Span]:
        """For each (question, response), a span of whole words of the response."""
        spans = [whole_answer(response) for _, response in pairs]
        open_rows = [row for row, (_, response) in enumerate(pairs) if len(words(response)) > 1]
        open_rows.sort(key=lambda row: len("".join(pairs[row])))
        for first in range(0, len(open_rows), BATCH_ROWS):
            batch = open_rows[first : first + BATCH_ROWS]
            with _one_at_a_time:
                found = self._read([pairs[row] for row in batch])
            for row, (start, end) in zip(batch, found, strict=True):
                if touched := [word for word in words(pairs[row][1]) if word.start < end and word.end > start]:
                    spans[row] = touched[0].start, touched[-1].end
        return spans

    def _read(self, pairs: list[tuple[str, str]]) -> list[Span]:
        import torch

        from anchorprobe.engine.model.mapped import require_own_weights
        from anchorprobe.runtime.precision import full_float32

        tokenizer, model = _loaded(self.checkpoint, self.device)
        batch = tokenizer(
            [question for question, _ in pairs],
            [response for _, response in pairs],
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=min(self.checkpoint.max_positions or 512, 512),
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        offsets = batch.pop("offset_mapping")
        with torch.no_grad(), full_float32(), arithmetic():
            output = model(**{name: values.to(self.device) for name, values in batch.items()})
            first, last = torch.stack([output.start_logits, output.end_logits]).cpu()
        require_own_weights(model)
        inside = torch.tensor([[part == 1 for part in batch.sequence_ids(row)] for row in range(len(pairs))])
        allowed = (inside[:, :, None] & inside[:, None, :]).triu().tril(LONGEST_SPAN - 1)  # [rows, first, last]
        scores = (first[:, :, None] + last[:, None, :]).masked_fill(~allowed, -torch.inf)
        best = [divmod(index, inside.shape[1]) for index in scores.flatten(1).argmax(1).tolist()]
        return [(int(offsets[row, start, 0]), int(offsets[row, end, 1])) for row, (start, end) in enumerate(best)]


@lru_cache(maxsize=1)
def _loaded(checkpoint: Checkpoint, device: str) -> tuple[Any, Any]:
    from transformers import AutoModelForQuestionAnswering

    from anchorprobe.answers.prompts import load_tokenizer
    from anchorprobe.models.weights import load_checkpoint

    return load_tokenizer(checkpoint), load_checkpoint(
        checkpoint, "float32", device, kind=AutoModelForQuestionAnswering
    )

"""Makes prompts for the user's own `generate`, and tells from a prompt's tokens what was asked."""

from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from transformers import BatchEncoding

from anchorprobe.answers.prompts import unframed
from anchorprobe.detectors.scoring.base import BaseScorer
from anchorprobe.engine.model.devices import input_device
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import digest

REMEMBERED = 20_000  # prompts
SHOWN_CHARACTERS = 300  # of the end of an unknown prompt, which stand for its question
_UNKNOWN: dict[str, Any] = dict.fromkeys(["given", "subject", "property"], "")


@dataclass
class Asked:
    """The prompts that `Detector.inputs` has made, by which an output's questions are known."""

    scorer: BaseScorer
    _rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    _lengths: set[int] = field(default_factory=set)  # of the padded batches

    @property
    def pad(self) -> int:
        tokenizer = self.scorer.tokenizer
        return next(one for one in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if one is not None)

    def encode(self, rows: pd.DataFrame) -> BatchEncoding:
        if rows.empty:
            raise AnchorprobeError("There is no question. Give at least one.")
        prompts, _ = self.scorer.prompts(rows)
        for number, reason in prompts.excluded.mask(rows.question == "", "no_question").dropna().items():
            raise AnchorprobeError(f"The question at index {number} cannot be asked: {reason}. Leave it out.")
        for ids, row in zip(prompts.prompt_ids, rows.to_dict("records"), strict=True):
            self._rows.pop(self._key(ids), None)
            self._rows[self._key(ids)] = row
        while len(self._rows) > max(REMEMBERED, len(rows)):
            del self._rows[next(iter(self._rows))]
        longest, device = prompts.prompt_ids.map(len).max(), input_device(self.scorer.engine.model)
        self._lengths.add(int(longest))
        padded = {
            "input_ids": [[self.pad] * (longest - len(ids)) + ids for ids in prompts.prompt_ids],
            "attention_mask": [[0] * (longest - len(ids)) + [1] * len(ids) for ids in prompts.prompt_ids],
        }
        return BatchEncoding({name: torch.tensor(values, device=device) for name, values in padded.items()})

    def prompt_length(self, output: Tensor) -> int:
        """How many of the output's tokens are the padded prompts. It is 0 if `encode` did not make them."""
        first = output[0].tolist()
        return max(
            (one for one in self._lengths if one < len(first) and self._key(first[:one]) in self._rows), default=0
        )

    def rows_of(self, padded: Tensor, mask: Tensor | None) -> pd.DataFrame:
        """What each prompt asks. One of another kind than the detector's has its tokens in the column `own_ids`."""
        rows, pad = [], self.pad
        begin_alike = bool((padded[:, 0] == pad).all())  # then that token is the prompts' own
        for number, row in enumerate(padded.tolist()):
            ids = row if begin_alike and row[1:2] != [pad] else list(dropwhile(lambda token: token == pad, row))
            seen = ids if mask is None else padded[number][mask[number].bool()].tolist()
            found = self._rows.get(self._key(row)) or self._recognised(seen)
            attends_padding = len(seen) > len(ids) + (pad == self.scorer.tokenizer.bos_token_id)
            if mask is not None and (attends_padding or not mask[number, -1]):
                raise AnchorprobeError(
                    "The model attended to the padding, or that is on the right. Pad on the left, and call "
                    "`generate(**inputs)`, with attention_mask."
                )
            text = "" if found else self.scorer.tokenizer.decode(seen, skip_special_tokens=True).strip()
            rows.append(found or _UNKNOWN | {"question": text[-SHOWN_CHARACTERS:] or "?", "own_ids": seen})
        table = pd.DataFrame(rows).assign(id=range(len(rows)))
        return table.fillna(dict.fromkeys(["context", "history"], ""))

    def _recognised(self, ids: list[int]) -> dict[str, Any] | None:
        """The question and passage for which `encode` would have made these very tokens, if there are any."""
        scorer = self.scorer
        text = scorer.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)
        for passage in [True] * scorer.about.passages + [False]:
            for found in filter(None, [unframed(text, scorer.tokenizer, scorer.about.prompt, passage)]):
                prompt = scorer.prompts(pd.DataFrame([_UNKNOWN | found]))[0].iloc[0]
                if list(prompt.prompt_ids) == ids and pd.isna(prompt.excluded):
                    return _UNKNOWN | found
        return None

    def _key(self, ids: list[int]) -> str:
        pad = self.pad
        return digest(list(dropwhile(lambda token: token == pad, ids)))

"""Greedy short answers, against transformers' `generate`, which is told the same end tokens."""

from functools import cache, partial

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from anchorprobe.answers.generate import response_format
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.runtime.shards import SHARD_ROWS, in_blocks
from benchmarks.printing import Rows
from benchmarks.workload import Workload, in_turns, typical

BUDGET = PromptOptions().answer_budget
Answers = list[list[int]]


def plain_generate(model: PreTrainedModel, form: ResponseFormat, prompts: list[list[int]], batch_rows: int) -> Answers:
    """Batches that are padded on the left."""
    answers, ends = [], _ends(form)
    options = {"max_new_tokens": BUDGET, "do_sample": False, "eos_token_id": ends, "pad_token_id": ends[0]}
    for batch in in_blocks(prompts, batch_rows):
        width = max(map(len, batch))
        ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in batch])
        mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in batch])
        answers += model.generate(ids, attention_mask=mask, **options)[:, width:].tolist()
    return answers


def _ends(form: ResponseFormat) -> list[int]:
    return [*form.end_ids, *_line_breaks(form.tokenizer)]


@cache
def _line_breaks(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return [token for token, piece in enumerate(pieces) if "\n" in piece]


def measure(workload: Workload) -> Rows:
    table = workload.prompts(SHARD_ROWS)
    prompts, form, budget = list(table.prompt_ids), response_format(workload.checkpoint, table), BUDGET
    engine = workload.decoding.engine

    def generate(rows: list[int], batch_rows: int) -> Answers:
        return plain_generate(workload.plain_model, form, [prompts[row] for row in rows], batch_rows)

    ours = engine.generate(prompts, budget, form.finished)
    rivals = {"generate, one at a time": (32, 1), "generate, batches of 32": (64, 32)}
    subsets = [typical([len(answer) for answer in ours], count)[0] for count, _ in rivals.values()]
    works = [partial(generate, rows, size) for rows, (_, size) in zip(subsets, rivals.values(), strict=True)]
    *timings, (ours_seconds, _) = in_turns([*works, partial(engine.generate, prompts, budget, form.finished)], rounds=3)
    results = []
    for method, rows, (seconds, theirs) in zip(rivals, subsets, timings, strict=True):
        count = len(rows)
        same = sum(
            form.parse(answer).ids == form.parse(ours[row]).ids for row, answer in zip(rows, theirs, strict=True)
        )
        if same < count - 1:  # rounding can tip a near tie
            raise SystemExit(f"{method} agrees with the engine on only {same} of {count} answers.")
        results.append((method, seconds / count, f"{same} of {count}"))
    return [
        {
            "method": method,
            "ms per answer": f"{1000 * seconds:.0f}",
            "time over ours": f"{seconds * len(prompts) / ours_seconds:.2f}",
            "same answers": same,
        }
        for method, seconds, same in [*results, ("anchorprobe", ours_seconds / len(prompts), "")]
    ]

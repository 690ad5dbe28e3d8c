"""Greedy short answers, against transformers' `generate`, which is told the same end tokens."""

from functools import partial

import torch

from anchorprobe.answers.generate import response_format
from anchorprobe.config.options import PromptOptions
from anchorprobe.runtime.shards import SHARD_ROWS
from benchmarks.printing import Rows
from benchmarks.workload import Workload, in_turns, typical


def measure(workload: Workload) -> Rows:
    table = workload.prompts(SHARD_ROWS)
    prompts, form, budget = (
        list(table.prompt_ids),
        response_format(workload.checkpoint, table),
        PromptOptions().answer_budget,
    )
    pieces = form.tokenizer.batch_decode([[token] for token in range(len(form.tokenizer))])
    ends = [*form.end_ids, *(token for token, piece in enumerate(pieces) if "\n" in piece)]
    engine, model = workload.decoding.engine, workload.plain_model

    def generate(rows: list[int], batch_rows: int) -> list[list[int]]:
        answers = []
        for start in range(0, len(rows), batch_rows):
            batch = [prompts[row] for row in rows[start : start + batch_rows]]
            width = max(map(len, batch))
            ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in batch])
            mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in batch])
            options = {"max_new_tokens": budget, "do_sample": False, "eos_token_id": ends, "pad_token_id": ends[0]}
            answers += model.generate(ids, attention_mask=mask, **options)[:, width:].tolist()
        return answers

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

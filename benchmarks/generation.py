"""Greedy short answers, against transformers' `generate`, which is told the same end tokens."""

from functools import partial

import torch

from anchorprobe.options import PromptOptions
from anchorprobe.s2_answers.generate import response_format
from anchorprobe.shards import SHARD_ROWS
from benchmarks.workload import Rows, Workload, timed, typical


def measure(workload: Workload) -> Rows:
    table = workload.prompts(SHARD_ROWS)
    prompts, form, budget = (
        list(table.prompt_ids),
        response_format(workload.checkpoint, table),
        PromptOptions().answer_budget,
    )
    pieces = form.tokenizer.batch_decode([[token] for token in range(len(form.tokenizer))])
    ends = [*form.end_ids, *(token for token, piece in enumerate(pieces) if "\n" in piece)]
    engine, model = workload.session.engine, workload.plain_model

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

    generate([0], 1)  # the first call is slow
    ours_seconds, ours = timed(lambda: engine.generate(prompts, budget, form.finished), repeats=2)
    results = []
    for method, count, batch_rows in [("generate, one at a time", 48, 1), ("generate, batches of 32", 128, 32)]:
        rows, _ = typical([len(answer) for answer in ours], count)
        seconds, theirs = timed(partial(generate, rows, batch_rows))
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

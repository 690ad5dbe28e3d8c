"""Offloaded weights with no layer kept, against resident ones and against accelerate's disk offload."""

from functools import partial

import torch
from transformers import AutoModelForCausalLM

from anchorprobe.answers.generate import response_format
from anchorprobe.config.options import ComputeOptions
from anchorprobe.engine.core import Engine
from anchorprobe.engine.trace import Trace
from anchorprobe.models.here import room_here
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import SHARD_ROWS
from benchmarks.gpu.batched import ROWS, batched_read
from benchmarks.matrix import plain
from benchmarks.matrix.given import BUDGET, answer_ends
from benchmarks.printing import Rows
from benchmarks.workload import Workload, in_turns

READ_SAMPLES = 64  # each under three conditions, so two of the rival's batches


def measure(workload: Workload) -> Rows:
    checkpoint, table = workload.checkpoint, workload.prompts(SHARD_ROWS)
    prompts, form = list(table.prompt_ids), response_format(checkpoint, table)
    traces = [
        Trace(row.input_ids, [len(row.input_ids) - 1], getattr(row, column, []))
        for row in workload.samples(READ_SAMPLES).itertuples()
        for column in ("untouched", "question_tokens", "control_tokens")
    ]
    room = room_here(checkpoint, "float32", "cpu", offload=True)
    ours = Session(checkpoint, "float32", ComputeOptions(device="cpu"), room=room).engine
    rival = AutoModelForCausalLM.from_pretrained(
        checkpoint.folder, dtype="float32", device_map={"": "disk"}, offload_folder=workload.folder / "offload"
    )
    reading = [partial(_read, engine, traces) for engine in (ours, workload.reading.engine)]
    generating = [
        partial(engine.generate, prompts, BUDGET, form.finished) for engine in (ours, workload.decoding.engine)
    ]
    read = in_turns([*reading, partial(batched_read, rival, traces, "mlp")], rounds=3)
    asked, ends = [Trace(ids, [0]) for ids in prompts], [*form.end_ids, *answer_ends(form.tokenizer)]
    generated = in_turns([*generating, partial(plain.generate, rival, asked, BUDGET, ends, ROWS)], rounds=3)
    rows = []
    for method, (reads, hidden), (generates, answers) in zip(
        ["offloaded", "resident", "transformers with accelerate's disk offload"], read, generated, strict=True
    ):
        error = ((hidden - read[0][1]).norm(dim=-1) / hidden.norm(dim=-1)).max()
        same = sum(
            form.parse(one).ids == form.parse(own).ids for one, own in zip(answers, generated[0][1], strict=True)
        )
        if not error < 1e-3 or same < len(prompts) - 1:  # rounding can tip a near tie
            raise SystemExit(f"{method} disagrees: a relative difference of {error:.2g}, and {same} equal answers.")
        rows.append(
            {
                "weights": method,
                "seconds of reading": f"{reads:.1f}",
                "reading, over offloaded": f"{reads / read[0][0]:.2f}",
                "seconds of generating": f"{generates:.1f}",
                "generating, over offloaded": f"{generates / generated[0][0]:.2f}",
                "largest relative difference": f"{error:.0e}",
                "same answers": f"{same} of {len(prompts)}",
            }
        )
    return rows


def _read(engine: Engine, traces: list[Trace]) -> torch.Tensor:
    return engine.read(traces, ["mlp"])["mlp"][:, :, 0]

"""How often a run of 2,000 questions passes through Llama-3-70B's weights for its figure, on one 24 GB card.

Small models stand in for it on the CPU. They go through the product's own stages, with every size of a pass, a cache
and a shard worked out for the 70B model on that card.
"""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel

from anchorprobe.activations.collect import collect_activations
from anchorprobe.activations.recording import GenerationRecorder
from anchorprobe.activations.traces import Pass
from anchorprobe.activations.untouched import UntouchedPass
from anchorprobe.answers.generate import generate_answers
from anchorprobe.config.options import ComputeOptions, LabelOptions, Size, SpanOptions
from anchorprobe.engine.core import Engine
from anchorprobe.engine.sizes import sizes_for
from anchorprobe.labels.samples import label_samples
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.placement import ROWS, ROWS_ON_GPU, Hardware, place
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import Shards
from anchorprobe.spans.exact_tokens import find_exact_tokens
from anchorprobe.study.needs import USABLE_MEMORY
from benchmarks.matrix.given import BUDGET
from benchmarks.printing import Rows
from benchmarks.workload import Workload

QUESTIONS = 2000
LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
SIZE = Size(billions=70.6, layers=80, width=8192)
ROOM = place(SIZE, 2, Hardware(USABLE_MEMORY * 32, 1, 24), steps=BUDGET + 1).room


class OnTheCard(Session):
    rows_at_once = ROWS_ON_GPU

    def __init__(self, checkpoint: Checkpoint, model: PreTrainedModel) -> None:
        large = replace(checkpoint, layers=SIZE.layers, width=SIZE.width)
        super().__init__(large, "bfloat16", ComputeOptions(device="cpu"), room=ROOM)
        self._model = model

    @cached_property
    def engine(self) -> Engine:
        with torch.device("meta"):
            large = AutoModelForCausalLM.from_config(LlamaConfig(num_key_value_heads=8, **LLAMA_70B), dtype="bfloat16")
        engine = Engine.of_checked(self._model)
        engine.room, engine._sizes = ROOM, sizes_for(large, ROOM, on_gpu=True)
        engine.batch_tokens = engine._sizes.batch_tokens
        return engine


def measure(workload: Workload) -> Rows:
    thin = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=workload.plain_model.config.vocab_size, **thin)
    random = AutoModelForCausalLM.from_config(config, dtype="bfloat16").eval()
    given = workload.questions(QUESTIONS), workload.prompts(QUESTIONS)
    return [
        {"answers": title} | count_reads(workload.checkpoint, *given, model, random, workload.folder / title)
        for title, model in [("the model's own", workload.decoding.engine.model), ("all of full length", random)]
    ]


def count_reads(
    checkpoint: Checkpoint,
    questions: pd.DataFrame,
    prompts: pd.DataFrame,
    answering: PreTrainedModel,
    reading: PreTrainedModel,
    folder: Path,
) -> dict[str, object]:
    """The `reading` model is in half precision, in which the test rows are read once more."""
    reads, stage = Counter[str](), "self-check"

    def note(*hook_arguments: object) -> None:
        reads[stage] += 1

    note.any_layout = True
    hooks = [model.get_input_embeddings().register_forward_hook(note) for model in {answering, reading}]
    Engine(answering)
    reads[stage] += 1  # its check that the blocks add up runs without hooks

    stage, pace = "generation", ROWS_ON_GPU / ROWS
    untouched = UntouchedPass(OnTheCard(checkpoint, answering), ["mlp"], Shards(folder / "untouched", pace=pace))
    recorder = GenerationRecorder(untouched, prompts, BUDGET, None)
    answers = generate_answers(prompts, untouched.session, BUDGET, Shards(folder / "answers"), recorder)
    spans = find_exact_tokens(answers, SpanOptions(answer="whole"), None, 0, Shards(folder / "spans"))
    samples = label_samples(questions, spans, LabelOptions())

    stage = "untouched pass"
    reads[stage] = 0
    untouched.complete(samples, [])

    stage = "knockouts"
    stored = Pass(OnTheCard(checkpoint, reading), ["mlp"], ["answer_last"], Shards(folder / "knockouts", pace=pace))
    collect_activations(samples, stored, folder, False, {})
    for hook in hooks:
        hook.remove()
    tokens = f"{answers.answer_ids.map(len).mean():.1f}"
    return {"questions": len(prompts), "tokens of an answer": tokens, **reads, "reads": reads.total()}

"""The paper's study for one model and one dataset, on a random model that is as wide and deep but has tiny layers."""

import json
import random
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForQuestionAnswering, PreTrainedTokenizerFast

from anchorprobe.config.files import read_config
from benchmarks.gpu.study import WORDS
from benchmarks.studies import ROOT

_ENDINGS = [f"{word}\n" for word in WORDS[:15]]  # a third of what the model can say, so an answer has about 3 tokens
_GRAMMAR = ["<unk>", "<s>", "</s>", "Q", "A", ":", "?", "What", "is", "the", "of", "in"]


def thin_study(folder: Path, width: int, layers: int, rows: int | None) -> dict[str, Any]:
    """Write the model, a reader and the questions into `folder`, and return the study."""
    paper = read_config(ROOT / "config" / "paper.yaml")
    rows = rows or paper["samples"]
    if not (folder / "questions.jsonl").exists():
        folder.mkdir(exist_ok=True)
        _save_models(folder, width, layers)
        draw = random.Random(0)
        with (folder / "questions.jsonl").open("w", encoding="utf-8") as file:
            for number in draw.sample(range(len(WORDS) ** 3), rows):
                subject = " ".join(WORDS[number // len(WORDS) ** place % len(WORDS)] for place in range(3))
                question = f"What is the {draw.choice(WORDS)} of {subject} in the {' '.join(draw.sample(WORDS, 4))}?"
                print(
                    json.dumps({"question": question, "subject": subject, "answers": draw.sample(WORDS, 6)}), file=file
                )
    return {
        **{key: paper[key] for key in ("keep_activations", "knockout", "probe")},
        "samples": rows,
        "models": {"thin": {"id": str(folder / "model"), "dtype": "bfloat16"}},
        "datasets": {"words": {"path": str(folder / "questions.jsonl")}},
        "spans": {"reader": str(folder / "reader")},
        "compute": {"device": "cpu", "threads": 1},
    }


def _save_models(folder: Path, width: int, layers: int) -> None:
    vocabulary = [*_GRAMMAR, *WORDS, *_ENDINGS]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"\w+|[^\w\s]"), "removed", invert=True)
    names = {"unk_token": "<unk>", "pad_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **names)
    torch.manual_seed(0)
    thin = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32}
    shape = {"hidden_size": width, "num_hidden_layers": layers, "vocab_size": len(vocabulary)}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **thin, **shape))
    # This changes no answer. On such large activations, scikit-learn takes most of its 100 steps, as on real ones.
    for name, weight in model.named_parameters():
        weight.data *= 64 if name.split(".")[-2] in ("embed_tokens", "o_proj", "down_proj") else 1
    # Many random layers amplify rounding until the engine's self-check fails, so all but the first few read less.
    # If all did, attention would be even, and every question would get the same answer.
    for layer in model.model.layers[4:] if width * layers > 4096 * 32 else []:
        layer.input_layernorm.weight.data *= 0.125
        layer.post_attention_layernorm.weight.data *= 0.125
    model.lm_head.weight.data[: len(_GRAMMAR)] = 0
    tiny = {"vocab_size": len(vocabulary), "dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2}
    reader = AutoModelForQuestionAnswering.from_config(AutoConfig.for_model("distilbert", **tiny))
    for name, part in [("model", model.bfloat16()), ("reader", reader)]:
        part.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)

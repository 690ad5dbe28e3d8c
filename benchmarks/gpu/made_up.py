"""The paper's study on made-up questions, with a random model and a random reader. It needs no network."""

import json
import random
from pathlib import Path
from typing import Any

import torch
import yaml
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForQuestionAnswering, PreTrainedTokenizerFast

from benchmarks.checkpoints import save_random_model
from benchmarks.gpu.models import shape_on
from benchmarks.studies import ROOT

MODEL, DATASET = "random", "words"
TINY_QUESTIONS = 200
WORDS = [start + end for start in ("ba", "ke", "lo", "mu", "ri", "so") for end in ("dan", "fer", "gol", "pim", "tux")]
# Each question takes this many words for its gold answers, whatever the model says. So an answer of one word is right
# for a fifth of the questions, and one of three words for half.
GOLD_WORDS = 6
# A deep random model often repeats itself without end, and real answers have about this many tokens.
ANSWER_TOKENS = 5
# The model says nothing else. A third of these end a line, so that answers differ in length.
_SPOKEN = [*WORDS, *(f"{word}\n" for word in WORDS[::2])]
_GRAMMAR = ["<unk>", "<s>", "</s>", "Q", "A", ":", "?", "What", "is", "the", "of", "in"]
_READERS = {"cuda": {"vocab_size": 28996}, "cpu": {"vocab_size": 300, "dim": 24, "hidden_dim": 24, "n_layers": 1}}


def write_study(folder: Path, device: str, layers: int | None = None, questions: int | None = None) -> dict[str, Any]:
    """Write the study's files, and return it.

    On a GPU it has all of Llama-3-8B's layers and the paper's number of questions, unless fewer are given. On a CPU it
    is tiny.
    """
    paper = yaml.safe_load((ROOT / "config" / "figures" / "llama-3.yaml").read_text(encoding="utf-8"))
    shape, count = shape_on(device, "Llama-3-8B"), TINY_QUESTIONS
    if device == "cuda":
        shape["num_hidden_layers"], count = layers or shape["num_hidden_layers"], questions or paper["samples"]
    config = AutoConfig.for_model(**shape, max_position_embeddings=8192)
    save_random_model(config, folder / "model", slice(len(_GRAMMAR), len(_GRAMMAR) + len(_SPOKEN)))
    _save_tokenizer(folder / "model", config.vocab_size)
    torch.manual_seed(0)
    reader = AutoModelForQuestionAnswering.from_config(AutoConfig.for_model("distilbert", **_READERS[device]))
    reader.save_pretrained(folder / "reader")
    _save_tokenizer(folder / "reader", reader.config.vocab_size)
    _save_questions(folder / "questions.jsonl", count)
    return {
        **{key: paper[key] for key in ("knockout", "probe", "experiments", "detectors")},
        "results_dir": "results",
        "samples": count,
        "models": {MODEL: {"id": str(folder / "model")}},
        "datasets": {DATASET: {"path": str(folder / "questions.jsonl")}},
        "prompt": {"max_new_tokens": ANSWER_TOKENS},
        "spans": {"reader": str(folder / "reader")},
        "compute": {"device": device},
    }


def _save_tokenizer(folder: Path, size: int) -> None:
    vocabulary = [*_GRAMMAR, *_SPOKEN]
    vocabulary += [f"unused{number}" for number in range(len(vocabulary), size)]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"\w+|[^\w\s]"), "removed", invert=True)
    names = {"unk_token": "<unk>", "pad_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=backend, **names).save_pretrained(folder)


def _save_questions(path: Path, count: int) -> None:
    draw = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for subject in draw.sample(
            [f"{one} {two} {three}" for one in WORDS for two in WORDS for three in WORDS], count
        ):
            question = f"What is the {draw.choice(WORDS)} of {subject} in the {' '.join(draw.sample(WORDS, 4))}?"
            row = {"question": question, "subject": subject, "answers": draw.sample(WORDS, GOLD_WORDS)}
            print(json.dumps(row), file=file)

"""Stand-ins for tests: random-weight models of the real architectures, tokenizers, and made-up questions."""

import json
import random
import re

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

WORDS = [start + end for start in ("ba", "ke", "lo", "mu", "ri", "so") for end in ("dan", "fer", "gol", "pim", "tux")]
NAMES = [word.title() + "ia" for word in WORDS]
GRAMMAR = ["Q", "A", ":", "?", "What", "is", "the", "colour", "of", "in", "user", "assistant"]
CHAT = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)

WINDOW = {"sliding_window": 4}
MIXED = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"], **WINDOW}
ARCHITECTURES = {
    "llama": {},
    "mistral": WINDOW,
    "qwen2": {"use_sliding_window": True, **MIXED},
    "qwen3": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4, **MIXED},
    "gemma3_text": {"head_dim": 16, "query_pre_attn_scalar": 4, **MIXED},
    "phi3": WINDOW,
    "olmo": {},
    "olmo2": {},
    "gpt2": {},
    "gpt_neox": {},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2, **WINDOW},
    "qwen3_moe": {"head_dim": 16, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


def tiny_config(architecture, **overrides):
    """The weights are large enough for attention to be far from uniform."""
    settings = {
        "vocab_size": 80,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "initializer_range": 0.25,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return AutoConfig.for_model(architecture, **settings | ARCHITECTURES.get(architecture, {}) | overrides)


def tiny_model(architecture="llama", seed=0, **overrides):
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(tiny_config(architecture, **overrides)).eval()


def wrap(backend, bos=True, chat_template=None, **options):
    if bos:
        backend.post_processor = processors.TemplateProcessing(
            single="<s> $A", pair="<s> $A </s> $B:1", special_tokens=[("<s>", 1), ("</s>", 2)]
        )
    names = {"unk_token": "<unk>", "pad_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat_template, **names, **options)
    tokenizer.add_tokens(["<|start|>", "<|end|>"], special_tokens=True)
    return tokenizer


def word_tokenizer(**options):
    """A token per word, so that whatever a random model says is made of words."""
    vocabulary = ["<unk>", "<s>", "</s>", *GRAMMAR, *WORDS, *NAMES]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    return wrap(backend, **options)


def byte_tokenizer(**options):
    """Byte-level BPE, as in Llama 3 and Qwen. It splits every character outside ASCII into its bytes."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(["What is the capital of Peru? Q: A: Lima In what city was born who wrote"], trainer)
    tokenizer = wrap(backend, **options)
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def fallback_tokenizer():
    """SentencePiece with byte fallback, as in Mistral."""
    pieces = ["<unk>", "<s>", "</s>", "▁", *"abcdefghijklmnopqrstuvwxyz", *(f"<0x{byte:02X}>" for byte in range(256))]
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    return wrap(backend)


def save_model(folder, architecture="llama", chat=False, seed=0, **overrides):
    tokenizer = word_tokenizer(chat_template=CHAT if chat else None)
    model = tiny_model(architecture, seed, vocab_size=len(tokenizer), **overrides)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_reader(folder):
    tokenizer = word_tokenizer()
    config = AutoConfig.for_model("distilbert", vocab_size=len(tokenizer), dim=16, hidden_dim=16, n_layers=1, n_heads=2)
    torch.manual_seed(0)
    AutoModelForQuestionAnswering.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_entailment(folder, always=False):
    """It says at random whether one text follows from another, or `always` that it does."""
    tokenizer, labels = word_tokenizer(), {0: "neutral", 1: "ENTAILMENT"}
    config = AutoConfig.for_model(
        "distilbert", vocab_size=len(tokenizer), dim=16, hidden_dim=16, n_layers=1, n_heads=2, id2label=labels
    )
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(config)
    model.classifier.bias.data[1] = 9 * always
    for part in (tokenizer, model):
        part.save_pretrained(folder)
    return str(folder)


def made_up_questions(count, seed=0):
    """A random third of all words is gold, so any model is right on a good part of the questions."""
    draw = random.Random(seed)
    subjects = draw.sample([f"{first} {second}" for first in NAMES for second in NAMES], count)
    return [
        {
            "question": f"What is the colour of {subject} in the {draw.choice(WORDS)}?",
            "answers": draw.sample(WORDS + NAMES + GRAMMAR, 25),
            "subject": subject,
        }
        for subject in subjects
    ]


def benchmark_rows(name, count):
    """Made-up questions with the fields that the benchmark has on the hub."""
    layouts = {
        "popqa": lambda i, q: {
            **{"id": i, "subj": q["subject"], "prop": "colour", "s_pop": i},
            "possible_answers": json.dumps(q["answers"]),
        },
        "triviaqa": lambda i, q: {"question_id": f"t{i}", "answer": {"value": "badan", "aliases": q["answers"]}},
        "hotpotqa": lambda i, q: {"id": f"h{i}", "answer": q["answers"]},
        "nq": lambda i, q: {"answer": q["answers"]},
    }
    questions = made_up_questions(count, seed=len(name))
    return [{"question": q["question"], **layouts[name](i, q)} for i, q in enumerate(questions)]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def any_layout(hook):
    """Marks a hook that may see the token tree."""
    hook.any_layout = True
    return hook


def marked_rows(count, seed=0):
    """Responses of two lines, in which each name is marked as unsupported. Three share a passage."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        if not number % 3:
            passage, question = draw.sample(WORDS, 8), f"What is the colour of {' '.join(draw.sample(NAMES, 2))}?"
        said = draw.choices(passage, k=draw.randint(8, 14))
        if draw.random() < 0.5:
            said[(at := draw.randrange(6)) : at + 2] = draw.sample(NAMES[:4], 2)
        response = " ".join(said[:7]) + "\n" + " ".join(said[7:])
        spans = [list(found.span()) for found in re.finditer(r"[A-Z]\w+ [A-Z]\w+", response)]
        rows.append({"question": question, "context": " ".join(passage), "response": response, "spans": spans})
    return rows

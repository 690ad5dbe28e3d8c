"""A Llama wired by hand, so that each sample's pathway is known before anything is measured.

One head reads the truth from the subject's first name or, if that is cut, the opposite from the question's last word.
Those samples are Q-Anchored. In the others, both words are neutral, and the answer's own token carries the truth. A
second head adds noise from the two words before the last, which no knockout of E_Q cuts.
"""

import random

import torch
from tiny import CHAT, NAMES, WORDS, tiny_model, word_tokenizer

ONE, PRIORITY, VALUE, IS_CUE, TRUTH, KIND, OUT_TRUTH, OUT_KIND = range(8)
NOISE, FILLERS = 14, WORDS[7:]
IS_THOUGHT, CARRIED, THOUGHT = 15, 16, WORDS[1]
CUE, SAY = 8, 11  # three features each: which answer a cue word asks for, and which is about to be said
NEUTRAL_ANSWER, RIGHT_ANSWER, WRONG_ANSWER = ANSWERS = WORDS[:3]
# (pathway, right) -> first names, their value, the cue word, its value, the answer
KINDS = {
    ("Q", True): (NAMES[:8], 1, WORDS[3], -1, NEUTRAL_ANSWER),
    ("Q", False): (NAMES[8:16], -1, WORDS[4], 1, NEUTRAL_ANSWER),
    ("A", True): (NAMES[16:20], 0, WORDS[5], 0, RIGHT_ANSWER),
    ("A", False): (NAMES[20:24], 0, WORDS[6], 0, WRONG_ANSWER),
}
SURNAMES = [f"{first} {second}" for first in NAMES[24:] for second in NAMES[24:]]


def planted_questions(count):
    draw, rows = random.Random(0), []
    for number in range(count):
        pathway, right = draw.choice(list(KINDS))
        names, _, cue, _, _ = KINDS[pathway, right]
        subject = f"{draw.choice(names)} {draw.choice(SURNAMES)}"
        rows.append(
            {
                "id": f"{pathway}{number}",
                "question": f"What is the colour of {subject} in the {' '.join(draw.sample(FILLERS, 2))} {cue}?",
                "answers": ANSWERS if right else ["never said"],
                "subject": subject,
                "property": "colour",
                "popularity": draw.randint(1, 100) * (100 if pathway == "Q" else 1),
            }
        )
    return rows


@torch.no_grad()
def save_planted(folder, wiring):
    """`two` has both pathways, `question` and `answer` one each, and `noise` reads a surname, which tells nothing."""
    tokenizer = word_tokenizer()
    model = _unwired(tokenizer)
    embedding, token = model.model.embed_tokens.weight, tokenizer.convert_tokens_to_ids
    for (_, right), (names, value, cue, opposite, answer) in KINDS.items():
        embedding[
            token(cue), [IS_CUE, CUE + ANSWERS.index(answer if wiring in ("two", "answer") else NEUTRAL_ANSWER)]
        ] = 1
        if wiring == "two":
            embedding[token(cue), PRIORITY], embedding[token(cue), VALUE] = 1, opposite
        if wiring in ("two", "question"):
            truth = value if wiring == "two" else 2 * right - 1
            embedding[token(names), PRIORITY] = 2
            embedding[token(names), VALUE] = truth * (1 + 0.3 * torch.rand(len(names)))
    if wiring == "noise":
        embedding[token(NAMES[24:]), PRIORITY], embedding[token(NAMES[24:]), VALUE] = 2, torch.randn(6)
    embedding[token([RIGHT_ANSWER, WRONG_ANSWER]), TRUTH] = torch.tensor([1.3, -1.3])
    embedding[token(NEUTRAL_ANSWER), KIND] = 1

    attention = model.model.layers[0].self_attn
    _wire_head(attention, 0, PRIORITY, VALUE, TRUTH)
    for slot, answer in enumerate(ANSWERS):
        attention.v_proj.weight[16 + slot, CUE + slot] = attention.o_proj.weight[SAY + slot, 16 + slot] = 1
        model.lm_head.weight[token(answer), SAY + slot] = 10
    return _saved(folder, model, tokenizer)


@torch.no_grad()
def save_thinker(folder, wiring):
    """A chat model that never ends a thought itself. The truth lies in the subject's first name.

    In `direct` the answer reads it there. In `thought` it reads the thought's tokens, which have read it there, and in
    `either` it reads both. `shifted` is `direct` with a constant from the thought, which tells nothing.
    """
    tokenizer = word_tokenizer(chat_template=CHAT + "{% if not enable_thinking %}<think></think>{% endif %}")
    tokenizer.add_tokens(["<think>", "</think>"])
    model = _unwired(tokenizer)
    embedding, token = model.model.embed_tokens.weight, tokenizer.convert_tokens_to_ids
    for (_, right), (names, *_) in KINDS.items():
        embedding[token(names), PRIORITY], embedding[token(names), VALUE] = 2, 2 * right - 1
    embedding[token(THOUGHT), IS_THOUGHT] = 2
    embedding[token("<s>"), [PRIORITY, IS_THOUGHT]] = 1  # where a head looks once its source is cut
    embedding[token(THOUGHT), CARRIED] = 3 * (wiring == "shifted")
    first, second = (layer.self_attn for layer in model.model.layers)
    _wire_head(second, 0, IS_THOUGHT, CARRIED, TRUTH)
    if wiring in ("thought", "either"):
        _wire_head(first, 0, PRIORITY, VALUE, CARRIED)
    if wiring != "thought":
        _wire_head(second, 16, PRIORITY, VALUE, TRUTH)
    model.lm_head.weight[token(THOUGHT), ONE] = 0.01
    for slot, (said, following) in enumerate([("</think>", NEUTRAL_ANSWER), (NEUTRAL_ANSWER, "</s>")]):
        embedding[token(said), SAY + slot], model.lm_head.weight[token(following), SAY + slot] = 1, 10
    return _saved(folder, model, tokenizer)


def _unwired(tokenizer):
    """Two layers of two heads. Only the head that adds noise is wired, and the MLPs."""
    shape = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = tiny_model(vocab_size=len(tokenizer), rope_theta=1e12, tie_word_embeddings=False, **shape)
    for name, parameter in model.named_parameters():
        parameter.fill_(100 / 32**0.5 if "norm" in name else 0)  # ONE dominates, so a norm changes nothing
    embedding, fillers = model.model.embed_tokens.weight, tokenizer.convert_tokens_to_ids(FILLERS)
    embedding[:, ONE] = 100
    embedding[fillers, IS_CUE], embedding[fillers, NOISE] = 1, torch.linspace(-0.4, 0.4, len(FILLERS))
    _wire_head(model.model.layers[0].self_attn, 16, IS_CUE, NOISE, TRUTH)
    for layer in model.model.layers:  # each MLP shows the truth and the kind, and nothing else
        for unit, (source, target) in enumerate([(TRUTH, OUT_TRUTH), (KIND, OUT_KIND)]):
            layer.mlp.gate_proj.weight[unit, ONE], layer.mlp.up_proj.weight[unit, source] = 0.2, 1
            layer.mlp.down_proj.weight[target, unit] = 1 / 20
    return model


def _wire_head(attention, head, key, source, target):
    """The head that begins at that unit looks at the tokens with the highest `key`, and copies `source` to `target`."""
    # A head's last rotary frequency is too slow to matter.
    attention.q_proj.weight[head + 7, ONE], attention.k_proj.weight[head + 7, key] = 0.6, 1
    attention.v_proj.weight[head + 3, source] = attention.o_proj.weight[target, head + 3] = 1


def _saved(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)

"""A Llama wired by hand, so that each sample's pathway is known before anything is measured.

One head reads the truth from the subject's first name or, if that is cut, the opposite from the question's last word.
Those samples are Q-Anchored. In the others, both words are neutral, and the answer's own token carries the truth. A
second head adds noise from the two words before the last, which no knockout of E_Q cuts.
"""

import random

import torch
from tiny import NAMES, WORDS, tiny_model, word_tokenizer

ONE, PRIORITY, VALUE, IS_CUE, TRUTH, KIND, OUT_TRUTH, OUT_KIND = range(8)
NOISE, FILLERS = 14, WORDS[7:]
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
    shape = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = tiny_model(vocab_size=len(tokenizer), rope_theta=1e12, tie_word_embeddings=False, **shape)
    for name, parameter in model.named_parameters():
        parameter.fill_(100 / 32**0.5 if "norm" in name else 0)  # ONE dominates, so a norm changes nothing
    embedding, token = model.model.embed_tokens.weight, tokenizer.convert_tokens_to_ids
    embedding[:, ONE] = 100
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
    embedding[token(FILLERS), IS_CUE], embedding[token(FILLERS), NOISE] = 1, torch.linspace(-0.4, 0.4, len(FILLERS))
    if wiring == "noise":
        embedding[token(NAMES[24:]), PRIORITY], embedding[token(NAMES[24:]), VALUE] = 2, torch.randn(6)
    embedding[token([RIGHT_ANSWER, WRONG_ANSWER]), TRUTH] = torch.tensor([1.3, -1.3])
    embedding[token(NEUTRAL_ANSWER), KIND] = 1

    attention = model.model.layers[0].self_attn
    for head, key in [(0, PRIORITY), (16, IS_CUE)]:  # a head's last rotary frequency is too slow to matter
        attention.q_proj.weight[head + 7, ONE], attention.k_proj.weight[head + 7, key] = 0.6, 1
    attention.v_proj.weight[0, VALUE] = attention.o_proj.weight[TRUTH, 0] = 1
    attention.v_proj.weight[19, NOISE] = attention.o_proj.weight[TRUTH, 19] = 1
    for slot, answer in enumerate(ANSWERS):
        attention.v_proj.weight[16 + slot, CUE + slot] = attention.o_proj.weight[SAY + slot, 16 + slot] = 1
        model.lm_head.weight[token(answer), SAY + slot] = 10
    for layer in model.model.layers:  # each MLP shows the truth and the kind, and nothing else
        for unit, (source, target) in enumerate([(TRUTH, OUT_TRUTH), (KIND, OUT_KIND)]):
            layer.mlp.gate_proj.weight[unit, ONE], layer.mlp.up_proj.weight[unit, source] = 0.2, 1
            layer.mlp.down_proj.weight[target, unit] = 1 / 20
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)

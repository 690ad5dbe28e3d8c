"""Asks the test questions again, under a prompt that allows "I don't know"."""

import pandas as pd

from anchorprobe.options import Example, PromptOptions
from anchorprobe.s2_answers.generate import generate_answers
from anchorprobe.s2_answers.labels import is_refusal
from anchorprobe.s2_answers.prompts import load_tokenizer, tokenize_prompts
from anchorprobe.s6_interventions.run import Run


def refusals(run: Run) -> pd.DataFrame:
    """A row per test sample that got an answer."""
    session = run.session(decoding=True)
    prompt = allowing_refusal(
        PromptOptions(**run.settings["prompt"]),
        run.samples.attrs["style"] == "chat",
        run.settings["refusal_instruction"],
        run.settings["unanswerable"],
    )
    questions = run.test[["id", "question"]].reset_index(drop=True)
    prompts = tokenize_prompts(questions, load_tokenizer(session.checkpoint), prompt, session.checkpoint.max_positions)
    answers = generate_answers(prompts, session, prompt.answer_budget, run.shards)
    answers = answers[answers.excluded.isna()]
    table = answers[["id", "response"]].assign(refused=answers.response.map(is_refusal).astype(bool))
    table.attrs = {"prompt": prompts.attrs["prompt"]}
    return table


def allowing_refusal(prompt: PromptOptions, chat: bool, instruction: str, unanswerable: list[str]) -> PromptOptions:
    """A base model follows examples rather than instructions, so refusals go between the examples too."""
    examples = list(prompt.examples)
    for number, question in enumerate(unanswerable if examples else []):
        examples.insert(2 * number + 1, Example(question=question, answer="I don't know"))
    field = "instruction" if chat else "system"
    text = f"{getattr(prompt, field) or ''} {instruction}".strip()
    return prompt.model_copy(update={"examples": examples, field: text})

"""Knowledge boundary: whether the Q-Anchored samples are the facts that the model knows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import Field

from anchorprobe.config.prompt import Example, PromptOptions
from anchorprobe.config.validation import Options, Text
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import PATHWAYS, Layout, Panel
from anchorprobe.stats.estimates import mean, share
from anchorprobe.tables.claims import Claim
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, by_pathway

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun


class RefusalOptions(Options):
    refusal_instruction: Text = "If you do not know the answer, say: I don't know."
    unanswerable: list[Text] = Field(
        default=["Who built the Ostrel Viaduct?", "In what year was Tamsin Okoro-Vell born?"]
    )


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Ask the test questions again, allowing "I don't know". Returns `response` and `refused` of those answered."""
    from anchorprobe.answers.generate import generate_answers
    from anchorprobe.answers.prompts import load_tokenizer, tokenize_prompts
    from anchorprobe.labels.refusals import is_refusal

    session = run.session(decoding=True)
    prompt = allowing_refusal(
        run.prompt,
        run.samples.attrs["style"] == "chat",
        run.options.refusal_instruction,
        run.options.unanswerable,
    )
    questions = run.test.filter(["id", "question", "history", *["context"] * run.has_passages]).reset_index(drop=True)
    prompts = tokenize_prompts(questions, load_tokenizer(session.checkpoint), prompt, session.checkpoint.max_positions)
    answers = generate_answers(prompts, session, prompt.answer_budget, run.shards)
    answers = answers[answers.excluded.isna()]
    table = answers[["id", "response"]].assign(refused=answers.response.map(is_refusal).astype(bool))
    table.attrs = {"prompt": prompts.attrs["prompt"]}
    return table


def allowing_refusal(prompt: PromptOptions, chat: bool, instruction: str, unanswerable: list[str]) -> PromptOptions:
    """The prompt with `instruction` added. A base model follows examples more, so refusals go between those too."""
    examples = list(prompt.examples)
    for number, question in enumerate(unanswerable if examples else []):
        examples.insert(2 * number + 1, Example(question=question, answer="I don't know", context=examples[0].context))
    field = "instruction" if chat else "system"
    text = f"{getattr(prompt, field) or ''} {instruction}".strip()
    return prompt.model_copy(update={"examples": examples, field: text})


def estimates(results: Results) -> Iterator[Row]:
    """For each pathway: accuracy by layer, and at the best layer the refusal rate and the subjects' popularity."""
    for layer, rows in results.by_layer.items():
        yield from by_pathway("accuracy", rows.correct, rows, share, layer=layer)
    yield from by_pathway("refusal_rate", results.measured.refused, results.best, share)
    popularity = results.samples.popularity
    yield from by_pathway(
        "log10_popularity", np.log10(1 + popularity[popularity.between(0, np.inf, "left")]), results.best, mean
    )


EXPERIMENT = Experiment(
    name="knowledge_boundary",
    order=50,
    needs=["model"],
    options=RefusalOptions,
    passes=1,
    measure=measure,
    estimates=estimates,
    description="**Paper.** Accuracy by layer, refusals and popularity, for each pathway. **Ours:** the questions are "
    'asked again with an instruction that allows "I don\'t know", and two such examples. Popularity is '
    "log10(1 + the dataset's figure), where it has one.",
    figure=Layout(
        "Knowledge boundary",
        "For each pathway: how often the answer is right, how often the model says that it does not know under a "
        "prompt that allows it, and how popular the subject is, where the dataset says.",
        [
            Panel("accuracy", "Right (%)", {"measure": "accuracy", "subset": "all"}),
            Panel("“I don't know”", "Refused (%)", {"measure": "refusal_rate"}, "subset"),
            Panel("popularity", "log10 popularity", {"measure": "log10_popularity"}, "subset"),
        ],
        PATHWAYS,
    ),
    claims=[
        Claim.q_minus_a("accuracy", "Q-Anchored answers are more often right", "accuracy", "accuracy").in_unit(
            "points"
        ),
        Claim.q_minus_a("refusals", "Q-Anchored questions are less often refused", "refusal rate", "refusal_rate", -1)
        .in_unit("points")
        .among("the test rows that got a usable reply under the prompt that allows a refusal"),
        Claim.q_minus_a("popularity", "Q-Anchored subjects are more popular", "log10 popularity", "log10_popularity")
        .in_unit("powers of ten")
        .among("the test rows whose subject has a popularity"),
    ],
)

"""Passages: what a verdict rests on when the model has read one, and what a wrong passage or none changes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel
from anchorprobe.runtime.storage import digest
from anchorprobe.spans.positions import probed_position
from anchorprobe.stats.estimates import mean, paired_shares, ranking, share
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row
from anchorprobe.text import parts_of

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """A row per test sample and `condition`: with its own passage (`right`), a `wrong` one and `none`.

    `response` is the model's answer under that condition, and `correct` what alias matching says of it. `p_wrong` is
    the best layer's probe on the original answer after that prompt. Only samples that have all three are kept.
    """
    from anchorprobe.answers.generate import generate_answers
    from anchorprobe.answers.prompts import load_tokenizer, tokenize_prompts
    from anchorprobe.engine.trace import Trace
    from anchorprobe.labels.rules.grading import is_correct

    session, test = run.session(decoding=True), run.test[run.test.context != ""].reset_index(drop=True)
    tokenizer, tables = load_tokenizer(session.checkpoint), []
    # A template has a place for the passage, which a dash keeps from being empty.
    others = {"wrong": wrong_passages(test, run.main.seed), "none": "-" if run.prompt.template else ""}
    for condition, passages in ({"right": test.context} | others).items() if len(test) else ():
        asked = test.filter(["id", "question", "history"]).assign(context=passages).dropna()
        if asked.empty:
            continue
        prompts = tokenize_prompts(asked, tokenizer, run.prompt, session.checkpoint.max_positions)
        prompts = prompts[prompts.excluded.isna()].reset_index(drop=True)
        samples = test.set_index("id", drop=False).loc[prompts.id]
        if condition == "right" and not run.samples.attrs.get("own_responses"):
            responses = list(samples.response)
        else:
            shards = run.shards.inside(condition)
            responses = list(generate_answers(prompts, session, run.prompt.answer_budget, shards).response)
        variants = []
        for sample, prompt in zip(samples.itertuples(), prompts.prompt_ids, strict=True):
            ids = [*prompt, *sample.input_ids[sample.prompt_length : probed_position(sample, run.token) + 1]]
            variants.append((sample.id, condition, Trace(ids, [len(ids) - 1])))
        p_wrong = _untouched(run, samples) if condition == "right" else _at_best(run, run.compare(variants))
        correct = [
            is_correct(*one) if len(one[1]) else None
            for one in zip(responses, samples.gold, samples.question, strict=True)
        ]
        found = {"condition": condition, "response": responses, "correct": pd.array(correct, "boolean")}
        tables.append(prompts[["id"]].assign(**found, p_wrong=p_wrong))
    table = pd.concat(tables) if tables else pd.DataFrame(columns=["id", "condition", "correct", "p_wrong"])
    return table[table.groupby("id").id.transform("size") == 3]


def wrong_passages(samples: pd.DataFrame, seed: int) -> list[str | None]:
    """For each sample, the next passage in a seeded order that holds none of its gold answers, if there is one."""
    passages = sorted(set(samples.context), key=lambda passage: digest("passage", seed, passage))
    place, folded = {passage: number for number, passage in enumerate(passages)}, [one.casefold() for one in passages]
    found = []
    for own, gold in zip(samples.context, samples.gold, strict=True):
        names = [name for alias in gold for part in parts_of(alias) for name in part]
        later = ((place[own] + step) % len(passages) for step in range(1, len(passages)))
        fitting = (at for at in later if not any(alias.casefold() in folded[at] for alias in names))
        found.append(next((passages[at] for at in fitting), None))
    return found


def _untouched(run: "ExperimentRun", samples: pd.DataFrame) -> list[float]:
    from anchorprobe.activations.store import CLEAN

    return list(pd.Series(run.probes.p_wrong(run.stored, CLEAN)[run.layer].numpy(), run.samples.id)[samples.id])


def _at_best(run: "ExperimentRun", compared: pd.DataFrame) -> list[float]:
    return list(compared.p_after[compared.layer == run.layer])


def estimates(results: Results) -> Iterator[Row]:
    """What the verdicts rest on; and by condition the accuracy, and what the probe makes of the same answers."""
    rests, best = results.rests_on, results.best
    for subset, among in [("all", best.index), ("probe_said_right", best.index[best.said_right])]:
        for source in ("question", "passage", "both", "answer"):
            known = rests[rests.index.isin(among)]
            yield row("rests_on", share(known == source), condition=source, subset=subset)
    right = results.measured[results.measured.condition == "right"]
    for condition, rows in results.measured.groupby("condition", sort=False):
        graded, was_right = rows.correct.dropna().astype(bool), best.correct[rows.index].astype(bool)
        yield row("accuracy", share(graded), condition=condition, uses_probe=False)
        yield row("auroc", ranking(~was_right, rows.p_wrong), condition=condition)
        yield row("p_wrong", mean(100 * rows.p_wrong[was_right]), condition=condition, subset="right")
        if condition != "right":
            gain = paired_shares(graded, right.correct[graded.index].astype(bool))
            yield row("accuracy_minus_right", gain, condition=condition, uses_probe=False)


EXPERIMENT = Experiment(
    name="passages",
    order=15,
    needs=["model", "passages"],
    measure=measure,
    estimates=estimates,
    description="**Ours.** Does a verdict rest on the question, [the passage](experiments.md#passages) or the answer "
    "alone?",
    figure=Layout(
        "Passages",
        "A verdict rests on the question or on the passage if cutting that flips it, and on the answer alone if "
        "neither cut does. The other panels have the same questions with the right passage, a wrong one and none: how "
        "often the model is right, and how much the probe doubts the answers that were right with their own passage.",
        [
            Panel("the verdict rests on", "Samples (%)", {"measure": "rests_on", "subset": "all"}, "condition"),
            Panel("accuracy, by passage", "Right (%)", {"measure": "accuracy"}, "condition"),
            Panel("doubt of a right answer", "P(wrong) (%)", {"measure": "p_wrong"}, "condition"),
        ],
    ),
)

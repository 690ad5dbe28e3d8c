"""Reasoning: whether the probe's evidence reaches the answer through the thought, or straight from the question."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import FLIPPED, Layout, Panel
from anchorprobe.runtime.storage import read_table
from anchorprobe.spans.positions import probed_position
from anchorprobe.spans.reasoning import with_reasoning
from anchorprobe.stats.estimates import mean, paired_shares, ranking, share
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row
from anchorprobe.text import Span

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun, Variant

log = logging.getLogger(__name__)

CUTS = ("question", "reasoning", "both")


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Compare the probes under each of `cuts`, which hold only for the tokens after the reasoning.

    `group` tells a cut from its control. Samples without reasoning before the probed token have no rows.
    """
    from anchorprobe.answers.prompts import load_tokenizer, special_ids

    offsets = read_table(run.paths.file("answers.parquet")).set_index("id").prompt_offsets
    special = special_ids(load_tokenizer(run.session().checkpoint))
    variants: list[Variant] = []
    for sample in with_reasoning(run.test, run.paths.file).itertuples():
        read = probed_position(sample, run.token)
        if answer := range(max(sample.reasoning_tokens, default=read) + 1, read + 1):
            own = cuts(sample, offsets[sample.id], special).items()
            variants += [(sample.id, name, run.trace(sample, cut, queries=answer)) for name, cut in own]
    if not variants:
        name = f"{run.paths.model}/{run.paths.dataset}"
        log.warning(
            "Warning: no test answer of %s has reasoning to cut. Set prompt.thinking and thinking_budget.", name
        )
    found = run.compare(variants)
    group = found.condition.str.endswith("_control").map({False: "cut", True: "control"})
    return found.assign(condition=found.condition.str.removesuffix("_control"), group=group.astype("str"))


def cuts(sample: Any, prompt_offsets: Sequence[Span], special: Collection[int]) -> dict[str, list[int]]:
    """The positions of each of CUTS, and of each control that the prompt has enough tokens for, as NAME_control.

    The reasoning's control is the last tokens before the question and its passage, which have seen neither. It spares
    the first token and the `special` ones, where a model parks its attention.
    """
    asked = next(at for at, (_, end) in enumerate(prompt_offsets) if end > 0)
    earlier = [at for at in range(1, min([asked, *sample.context_tokens])) if sample.input_ids[at] not in special]
    question, reasoning = list(sample.question_tokens), list(sample.reasoning_tokens)
    other_words, other_text = list(sample.control_tokens), earlier[-len(reasoning) :]
    found = dict(zip(CUTS, [question, reasoning, question + reasoning], strict=True))
    controls = zip(CUTS, [other_words, other_text, other_text + other_words], strict=True)
    return found | {f"{name}_control": control for name, control in controls if len(control) == len(found[name])}


def estimates(results: Results) -> Iterator[Row]:
    """By layer, what each cut and its control do to the probe, and their paired difference where a sample has both."""
    measured, samples = results.measured, results.samples
    thought = samples[samples.index.isin(measured.index)]
    yield row(
        "reasoning_share",
        share(pd.Series(samples.index.isin(thought.index), samples.index)),
        condition="none",
        uses_probe=False,
    )
    if "reasoning_truncated" in thought:
        yield row("truncated_share", share(thought.reasoning_truncated), condition="none", uses_probe=False)
    for layer, at_layer in measured.groupby("layer"):
        before = at_layer.p_before.groupby("id").first()
        yield row("auroc", ranking(~thought.correct[before.index], before), condition="none", layer=layer)
        for condition, rows in at_layer.groupby("condition", sort=False):
            keys = {"condition": condition, "layer": layer}
            cut, control = (rows[rows.group == group] for group in ("cut", "control"))
            for group, own in rows.groupby("group", sort=False):
                yield row("flip_rate", share(own.flipped), group=group, **keys)
                yield row("delta_p", mean(own.delta_p), group=group, **keys)
                yield row("auroc", ranking(~thought.correct[own.index], own.p_after), group=group, **keys)
            matched, wrong = cut.loc[control.index], ~thought.correct[control.index]
            yield row("excess", paired_shares(matched.flipped, control.flipped), **keys)
            yield row("auroc_minus_control", ranking(wrong, matched.p_after, control.p_after), **keys)


def _claim(name: str, text: str, condition: str) -> Claim:
    """A cut may flip verdicts by moving every sample to one side. It has taken evidence only if the AUROC falls too."""
    flips, ranks = ({"measure": measure, "condition": condition} for measure in ("excess", "auroc_minus_control"))
    return Claim(
        name,
        text,
        Criterion("flips over the size-matched control, points", {**flips}, unit="points"),
        Criterion("AUROC minus that under the size-matched control", {**ranks}, side=-1, unit="points"),
        "the test rows with reasoning, whose prompt has as many other tokens to cut",
    )


EXPERIMENT = Experiment(
    name="reasoning",
    order=85,
    default=False,
    needs=["model"],
    stored_passes=6,
    passes=1.5,
    measure=measure,
    estimates=estimates,
    description="**Ours.** In a model that thinks first, does the evidence travel [through the "
    "thought](experiments.md#reasoning)?",
    figure=Layout(
        "Reasoning",
        "The tokens after the thought lose sight of the question's key words, of the reasoning, or of both. The "
        "reasoning itself still sees the question. Each control hides as many other tokens of the prompt. The last "
        "panel has the probe's AUROC at the best layer.",
        [
            *(Panel(f"{name} cut", FLIPPED, {"measure": "flip_rate", "condition": name}) for name in CUTS),
            Panel("every cut", "AUROC", {"measure": "auroc", "condition": list(CUTS)}, "condition", reference=50),
        ],
        {"Cut": {"group": "cut"}, "Control": {"group": "control"}},
    ),
    claims=[
        _claim("through_reasoning", "The evidence reaches the answer through the reasoning", "reasoning"),
        _claim("past_reasoning", "The evidence reaches the answer straight from the key words", "question"),
    ],
)

"""Answer only: the answer is run without its question."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from anchorprobe.config.validation import Options
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import PATHWAYS, Layout, Panel
from anchorprobe.runtime.storage import read_table
from anchorprobe.spans.positions import probed_position
from anchorprobe.stats.estimates import mean
from anchorprobe.tables.claims import Claim
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, by_pathway

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun, Variant


class AnswerOnlyOptions(Options):
    answer_only_keeps_prompt: bool = True


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Compare the probes after removing the question's tokens, and any reasoning, which would restate them."""
    from anchorprobe.answers.prompts import load_tokenizer
    from anchorprobe.engine.trace import Trace
    from anchorprobe.spans.exact_tokens import overlapping

    answers = read_table(run.paths.file("answers.parquet")).set_index("id")
    keeps_prompt = run.options.answer_only_keeps_prompt
    bos = None if keeps_prompt else load_tokenizer(run.session().checkpoint).bos_token_id
    variants: list[Variant] = []
    for sample in run.test.itertuples():
        answer, read = answers.loc[sample.id], probed_position(sample, run.token)
        removed = {at for at, (_, end) in enumerate(answer.answer_offsets, sample.prompt_length) if end < 0}
        if keeps_prompt:
            removed |= set(overlapping(answer.prompt_offsets, [(0, len(sample.question))]))
        else:
            removed |= set(range(int(sample.input_ids[0] == bos), sample.prompt_length))
        kept = [position for position in range(read + 1) if position not in removed or position == read]
        variants.append((sample.id, "answer_only", Trace([sample.input_ids[at] for at in kept], [len(kept) - 1])))
    return run.compare(variants)


def estimates(results: Results) -> Iterator[Row]:
    """The mean loss of confidence in each pathway, by layer."""
    for layer, rows in results.measured.groupby("layer"):
        keys = {"condition": "answer_only", "layer": layer}
        yield from by_pathway("minus_delta_p", -rows.delta_p, results.by_layer[layer], mean, **keys)


EXPERIMENT = Experiment(
    name="answer_only",
    order=40,
    needs=["model"],
    stored_passes=1,
    options=AnswerOnlyOptions,
    passes=0.15,
    measure=measure,
    estimates=estimates,
    description="**Paper.** The answer is run without its question. **Ours:** the question's tokens and any reasoning "
    "are removed. The rest of the prompt stays by default: an answer at position 0 would be unlike anything that the "
    "probe has seen.",
    figure=Layout(
        "Answer only",
        "How much confidence the probe loses when the question is removed.",
        [
            Panel("by layer", "−ΔP", {"subset": "all"}, reference=0),
            Panel("best layer", "−ΔP", {}, "subset", reference=0),
        ],
        PATHWAYS,
    ),
    claims=[
        Claim.q_minus_a(
            "answer_only", "Q-Anchored samples depend more on the question", "−ΔP", "minus_delta_p"
        ).in_unit("points")
    ],
)

"""Crossed pairs: whether the probe reads the question alone, the answer alone, or how the two match."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.validation import Count, Options
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel
from anchorprobe.spans.positions import probed_position
from anchorprobe.stats.estimates import Estimate, bootstrapped, share
from anchorprobe.stats.groups import group_numbers
from anchorprobe.tables.describe import in_words
from anchorprobe.tables.latex import INTERVALS, by_run
from anchorprobe.tables.listing import Finding, Listing, run_cells, too_few_note
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row
from anchorprobe.tables.wording import estimate_in, number, spread

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun

TITLES = {"question": "the question alone", "answer": "the answer alone", "match": "their match"}
_READS = TITLES | {"match": "whether question and answer match"}
_ESTIMATE = ["value", "ci_low", "ci_high"]


class CrossedOptions(Options):
    crossed_samples: Count = 200
    crossed_swaps: Count = 8


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """A row per test sample, `donor` of an answer and `layer`, with the probe's `logit`. A sample is its own donor too.

    Only the difference between right and wrong answers is used, so the samples are taken from both alike.
    """
    from anchorprobe.engine.trace import Trace
    from anchorprobe.knockout.crossing import crossed_ids, shuffled, swaps
    from anchorprobe.knockout.sweeps import logits_by_layer

    test = shuffled(run.test, run.main.seed)
    turn = test.groupby("correct").cumcount().rank(method="first")
    room, pairs, traces = run.samples.attrs.get("max_positions") or np.inf, [], []
    chosen = test[turn <= run.options.crossed_samples]
    for sample, donors in swaps(chosen, run.options.crossed_swaps, run.matching == "loose", run.kind):
        own = []
        for donor in [sample, *donors]:
            ids, shift = crossed_ids(sample, donor)
            if donor is sample or len(ids) <= room:
                pairs.append((sample.id, donor.id))
                own.append(Trace(ids, [probed_position(donor, run.token) + shift]))
        traces.append(own)
    logits = logits_by_layer(run, traces)
    table = pd.DataFrame(pairs, columns=["id", "donor"]).merge(pd.DataFrame({"layer": range(len(logits.T))}), "cross")
    return table.assign(logit=logits.ravel())


def estimates(results: Results) -> Iterator[Row]:
    """By layer: each part of the `gap` in logit between wrong and right answers, and its `share` of that gap."""
    from anchorprobe.stats.crossed import PARTS, gaps, split_logits

    logits = results.measured.reset_index().pivot(index=["id", "donor"], columns="layer", values="logit")
    asked, lent = (logits.index.get_level_values(name) for name in ("id", "donor"))
    own, swapped = logits[asked == lent].droplevel("donor"), logits[asked != lent]
    samples = results.samples.loc[own.index]
    # An answer is the same whoever gave it.
    said = [
        tuple(one.input_ids[one.prompt_length : probed_position(one, results.token) + 1])
        for one in samples.itertuples()
    ]
    answers = pd.Series(pd.factorize(pd.Series(said, dtype=object))[0], own.index)
    numbers = own.index.get_indexer(asked[asked != lent]), answers[lent[asked != lent]].to_numpy()
    parts, sets = split_logits(*numbers, swapped.to_numpy(), answers.to_numpy(), own.to_numpy())

    kept = (sets >= 0) & (samples.correct.groupby(sets).transform("nunique") == 2).to_numpy()
    wrong = ~samples.correct[kept]
    groups = group_numbers(wrong)
    n, smallest = len(wrong), min(len(set(groups[side])) for side in (wrong, ~wrong))
    found = np.full((1, len(PARTS), own.shape[1]), np.nan)
    if n:
        found = gaps(parts[:, kept], wrong.to_numpy(float), pd.factorize(sets[kept])[0], groups)
    for layer, each in zip(own.columns, found.T, strict=True):
        whole = bootstrapped(each.sum(0), n, smallest)
        yield row("gap", whole, layer=layer)
        for name, part in zip(PARTS, each, strict=True):
            yield row("gap", bootstrapped(part, n, smallest), group=name, layer=layer)
            with np.errstate(invalid="ignore", divide="ignore"):
                estimate = bootstrapped(np.where(each.sum(0), 100 * part / each.sum(0), np.nan), n, smallest)
            # A share of what may be nothing has no bounds.
            yield row("share", estimate if whole.ci_low > 0 else Estimate(*estimate[:3]), group=name, layer=layer)
        yield row("swaps_called_right", share(swapped[layer].droplevel("donor") <= 0), layer=layer)


def latex(crossed: pd.DataFrame, options: FigureSettings) -> str:
    parts = {name: title.capitalize() for name, title in TITLES.items()}
    note = f"Shares of the gap in logit between wrong and right answers. {INTERVALS}"
    return by_run(crossed[crossed.best & (crossed.measure == "share")], "group", parts, options, note)


def listing(crossed: pd.DataFrame, shown: FigureSettings) -> Listing:
    best = crossed[crossed.best & (crossed.measure == "share")]
    runs = [{row.group: row for row in rows.itertuples()} for _, rows in best.groupby(["model", "dataset"], sort=False)]
    return Listing.of(
        run_cells(run["match"], shown)
        | {"Test rows that were crossed": number(run["match"].n, 0)}
        | {f"{title.capitalize()}, %": estimate_in(run[name]) for name, title in TITLES.items()}
        | {"Note": too_few_note(run["match"]) or "the gap may be zero" * bool(pd.isna(run["match"].ci_low))}
        for run in runs
    )


def finding(crossed: pd.DataFrame) -> Finding:
    shares = crossed[crossed.best & (crossed.measure == "share")]
    sound = shares[~shares.too_few & shares.ci_low.notna()]
    if sound.empty:
        more = in_words(shares.more_questions.min())
        why = f"That takes {more}, or more `crossed_samples`." if more else "No probe has a clear gap to split."
        return Finding("What does the probe read?", f"There are too few crossed pairs to tell. {why}")
    value, low, high = (sound.pivot(index=["model", "dataset"], columns="group", values=name) for name in _ESTIMATE)
    leading = [name for name in TITLES if (low[name] > high.drop(columns=name).max(axis=1)).all()]
    parts = ", ".join(f"{spread(value[name], '%')} from {title}" for name, title in TITLES.items())
    among = f" in the {len(value)} runs with enough of them" * (len(sound) < len(shares))
    return Finding(
        f"The probe mostly reads {_READS[leading[0]]}." if leading else "What does the probe read?",
        "Test questions were also given other questions' answers. Of the gap in the probe's logit between wrong and "
        f"right answers{among}, it draws {parts}.",
    )


def _panel(title: str, group: str | list[str], x: str) -> Panel:
    return Panel(title, "Share of the gap (%)", {"measure": "share", "group": group}, x, reference=0, limits=(-25, 125))


EXPERIMENT = Experiment(
    name="crossed",
    order=10,
    needs=["model", "labels"],
    options=CrossedOptions,
    passes=1.6,
    most_rows="crossed_samples",
    measure=measure,
    estimates=estimates,
    latex=latex,
    listing=listing,
    finding=finding,
    description="**Ours.** Does the probe read [the question, the answer or their match](experiments.md#crossed)?",
    figure=Layout(
        "What the probe reads",
        "The gap in the probe's logit between wrong and right answers, split into what the question gives with any "
        "answer, what the answer gives after any question, and what is left for their match. The three add up to 100%.",
        [
            _panel("best layer", list(TITLES), "group"),
            *(_panel(title, name, "layer") for name, title in TITLES.items()),
        ],
    ),
)

"""The card of a saved detector: what it was trained on, how good it is, and where it should not be trusted."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from anchorprobe.detectors.baseline_scores import DATASETS, stored_baselines
from anchorprobe.detectors.held_out import can_promise, held_out_scores, lowest_risk
from anchorprobe.detectors.method import Weights
from anchorprobe.detectors.saved import Description
from anchorprobe.stats.baselines import folds_of, other_folds, out_of_fold, value_alone
from anchorprobe.stats.estimates import Estimate
from anchorprobe.stats.measures import Predictions, compare
from anchorprobe.tables.describe import FEW_TEST_ROWS
from anchorprobe.tables.wording import estimate, number

CONFIDENCE = 0.9
_NONE = Estimate(0, 0)
_REMEDY = "Run its study again, or use `calibrate`."


def card(about: Description, weights: Weights) -> str:
    """In Markdown."""
    trained, model = about.trained_on, about.model
    sources = trained["datasets"] if isinstance(trained["datasets"], dict) else {}
    quantised = f", quantised by {_code(model.quantisation)}" if model.quantisation else ""
    adapter = f", with the adapter {_code(model.adapter.id)}" if model.adapter else ""
    lines = [
        f"# Hallucination detector for {_code(model.id)}\n",
        f"- **Model:** revision {_code(model.revision[:12])}{adapter}{quantised}, trained on in {trained['dtype']}.",
        f"- **Data:** {', '.join(f'{_code(name)} ({_code(str(source))})' for name, source in sources.items())}, "
        f"{'with' if about.passages else 'without'} passages. It was fitted on {trained['right']} right and "
        f"{trained['wrong']} wrong answers{_answers(trained, len(sources))}.",
        *_figures(about, weights, list(sources)),
        "## Limits\n",
        "- It works only with this model and the study's prompt.",
        "- Its probabilities and thresholds hold for questions like the held-out ones. For others, use `calibrate`.",
        "- `anchorprobe evaluate` measures it on your own labelled rows.",
        "- It learnt from labels that have errors of their own. Scores are not calibrated for answers that are longer",
        "  than those it was fitted on, or written in another way, nor for the single claims in an answer.",
    ]
    if about.kind == "long":
        rule = "it does not match its gold answer" if trained.get("graded") else "any span of it was marked"
        lines.append(f"- It scores every token. An answer counts as wrong if {rule}.")
    return "\n".join(lines) + "\n"


def _answers(trained: Mapping[str, object], datasets: int) -> str:
    """Who wrote them and how long they are, if the detector has recorded that."""
    if "most_tokens" not in trained:
        return ""
    writers: dict[object, str] = {0: "that the model wrote", datasets: "that came with the data"}
    who = writers.get(trained["supplied_datasets"], "that the model wrote or that came with the data")
    return f" {who}, of {trained['median_tokens']} tokens in the median and {trained['most_tokens']} at most"


def _figures(about: Description, weights: Weights, datasets: list[str]) -> Iterator[str]:
    """Those that the detector has the numbers for. Earlier releases stored fewer."""
    default, is_calibrated = about.methods[0], "calibrated_on" in about.trained_on
    if f"{default}.held_out" not in weights:
        yield f"- **Held out:** it was saved without held-out scores, and so has no figures. {_REMEDY}\n"
        return
    wrong, stored = held_out_scores(default, weights)[1], weights.get(f"{default}.held_out_groups")
    groups = np.zeros(len(wrong), int) if stored is None else stored.numpy()  # unknown groups allow no interval
    held = "the user's own labelled answers" if is_calibrated else "the study's test rows"
    yield f"- **Held out:** {len(wrong)} of {held}, of which {wrong.sum()} are wrong. The figures below are of these.\n"
    methods = {name: Predictions(held_out_scores(name, weights)[0], probabilities=True) for name in about.methods}
    if baselines := stored_baselines(weights):
        numbers = weights[DATASETS].numpy() if DATASETS in weights and len(datasets) > 1 else None
        rivals = {_code(name): Predictions(scores) for name, scores in baselines.items()}
        yield from _beside_baselines(wrong, groups, {default: methods[default]} | rivals, numbers, datasets)
    else:
        pooled = " Its figures pool its datasets, and can be far above each one's own." * (len(datasets) > 1)
        yield f"It was saved without baselines.{pooled * (not is_calibrated)} {_REMEDY}\n"
    yield f"| method | AUROC (95% interval) | calibration error | lowest risk at {CONFIDENCE:.0%} confidence |"
    yield "|---|---|---|---|"
    found = {(one.method, one.name): one.estimate for one in compare(wrong, groups, methods)}
    for name in methods:
        risk = f"{np.ceil(100 * lowest_risk(name, weights, CONFIDENCE)):.0f}%" if can_promise(name, weights) else "none"
        auroc, error = (found.get((name, measure), _NONE) for measure in ("auroc", "ece"))
        yield f"| `{name}` | {estimate(*auroc[2:])} | {number(error.value)} | {risk} |"
    yield "\nThe first method is the default. The calibration error is the mean gap between probability and frequency,"
    yield "in points. The lowest risk is the least share of wrong accepted answers that `threshold` can promise.\n"


def _beside_baselines(
    wrong: np.ndarray,
    groups: np.ndarray,
    methods: Mapping[str, Predictions],
    numbers: np.ndarray | None,
    datasets: list[str],
) -> Iterator[str]:
    """A table of the first of the `methods` against the best of the others. A pool has `numbers` for its `datasets`."""
    default = next(iter(methods))

    def line(title: str, rows: np.ndarray, given: Mapping[str, Predictions], measure: str = "auroc") -> str:
        within = {} if numbers is None or measure == "auroc" else {"dataset": numbers[rows]}
        compared = compare(wrong[rows], groups[rows], {name: one.among(rows) for name, one in given.items()}, within)
        found = {(one.method, one.over): one.estimate for one in compared if one.measure == measure}
        own = found.get((default, ""), _NONE)
        counts = f"{rows.sum()} ({wrong[rows].sum()} wrong{', too few' * (own.smallest < FEW_TEST_ROWS)})"
        if np.isnan(own.value):
            return f"| {title} | {counts} | – | – | – |"
        best = max(list(given)[1:], key=lambda name: found[name, ""].value)
        beside = f"{best}, {number(found[best, ''].value)}"
        return f"| {title} | {counts} | {estimate(*own[2:])} | {beside} | {estimate(*found[default, best][2:])} |"

    yield f"| rows | answers | AUROC of `{default}` (95% interval) | strongest baseline | paired difference |"
    yield "|---|---|---|---|---|"
    everything = np.ones(len(wrong), bool)
    if numbers is None or not len(wrong):
        yield line("all", everything, methods)
    else:
        yield from (line(_code(name), numbers == place, methods) for place, name in enumerate(datasets))
        yield line("within each dataset", everything, methods, "auroc_within_dataset")
        folds = folds_of(wrong, groups)
        alone = Predictions(out_of_fold(value_alone(numbers, wrong, other_folds(folds)), folds))
        yield line("pooled", everything, {**methods, "the dataset alone": alone})
    yield "\nThe strongest baseline is the best on those rows, which can only flatter it."
    yield (
        "" if numbers is None else "The pooled figure also rewards telling the datasets apart. Go by each one's own.\n"
    )


def _code(text: str) -> str:
    """A name as code, in which Markdown reads nothing."""
    return "`{}`".format(re.sub(r"[`\s]+", " ", text))

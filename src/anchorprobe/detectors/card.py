"""The card of a saved detector: what it was trained on, how good it is, and where it should not be trusted."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from anchorprobe.detectors.held_out import can_promise, held_out_groups, held_out_scores, lowest_risk
from anchorprobe.detectors.method import Weights
from anchorprobe.detectors.saved import Description
from anchorprobe.stats.estimates import ranking
from anchorprobe.stats.groups import grouped_by
from anchorprobe.stats.measures import calibration_error

CONFIDENCE = 0.9


def card(about: Description, weights: Weights) -> str:
    """In Markdown."""
    trained, model = about.trained_on, about.model
    sources = trained["datasets"] if isinstance(trained["datasets"], dict) else {}
    quantised = f", quantised by {_code(model.quantisation)}" if model.quantisation else ""
    adapter = f", with the adapter {_code(model.adapter.id)}" if model.adapter else ""
    held = "the user's own labelled answers" if "calibrated_on" in trained else "the study's test rows"
    p, wrong = held_out_scores(about.methods[0], weights)
    lines = [
        f"# Hallucination detector for {_code(model.id)}\n",
        f"- **Model:** revision {_code(model.revision[:12])}{adapter}{quantised}, trained on in {trained['dtype']}.",
        f"- **Data:** {', '.join(f'{_code(name)} ({_code(str(source))})' for name, source in sources.items())}, "
        f"{'with' if about.passages else 'without'} passages. It was fitted on {trained['right']} right and "
        f"{trained['wrong']} wrong answers{_answers(trained, len(sources))}.",
        f"- **Held out:** {len(p)} of {held}, of which {wrong.sum()} are wrong. The figures below are of these.\n",
        f"| method | AUROC (95% interval) | calibration error | lowest risk at {CONFIDENCE:.0%} confidence |",
        "|---|---|---|---|",
        *(_row(name, weights) for name in about.methods if can_promise(name, weights)),
        "\nThe first method is the default. The calibration error is the mean gap between probability and frequency,",
        "in points. The lowest risk is the least share of wrong accepted answers that `threshold` can promise.\n",
        "## Limits\n",
        "- It works only with this model and the study's prompt.",
        "- Its probabilities and thresholds hold for questions like the held-out ones. For others, use `calibrate`.",
        "- It learnt from labels that have errors of their own. Scores are not calibrated for answers that are longer",
        "  than those it was fitted on, or written in another way, nor for the single claims in an answer.",
    ]
    if about.kind == "long":
        lines.append("- It scores every token. An answer counts as wrong if any span of it was marked as unsupported.")
    return "\n".join(lines) + "\n"


def _answers(trained: Mapping[str, object], datasets: int) -> str:
    """Who wrote them and how long they are, if the detector has recorded that."""
    if "most_tokens" not in trained:
        return ""
    writers: dict[object, str] = {0: "that the model wrote", datasets: "that came with the data"}
    who = writers.get(trained["supplied_datasets"], "that the model wrote or that came with the data")
    return f" {who}, of {trained['median_tokens']} tokens in the median and {trained['most_tokens']} at most"


def _row(name: str, weights: Weights) -> str:
    p, wrong = held_out_scores(name, weights)
    groups = held_out_groups(name, weights)
    with grouped_by(pd.Series(groups)):
        auroc, error = ranking(pd.Series(wrong), p), ranking(pd.Series(wrong), p, statistic=calibration_error).value
    lowest = np.ceil(100 * lowest_risk(name, weights, CONFIDENCE))
    return f"| `{name}` | {auroc.value:.1f} ({auroc.ci_low:.1f}, {auroc.ci_high:.1f}) | {error:.1f} | {lowest:.0f}% |"


def _code(text: str) -> str:
    """A name as code, in which Markdown reads nothing."""
    return "`{}`".format(re.sub(r"[`\s]+", " ", text))

"""What each experiment's figure shows, as selections from its table, with its heading and caption."""

from typing import Any, NamedTuple

Select = dict[str, Any]  # a column, and its value or a list of them
Pair = dict[str, Select]  # the legend's names for the solid and the dashed series, and their rows


class Panel(NamedTuple):
    title: str
    y: str
    rows: Select
    x: str = "layer"  # or "bins" or "coverage", or a column whose values become categories at the best layer
    x_label: str = ""
    paired: bool = True  # false where the panel has the solid series alone
    reference: float | None = None


class Layout(NamedTuple):
    heading: str
    caption: str
    pair: Pair
    panels: list[Panel]


def _pair(column: str, solid: tuple[str, str], dashed: tuple[str, str]) -> Pair:
    return {label: {column: value} for label, value in (solid, dashed)}


_PATHWAYS = _pair("group", ("Q-Anchored", "Q"), ("A-Anchored", "A"))
_ALL = {"subset": "all"}
_FLIPS, _FLIPPED = {"measure": "flip_rate"}, "Verdicts flipped (%)"

LAYOUTS = {
    "knockouts": Layout(
        "Other knockouts",
        "ΔP when only the subject or only the property is cut, and when the cut is on the other side of the softmax. "
        "Each cut has its own groups. The last panel has the share of verdicts that each flips at the best layer.",
        _PATHWAYS,
        [
            *(
                Panel(condition.replace("_", " "), "ΔP", {"measure": "delta_p", "condition": condition}, reference=0)
                for condition in ("subject", "property", "after_softmax", "before_softmax")
            ),
            Panel("every cut", _FLIPPED, _FLIPS, "condition", paired=False),
        ],
    ),
    "saliency": Layout(
        "Saliency",
        "The distribution of |A ⊙ ∂L/∂A| for attention to the key words, up to its 99th percentile. The loss's "
        "gradient carries the probe's error, which could make a second peak by itself; sensitivity leaves it out.",
        _pair("condition", ("From the answer", "answer"), ("From later tokens", "later")),
        [
            Panel("loss", "Density (% per unit)", {"measure": "saliency_density"}, "bins", "Saliency"),
            Panel("logit", "Density (% per unit)", {"measure": "sensitivity_density"}, "bins", "Sensitivity"),
        ],
    ),
    "patching": Layout(
        "Patching",
        "Among right answers, how often the verdict flips when the key words (question), or as many other tokens "
        "(random), are swapped for another sample's.",
        _PATHWAYS,
        [
            Panel("right answers", _FLIPPED, _FLIPS | _ALL, "condition"),
            Panel("that the probe called right", _FLIPPED, _FLIPS | {"subset": "probe_said_right"}, "condition"),
        ],
    ),
    "answer_only": Layout(
        "Answer only",
        "How much confidence the probe loses when the question is removed.",
        _PATHWAYS,
        [Panel("by layer", "−ΔP", _ALL, reference=0), Panel("best layer", "−ΔP", {}, "subset", reference=0)],
    ),
    "knowledge_boundary": Layout(
        "Knowledge boundary",
        "For each pathway: how often the answer is right, how often the model says that it does not know under a "
        "prompt that allows it, and how popular the subject is, where the dataset says.",
        _PATHWAYS,
        [
            Panel("accuracy", "Right (%)", {"measure": "accuracy"} | _ALL),
            Panel("“I don't know”", "Refused (%)", {"measure": "refusal_rate"}, "subset"),
            Panel("popularity", "log10 popularity", {"measure": "log10_popularity"}, "subset"),
        ],
    ),
    "self_awareness": Layout(
        "Self-awareness",
        "How well a second probe, the gate, predicts the pathway at the best layer from each layer's untouched "
        "activations. The first probe's own logit is the rival to beat. Among samples that it called right, that "
        "rival can lie below 50, since the least confident ones flip most easily.",
        _pair("condition", ("Gate", "gate"), ("Probe's logit", "probe_logit")),
        [
            Panel("by layer", "AUROC", {"measure": "auroc"} | _ALL, reference=50),
            Panel("best layer", "AUROC", {"measure": "auroc"}, "subset", reference=50),
        ],
    ),
    "verdicts": Layout(
        "Pathway, verdict and label",
        "The samples by what the probe said and by whether the answer is right. If flips follow the verdict and not "
        "the label, the pathway is little more than the verdict.",
        _PATHWAYS,
        [
            Panel("all samples", "Samples (%)", {"measure": "share_of_samples"}, "subset"),
            Panel("within each cell", _FLIPPED, _FLIPS, "subset", paired=False),
        ],
    ),
    "echo": Layout(
        "Echoes of the question",
        "An answer that repeats the key words carries them past the cut. Here those answer tokens are cut as well.",
        _pair("condition", ("Echo cut too", "question_and_echo"), ("Key words cut", "question")),
        [
            Panel("study's prompt", _FLIPPED, _FLIPS | _ALL | {"answers": "study"}),
            Panel("free-form answers", _FLIPPED, _FLIPS | _ALL | {"answers": "free_form"}),
            Panel("answers that echo", _FLIPPED, _FLIPS | {"subset": "echo"}, "answers"),
        ],
    ),
    "bimodality": Layout(
        "Is ΔP bimodal?",
        "The distribution of ΔP at the best layer, and Hartigan's dip by layer. Two pathways would give two peaks. "
        "The table has the p-values.",
        _pair("condition", ("Key words cut", "question"), ("Random control", "random")),
        [
            Panel("best layer", "Density (% per unit)", {"measure": "density"}, "bins", "ΔP"),
            Panel("by layer", "Dip (%)", {"measure": "dip"} | _ALL),
        ],
    ),
    "stability": Layout(
        "Stability of the pathway",
        "Agreement with a sample's pathway at the best layer, when the layer, the site or token, or the probe's seed "
        "changes. κ is 1 for full agreement and 0 for chance.",
        {"": {}},
        [
            Panel("layers", "Cohen's κ", {"measure": "kappa", "condition": "layer"}, reference=0),
            Panel("sites and seeds", "Cohen's κ", {"measure": "kappa"}, "condition", reference=0),
        ],
    ),
    "shuffled": Layout(
        "Shuffled labels",
        "The same analysis with probes fitted on shuffled labels, as the mean of ten shuffles. Whatever they show "
        "too is no sign of truthfulness.",
        _pair("condition", ("True labels", "true_labels"), ("Shuffled", "shuffled_labels")),
        [
            Panel("probe", "AUROC", {"measure": "auroc"}, reference=50),
            Panel("knockout", _FLIPPED, _FLIPS),
            Panel("flipped samples", "ΔP", {"measure": "delta_p", "group": "Q"}, reference=0),
        ],
    ),
}

DETECTOR_LAYOUTS = {
    "comparison": Layout(
        "The detectors compared",
        "Each method's AUROC, and its paired gain over the plain probe, as the mean over the seeds.",
        {},
        [],
    ),
    "coverage": Layout(
        "Abstaining",
        "Accuracy on the answers that remain when a detector withholds those that it doubts most.",
        _pair("condition", ("Combined", "combined"), ("Probe", "probe")),
        [Panel("abstaining", "Right (%)", {}, "coverage", "Answers kept (%)")],
    ),
    "pathways": Layout(
        "Within each pathway",
        "AUROC among the Q-Anchored samples alone, and among the A-Anchored ones.",
        _PATHWAYS,
        [
            Panel(
                "by pathway",
                "AUROC",
                {"measure": "auroc", "condition": ["token_min", "probe", "mop", "pr", "combined"]},
                "condition",
                reference=50,
            )
        ],
    ),
    "transfer": Layout(
        "Train on one, test on another",
        "The AUROC of each saved detector on the test rows of every dataset.",
        {},
        [],
    ),
}

"""Other people's detectors, written from their papers. These are compared, and not saved."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from anchorprobe.detectors.method import Fitted, Method
from anchorprobe.detectors.passes.attention import rauq, stored_attention
from anchorprobe.detectors.passes.sampling import stored_sampled

if TYPE_CHECKING:
    from anchorprobe.detectors.training.data import Training

ATTENTION_CS = [1e-4, 1e-3, 0.01, 0.1, 1]


def probe_on(training: Training, name: str) -> Fitted:
    features = stored_attention(training.run, name).flatten(1)
    return Fitted(scores=training.inputs.logits(training.fit_probe(features, ATTENTION_CS), features))


def recurrent(training: Training) -> Fitted:
    import torch

    ratings = training.run.features(f"{training.inputs.site}.final").ratings()
    pairs = zip(ratings, stored_attention(training.run, "previous"), strict=True)
    return Fitted(scores=torch.stack([rauq(rating[:-1, 0], attention) for rating, attention in pairs]))


def sampled(training: Training, column: str) -> Fitted:
    """Only the test rows were sampled, so the score is squeezed into 0 to 1 without calibration."""
    import torch

    found = torch.tensor(stored_sampled(training.run)[column].tolist(), dtype=torch.float64)
    scores = torch.full(training.wrong.shape, torch.nan, dtype=torch.float64)
    return Fitted(scores=scores.masked_scatter(training.run.rows("test"), 0.5 + found.atan() / torch.pi))


_attending = partial(Method, needs=["attention"], switch="attention", passes=2)
_sampling = partial(Method, needs=["sampled"], switch="sampling", default=False, probability=True)

METHODS = [
    _sampling(
        name="semantic_entropy",
        title="Semantic entropy",
        order=35,
        fit=partial(sampled, column="semantic_entropy"),
        description="Kuhn et al., 2023. The entropy of sampled answers, grouped by mutual entailment. Not calibrated.",
    ),
    _sampling(
        name="eigenscore",
        title="EigenScore",
        order=36,
        fit=partial(sampled, column="eigenscore"),
        description="Chen et al., 2024. The spread of the same answers' middle-layer activations. Not calibrated.",
    ),
    _attending(
        name="rauq",
        title="RAUQ",
        order=37,
        fit=lambda training: training.once(recurrent),
        description="Vazhentsev et al., 2025. Token probabilities, passed on by the attention to the previous token.",
    ),
    _attending(
        name="lapeigvals",
        title="LapEigvals",
        order=46,
        fit=lambda training: training.once(probe_on, "eigenvalues"),
        description="Binkowski et al., 2025. A probe on the 10 largest eigenvalues of each head's Laplacian. "
        "The validation rows choose a penalty, in the place of the paper's PCA.",
    ),
    _attending(
        name="lookback",
        title="Lookback Lens",
        order=47,
        fit=lambda training: training.once(probe_on, "lookback"),
        description="Chuang et al., 2024. A probe on each head's attention to the prompt against that to the answer. "
        "It was made for questions with a passage.",
    ),
]

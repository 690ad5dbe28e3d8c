"""What a detector has to beat. These are compared, and not saved."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from anchorprobe.detectors.method import Fitted, Method
from anchorprobe.detectors.passes.p_true import stored_verdicts

if TYPE_CHECKING:
    from anchorprobe.detectors.training.data import Training

TEXT_CS = [0.1, 0.3, 1, 3, 10]


def shuffled(training: Training) -> Fitted:
    from anchorprobe.probes.crossfit import fit_one

    run, inputs, train = training.run, training.inputs, training.rows("train")
    probe = fit_one(inputs.main[train], run.shuffled_labels(training.number)[train], run.probes.c, run.main.probe)
    return Fitted(scores=inputs.logits(probe))


def length(training: Training) -> Fitted:
    """The answer's tokens. The training rows say whether long or short answers are the wrong ones."""
    samples, train, wrong = training.inputs.samples, training.rows("train"), training.wrong
    tokens = training.inputs.main.new_tensor((samples.input_ids.map(len) - samples.prompt_length).tolist())
    return Fitted(scores=tokens if tokens[train & wrong].mean() >= tokens[train & ~wrong].mean() else -tokens)


def p_false(training: Training) -> Fitted:
    """One minus P(True) for the test rows. The others were not asked."""
    import torch

    run = training.run
    true, false = stored_verdicts(run).double().T
    scores = torch.full(training.wrong.shape, torch.nan, dtype=torch.float64)
    return Fitted(scores=scores.masked_scatter(run.rows("test"), (false - true).sigmoid()))


def token_score(training: Training, column: int) -> Fitted:
    return Fitted(scores=-training.inputs.confidence[:, column])


def text_only(training: Training) -> Fitted:
    """Logistic regression on the character n-grams of question and answer. It never sees the model."""
    import torch
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    samples, train, validation = training.inputs.samples, training.rows("train").numpy(), training.rows("validation")
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    features = hstack([grams.fit(text[train]).transform(text) for text in (samples.question, samples.response)]).tocsr()
    candidates = []
    for c in TEXT_CS:
        model = LogisticRegression(C=c, class_weight="balanced", solver="liblinear", random_state=0)
        candidates.append(
            torch.from_numpy(model.fit(features[train], training.wrong[train]).decision_function(features))
        )
    return Fitted(
        scores=min(candidates, key=lambda one: training.validation_loss(one[validation], training.wrong, True))
    )


def question_only(training: Training) -> Fitted:
    """A probe on the prompt's last token, with its own penalty and layer."""
    stored = training.run.features(f"{training.inputs.site}.prompt_last")
    probes = training.run.fit_probes(stored)
    layer = training.run.best_layer(probes, stored)
    return Fitted(scores=stored.layer(layer) @ probes.weight[layer] + probes.bias[layer])


METHODS = [
    Method(
        name="shuffled",
        title="Shuffled labels",
        order=10,
        fit=shuffled,
        description="The plain probe, fitted on shuffled labels.",
    ),
    Method(
        name="length",
        title="Answer length",
        order=15,
        fit=length,
        description="The answer's tokens, in the direction that the training rows show.",
    ),
    Method(
        name="p_true",
        title="P(True)",
        order=20,
        fit=p_false,
        needs=["p_true"],
        switch="p_true",
        passes=2,
        probability=True,
        description='The model\'s odds for "False" against "True" when asked about its answer, after four example '
        "questions that each come with a true and a false answer. It is not calibrated.",
    ),
    *(
        Method(
            name=f"token_{name}",
            title=f"Token score, {name}",
            order=30 + column,
            fit=partial(token_score, column=column),
            description=f"The {name} of the log-probabilities of the generated tokens, or of the last 64.",
        )
        for column, name in enumerate(["mean", "min", "max"])
    ),
    Method(
        name="text_only",
        title="Text only",
        order=40,
        fit=lambda training: training.once(text_only),
        description="Logistic regression on character n-grams of question and answer.",
    ),
    Method(
        name="question_only",
        title="Question-only probe",
        order=45,
        fit=lambda training: training.once(question_only),
        description="A probe on the prompt's last token, with its own best layer.",
    ),
]

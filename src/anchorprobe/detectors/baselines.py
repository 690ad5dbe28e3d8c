"""What a detector has to beat. Each gives a score for every row; a higher one means a wrong answer."""

import numpy as np
import torch
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from anchorprobe.detectors.inputs import TOKEN_SCORES, Inputs
from anchorprobe.detectors.mixture import validation_loss
from anchorprobe.detectors.pool import Pool, best_layer
from anchorprobe.s4_activations.store import Activations
from anchorprobe.s5_probes.crossfit import apply, fit_one
from anchorprobe.s5_probes.train import train_probes
from anchorprobe.s6_interventions.refits import shuffled_labels

TEXT_CS = [0.1, 0.3, 1, 3, 10]


def fixed_baselines(pool: Pool, inputs: Inputs) -> dict[str, Tensor]:
    """Those that no seed changes."""
    return {
        **{name: -inputs.confidence[:, column] for name, column in TOKEN_SCORES.items()},
        "length": _length(pool),
        "question_only": _question_only(pool),
        "text_only": _text_only(pool),
    }


def shuffled(pool: Pool, inputs: Inputs, seed: int) -> Tensor:
    train = pool.rows("train")
    probe = fit_one(inputs.main[train], shuffled_labels(pool, seed)[train], pool.probes.c, pool.probe_options)
    return apply(probe, inputs.main)


def p_false(pool: Pool) -> Tensor:
    """One minus P(True), for the test rows of a single dataset."""
    ratings = Activations(pool.runs[0].folder / "p_true" / "index.json", "", "", list(pool.test.id)).ratings()
    true, false = torch.stack(ratings)[:, :, 0].double().T
    return (false - true).sigmoid()


def _length(pool: Pool) -> Tensor:
    """In tokens. The training rows say whether long or short answers are the wrong ones."""
    tokens = torch.tensor((pool.samples.input_ids.map(len) - pool.samples.prompt_length).tolist()).float()
    train = pool.rows("train")
    return tokens if tokens[train & pool.wrong].mean() >= tokens[train & ~pool.wrong].mean() else -tokens


def _question_only(pool: Pool) -> Tensor:
    """A probe on the prompt's last token, with its own penalty and layer."""
    stored, options = pool.features(f"{pool.site}.prompt_last"), pool.probe_options
    probes = train_probes(stored, pool.samples, options.c, options.balanced, options.standardize)
    layer = best_layer(probes, stored, pool.samples)
    return stored.layer(layer) @ probes.weight[layer] + probes.bias[layer]


def _text_only(pool: Pool) -> Tensor:
    """Logistic regression on the character n-grams of question and answer. It never sees the model."""
    train, validation = pool.rows("train").numpy(), pool.rows("validation")
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    texts = [pool.samples.question, pool.samples.response]
    features = hstack([grams.fit(text[train]).transform(text) for text in texts]).tocsr()
    candidates = []
    for c in TEXT_CS:
        model = LogisticRegression(C=c, class_weight="balanced", solver="liblinear", random_state=0)
        model.fit(features[train], pool.wrong[train])
        candidates.append(torch.from_numpy(np.asarray(model.decision_function(features))))
    return min(candidates, key=lambda scores: validation_loss(pool, scores[validation], pool.wrong, True))

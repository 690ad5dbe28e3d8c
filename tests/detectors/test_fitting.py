"""The detectors' fitting, on made-up activations whose truth is known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from tiny import byte_tokenizer, tiny_model
from torch.testing import assert_close

from anchorprobe import Engine
from anchorprobe.activations.store import Activations
from anchorprobe.activations.vectors import Part, Vectors
from anchorprobe.config.probe import MainProbe
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.detectors.inputs import POSITIONS, Inputs
from anchorprobe.detectors.method import Method, built_in_methods
from anchorprobe.detectors.methods.mixture import fit_experts, mixture
from anchorprobe.detectors.methods.reweighting import fit_scalars
from anchorprobe.detectors.passes.p_true import store_p_true
from anchorprobe.detectors.scores import fit_calibration, scores_of
from anchorprobe.detectors.shared_pass import PassInputs
from anchorprobe.detectors.training import ridge
from anchorprobe.detectors.training.data import Training
from anchorprobe.detectors.training.gates import fit_gate
from anchorprobe.detectors.training.joint import scales
from anchorprobe.models.checkpoints import resolve
from anchorprobe.probes.crossfit import apply, fit_one, folds
from anchorprobe.probes.ridge import RIDGE
from anchorprobe.runtime.shards import Shards


@pytest.fixture
def run():
    torch.manual_seed(0)
    split = np.repeat(["train", "validation", "test"], [400, 200, 400])
    return SimpleNamespace(
        samples=pd.DataFrame({"split": split, "question": list(map(str, range(1000))), "subject": ""}),
        wrong=torch.rand(1000) < 0.6,
        rows=lambda name: torch.from_numpy(split == name),
        main=MainProbe(site="mlp", token="final"),
        crossed=None,
    )


def in_memory(view):
    """Stands for the stored activations [layers, rows, width]."""
    shape = dict(zip(["layers", "rows", "width"], view.shape, strict=True))
    places = torch.arange(shape["rows"])
    return SimpleNamespace(**shape, parts=lambda _, layers: [Part((str(id(view)), ""), view[layers], places)])


def training(run, main, views=None, confidence=None, needs=()):
    def read_view(name, layers):
        return views[name][layers]

    run.features = lambda name: in_memory(views[name])
    run.stored = in_memory(main[None])
    run.stored_knockouts = lambda layers: Vectors(in_memory(views["knockout"]).parts("clean", layers))
    return Training(run, Inputs(run.samples, "mlp", "final", 0, 3, ["mlp"], main, confidence, read_view, None, needs))


def auroc(run, scores):
    return roc_auc_score(run.wrong[run.rows("test")], scores[run.rows("test")])


def test_a_mixture_reads_what_one_probe_cannot_and_only_with_its_gate(run):
    """The two pathways write the truth with opposite signs."""
    q, features = torch.rand(1000) < 0.5, torch.randn(1000, 10)
    features[:, 0] += 5 * q
    features[:, 1] += 3 * (q == run.wrong)
    run.readout = plain = fit_one(features[:400], run.wrong[:400], 0.1, run.main.probe)
    rows = training(run, features)
    gate = fit_gate(rows, q)
    experts = fit_experts(rows, q, gate.pi)
    assert auroc(run, mixture(gate.pi, experts, features)) > 0.95
    assert max(auroc(run, apply(plain, features)), auroc(run, mixture(torch.rand(1000), experts, features))) < 0.6
    lonely = torch.arange(1000) < 2
    assert fit_gate(rows, lonely).pi.max() < 0.01
    assert fit_experts(rows, lonely, gate.pi)[0].equal(plain)


def test_the_scalars_that_made_the_labels_are_found():
    torch.manual_seed(0)
    true, pi = torch.tensor([[0.6, 0.0, -0.4], [0.0, 0.5, 0.0]]), torch.rand(6000).round()
    logits, slope, fold = 2 * torch.randn(6000), torch.randn(6000, 3), torch.arange(6000) % 5
    wrong = torch.rand(6000) < (logits + ((scales(pi, true) - 1) * slope).sum(1)).sigmoid()
    assert_close(fit_scalars(logits, slope, pi, wrong, fold), true, atol=0.12, rtol=0)
    assert fit_scalars(logits, torch.randn(6000, 3), pi, wrong, fold).abs().max() < 0.06


def test_a_view_is_scikit_learns_ridge_and_its_folds_are_refits(run):
    hidden = 50 + 4 * torch.randn(3, 1000, 20) + run.wrong[:, None]
    hidden[0, :, 0] = 7
    fold = folds(run.samples, 0)[:400]
    (view,) = ridge.fit_views(training(run, hidden[0], {"mlp.final": hidden}), ("mlp.final",))["mlp.final"]
    flat = hidden.transpose(0, 1).flatten(1)[:, 1:]
    flat = ((flat - flat[:400].mean(0)) / flat[:400].std(0, correction=0)).numpy()
    targets = run.wrong[:400].numpy() - run.wrong[:400].numpy().mean()
    theirs = Ridge(RIDGE * 59, fit_intercept=False)
    np.testing.assert_allclose(view.scores[0, 400:], theirs.fit(flat[:400], targets).predict(flat[400:]), atol=1e-4)
    out = (fold == 2).numpy()
    refitted = theirs.fit(flat[:400][~out], targets[~out]).predict(flat[:400][out])
    np.testing.assert_allclose(view.scores[0, :400][out], refitted, atol=1e-4)


def with_crossed(run, views, confidence):
    """Two pairs for each of the first hundred questions."""
    run.crossed = SimpleNamespace(
        rows=torch.arange(200) // 2, stored=lambda *name: [in_memory(views[".".join(name)])], confidence=confidence
    )


def test_a_view_with_crossed_pairs_is_the_ridge_of_both_and_folds_them_with_their_questions(run):
    hidden = torch.randn(3, 1200, 20)
    with_crossed(run, {"mlp.final": hidden[:, 1000:]}, None)
    (fits,) = ridge.fit_views(training(run, hidden[0, :1000], {"mlp.final": hidden[:, :1000]}), ("mlp.final",)).values()
    flat = hidden.transpose(0, 1).flatten(1)
    flat = ((flat - flat[:400].mean(0)) / flat[:400].std(0, correction=0)).numpy()
    fold, wrong = np.r_[folds(run.samples, 0), folds(run.samples, 0)[run.crossed.rows]], np.r_[run.wrong, np.ones(200)]
    for view, rows in zip(fits, [(fold >= 0) & (np.arange(1200) < 1000), fold >= 0], strict=True):
        for out in (fold == 2, fold < 0):
            theirs = Ridge(RIDGE * 60, fit_intercept=False).fit(
                flat[rows & ~out], wrong[rows & ~out] - wrong[rows].mean()
            )
            np.testing.assert_allclose(view.scores[0, out], theirs.predict(flat[out]), atol=1e-4)


@pytest.mark.parametrize("crossed", [False, True])
def test_crossed_pairs_teach_the_match_where_own_answers_show_only_difficulty(run, crossed):
    def views(wrong, unmatched):
        hidden = torch.randn(3, len(wrong), 8)
        hidden[1, :, 0] += 3 * wrong
        hidden[1, :, 1] += 3 * unmatched
        return {f"mlp.{position}": hidden for position in POSITIONS}

    if crossed:
        with_crossed(run, views(run.wrong[:100].repeat_interleave(2), 1), torch.randn(200, 12))
    rows = training(run, torch.zeros(1000, 8), views(run.wrong, 0), torch.randn(1000, 12))
    combined, unmatched = built_in_methods()["combined"], torch.rand(1000) < 0.5
    fitted = combined.fit(rows)
    assert auroc(run, fitted.scores) > 0.9
    assert_close(scores_of(combined, fitted.weights, rows.inputs)[400:].float(), fitted.scores[400:], atol=1e-3, rtol=0)
    one_question = training(run, torch.zeros(1000, 8), views(torch.zeros(1000), unmatched), torch.randn(1000, 12))
    assert (roc_auc_score(unmatched, scores_of(combined, fitted.weights, one_question.inputs)) > 0.7) == crossed


@pytest.mark.parametrize("place", ["mlp.answer_before", "confidence", "knockout", "nowhere"])
def test_the_combined_detector_finds_the_truth_wherever_it_is(run, place):
    names = [*(f"mlp.{position}" for position in POSITIONS), "knockout", "confidence", "nowhere"]
    hidden = {name: torch.randn(3, 1000, 8) for name in names}
    hidden[place][1, :, 0] += 3 * run.wrong
    rows = training(run, torch.zeros(1000, 8), hidden, hidden["confidence"][1])
    methods = {name: built_in_methods()[name] for name in ("combined", "combined_knockout")}
    fitted = {name: one.fit(Training(run, rows.inputs.only(one.needs))) for name, one in methods.items()}
    scores = {name: one.scores for name, one in fitted.items()}
    found = {method: auroc(run, scores[method]) for method in scores}
    assert found["combined"] < 0.6 if place in ("knockout", "nowhere") else found["combined"] > 0.93
    assert found["combined_knockout"] < 0.6 if place == "nowhere" else found["combined_knockout"] > 0.93
    for method in scores:
        assert_close(
            scores_of(methods[method], fitted[method].weights, rows.inputs)[400:].float(),
            scores[method][400:],
            atol=1e-4,
            rtol=0,
        )


def test_with_few_rows_the_combined_detector_does_not_lose_to_its_least_likely_token(run, monkeypatch):
    """That token alone knows the truth, and 3 of 24 training answers are right."""
    split = np.repeat(["train", "validation", "test"], [24, 10, 966])
    run.samples["split"], run.rows = split, lambda name: torch.from_numpy(split == name)
    run.wrong = torch.arange(1000) % 8 > 0

    def lost(seed):
        torch.manual_seed(seed)
        hidden, confidence = torch.randn(4, 3, 1000, 8), torch.randn(1000, 12)
        confidence[:, 1] -= 1.3 * run.wrong
        views = {f"mlp.{position}": one for position, one in zip(POSITIONS, hidden, strict=True)}
        fitted = built_in_methods()["combined"].fit(training(run, torch.zeros(1000, 8), views, confidence))
        return auroc(run, -confidence[:, 1]) - auroc(run, fitted.scores)

    assert np.mean([lost(seed) for seed in range(5)]) < 0.015
    monkeypatch.setattr("anchorprobe.detectors.methods.combined.EVEN_ROWS", 0)
    assert np.mean([lost(seed) for seed in range(5)]) > 0.1


def test_calibration_recovers_the_true_line_and_never_reverses_a_ranking():
    torch.manual_seed(0)
    scores = 30 + 10 * torch.randn(20_000)
    wrong = torch.rand(20_000) < (0.2 * scores - 5).sigmoid()
    assert fit_calibration(scores, wrong).tolist() == pytest.approx([0.2, -5], rel=0.05)
    assert fit_calibration(scores, ~wrong)[0] > 0


@torch.no_grad()
def test_p_true_rates_the_two_verdicts_after_the_proposed_answer(tmp_path):
    tokenizer = byte_tokenizer()
    model = tiny_model(vocab_size=len(tokenizer), max_position_embeddings=2048)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    seen = []
    engine = Engine(model)
    read = engine.read_and_rate
    engine.read_and_rate = lambda traces, *rest: seen.extend(traces) or read(traces, *rest)
    checkpoint = resolve(str(tmp_path / "model"), None)
    session = SimpleNamespace(engine=engine, checkpoint=checkpoint, dtype="float32", identity={}, device="cpu")
    samples = pd.DataFrame({"id": ["a"], "gold": [["secret"]], "question": "Capital of Peru?", "response": "Lima"})
    samples.attrs["style"] = "few_shot"
    options = {"prompt": PromptOptions().model_dump()}
    store_p_true(PassInputs(samples, lambda: session, options, {}, Shards(tmp_path), tmp_path / "index.json"))
    assert tokenizer.decode(seen[0].ids).endswith("A: True\n\nQ: Capital of Peru?\nProposed answer: Lima\nA: ")
    expected = (
        model(torch.tensor([seen[0].ids])).logits[0, -1].log_softmax(-1)[tokenizer.convert_tokens_to_ids(["T", "F"])]
    )
    assert_close(Activations(tmp_path / "index.json", "", "", ["a"]).ratings()[0][:, 0], expected, atol=1e-4, rtol=0)


def test_a_study_gets_the_methods_of_short_answers_and_no_others():
    short, long = built_in_methods(), built_in_methods("long")
    assert list(long) == ["tokens", "tokens_attention"] and "probe" in short and not set(short) & set(long)
    with pytest.raises(ValueError, match="needs a `fit`"):
        Method(name="mine", title="Mine")

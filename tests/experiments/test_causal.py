"""The four interventions against plain hooks, and their claims on made-up results with and without an effect."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from concept_erasure import LeaceEraser
from studies import Project, only, tiny_study

from anchorprobe import Run
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.trace import Trace
from anchorprobe.experiments.causal import erasure
from anchorprobe.experiments.patching import Donors
from anchorprobe.study.registry import load_registry
from anchorprobe.tables.claims import judge_claims
from anchorprobe.tables.rows import study_table

NAMES = ["behaviour", "steering", "erasure", "tracing"]


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("causal")
    project = Project(folder, tiny_study(folder, samples=120), warm)
    project.config |= {"experiments": only(*NAMES) | {"tracing_step": 1}, "probe": {"c": [0.1]}, "seed": 1}
    project.run(draw=True)
    project.loaded = Run.load(project.results / "runs/one/mine")
    project.model = project.loaded.engine("cpu").model
    project.measured = {name: pd.read_parquet(project.loaded.folder / f"experiments/{name}.parquet") for name in NAMES}
    return project


@torch.no_grad()
def answered(study, sample, cut=()):
    """The two tokens that the model writes, and the geometric mean of their probabilities."""
    ids, logs = list(sample.input_ids[: sample.prompt_length]), []
    for _ in range(2):
        last = literal_read(study.model, Trace(ids, [len(ids) - 1], cut), ["resid"])["resid"][-1, 0]
        best = study.model.lm_head(study.model.model.norm(last)).log_softmax(0).max(0)
        ids, logs = [*ids, int(best.indices)], [*logs, float(best.values)]
    return study.loaded.tokenizer.decode(ids[-2:]), 100 * np.exp(np.mean(logs))


def test_behaviour_has_the_answers_of_a_literal_cut(study):
    rows, test = study.measured["behaviour"].set_index(["condition", "id"]), study.loaded.test.set_index("id")
    assert rows.loc["untouched"].response.equals(test.response) and not rows.loc["untouched"].changed.any()
    assert list(rows.loc["untouched"].correct) == list(test.correct)
    for condition, column in [("question", "question_tokens"), ("random", "control_tokens")]:
        whole = rows.loc[condition][rows.loc[condition].response.str.count(" ") == 1][:8]
        assert list(whole.response) == [
            answered(study, one, one[column])[0] for _, one in test.loc[whole.index].iterrows()
        ]
        assert whole.changed.any()


def test_steering_equals_a_hook_with_a_direction_from_the_training_rows(study):
    run, rows = study.loaded, study.measured["steering"].query("condition == 'probe' and dose == -2")
    train = run.activations()[run.layer, torch.tensor((run.samples.split == "train").tolist())]
    weight = run.probes.weight[run.layer]
    vector = -2 * weight / weight.norm() * (train - train.mean(0)).square().sum(1).mean().sqrt()
    for row in (rows := rows[rows.response.str.count(" ") == 1][:8]).itertuples():
        sample = run.test.set_index("id").loc[row.id]

        def steer(module, inputs, output, first=sample.prompt_length - 1):
            output[:, first:] += vector

        with study.model.model.layers[run.layer].mlp.register_forward_hook(steer):
            assert answered(study, sample) == (row.response, pytest.approx(row.confidence, abs=0.01))
    assert rows.changed.any()


def test_the_eraser_is_the_packages_and_leaves_the_classes_one_mean(study):
    draw = torch.Generator().manual_seed(0)
    labels = torch.arange(200) % 2 == 0
    hidden = torch.randn(200, 8, generator=draw) @ torch.randn(8, 8, generator=draw) + labels[:, None] + 5
    remove, shift = erasure.eraser(hidden, labels, 0)
    erased = shift.change(remove.change(hidden))
    expected = LeaceEraser.fit(hidden.double(), labels.double(), constrain_cov_trace=False)(hidden.double()).float()
    torch.testing.assert_close(erased, expected, atol=1e-4, rtol=1e-4)
    assert (erased[labels].mean(0) - erased[~labels].mean(0)).norm() < 1e-4

    logits = study.measured["erasure"].dropna(subset="layer").pivot(index=["layer", "id"], columns="condition").logit
    assert set(logits.index.get_level_values("id")) == set(study.loaded.test.id)
    assert (logits.erased - logits.untouched).loc[2].abs().max() > 0.01


def test_tracing_equals_a_hook(study):
    run, rows = study.loaded, study.measured["tracing"].query("condition == 'question' and patched_layer == 0")
    sample = next(run.test[run.test.id == rows.id.iloc[0]].itertuples())
    swap, read = Donors(run.samples.query("split == 'train'"), 1).exact_swap(sample), sample.answer_tokens[-1:]
    swapped = Trace([swap.get(at, token) for at, token in enumerate(sample.input_ids)], read)
    keys = list(sample.question_tokens)
    clean = literal_read(study.model, Trace(sample.input_ids, keys), ["resid"])["resid"][0]

    def patch(module, inputs, output):
        output[0, keys] = clean

    with study.model.model.layers[0].register_forward_hook(patch):
        expected = run.probes.logits(literal_read(study.model, swapped, [run.site])[run.site])[run.layer, 0]
    found = rows[(rows.id == sample.id) & (rows.place == "key words")].iloc[0]
    assert found.logit_patched == pytest.approx(float(expected), abs=1e-3)
    assert abs(found.logit_patched - found.logit_swapped) > 0.01


def made_up(name, effect, control):
    """400 samples, in which the intervention and its control each have an effect or none."""
    draw, ids = np.random.default_rng(0), pd.Index(np.arange(400).astype(str), name="id")
    is_q, correct, noise = draw.random(400) < 0.5, draw.random(400) < 0.5, lambda: draw.normal(size=400)

    def rows(condition, **columns):
        return pd.DataFrame({"condition": condition, **columns}, ids)

    def answers(condition, changed, **more):
        return rows(condition, changed=draw.random(400) < changed, correct=correct, **more)

    if name == "behaviour":
        parts = [answers("untouched", 0), answers("question", 0.2 + 0.6 * effect * is_q), answers("random", 0.2)]
    elif name == "steering":
        number, parts = np.arange(400) % 10, []
        slopes = {
            "untouched": 0,
            "probe": effect,
            "class_means": 0,
            "random": control * 2 * draw.normal(size=10)[number],
        }
        for condition, slope in slopes.items():
            for dose in [np.nan] if condition == "untouched" else [-1, 1]:
                push = slope * np.nan_to_num(dose)
                outcome = {"confidence": 50 - push + noise(), "correct": noise() > push, "refused": noise() < push}
                parts.append(rows(condition, dose=dose, direction=number, **outcome))
    elif name == "erasure":
        signals = {("erased", 0): 2 * control, ("erased", 1): 2 * control + 2 * effect, ("shuffled", 0): 2}
        parts = [
            rows(condition, layer=layer, role=["erased", "best_later"][layer], logit=noise() + signal * ~correct)
            for (condition, layer), signal in signals.items()
        ]
        parts += [answers("erased", 0.2 + 0.4 * effect, role="answer"), answers("shuffled", 0.2, role="answer")]
    else:
        keys = {"place": "all later tokens", "patched_layer": 0, "logit_clean": (clean := noise()), "logit_swapped": 0}
        sizes = {"question": effect, "unrelated": effect * control}
        parts = [rows(condition, logit_patched=size * clean + noise(), **keys) for condition, size in sizes.items()]
    best = pd.DataFrame({"anchor": np.where(is_q, "Q", "A"), "said_right": True, "matched": True}, ids)
    return SimpleNamespace(
        **{
            "paths": SimpleNamespace(model="m", dataset="d", setup=""),
            "site": "mlp",
            "token": "answer_last",
            "layer": 1,
        },
        probe_tested_on=100,
        **{"groups": ids.to_series(), "best": best, "samples": rows("", correct=correct), "measured": pd.concat(parts)},
    )


@pytest.mark.parametrize("name", NAMES)
def test_each_claim_and_control_comes_out_both_ways(name):
    experiment = load_registry().experiments[name]

    def verdicts(effect, control):
        table = study_table(experiment.estimates, [made_up(name, effect, control)], 20)
        judged = judge_claims([(name, claim) for claim in experiment.claims], {name: table}, ["m"])
        return [set(judged.verdict[judged.test == test]) for test in ("paper", "control")]

    assert verdicts(1, 0) == [{"supported"}] * 2
    assert verdicts(0, 1) == [{"not supported"}] * 2
    if name != "behaviour":  # whose criterion has its control in it
        assert verdicts(1, 1) == [{"supported"}, {"not supported"}]

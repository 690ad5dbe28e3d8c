"""The rivals' passes against literal ones. `python -m benchmarks.detectors` has lm-polygraph's scores."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from tiny import save_entailment, tiny_model

from anchorprobe import Engine
from anchorprobe.detectors.passes.attention import features
from anchorprobe.detectors.passes.sampling import eigenscore, meaning_classes, semantic_entropy
from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.model.isolation import using_attention


@pytest.mark.parametrize("batch_tokens", [9, 2048])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_attention_features_equal_those_of_whole_attention_maps(family, batch_tokens):
    model, draw = tiny_model(family), np.random.default_rng(0)
    rows = [
        {"ids": [5, 6, 7, 8, *draw.integers(4, 40, size).tolist()], "prompt_length": size} for size in (8, 15, 11, 8)
    ]
    found = features(Engine(model, batch_tokens), rows)
    for number, row in enumerate(rows):
        with using_attention(model, "eager"), torch.no_grad():
            maps = torch.cat(model(torch.tensor([row["ids"]]), output_attentions=True).attentions)
        size, prompt = len(row["ids"]), row["prompt_length"]
        laplacian = torch.diag_embed(maps.sum(-2) / torch.arange(size, 0, -1)) - maps
        eigenvalues = torch.linalg.eigvals(laplacian.double()).real.sort(descending=True).values[..., :10]
        torch.testing.assert_close(found["eigenvalues"][number], eigenvalues.float(), atol=1e-4, rtol=0)
        means = [
            (maps[:, :, at, :prompt].mean(-1), maps[:, :, at, prompt : at + 1].mean(-1)) for at in range(prompt, size)
        ]
        ratios = torch.stack([context / (context + new) for context, new in means]).mean(0)
        torch.testing.assert_close(found["lookback"][number], ratios, atol=1e-4, rtol=0)
        previous = maps[len(maps) // 3, :, prompt:, prompt:].diagonal(-1, 1, 2)
        torch.testing.assert_close(
            found["previous"][number, 0, :3], previous[previous.mean(1).argmax()], atol=1e-4, rtol=0
        )


def test_sampled_tokens_follow_the_models_distribution_in_any_batch():
    model, prompts = tiny_model("llama"), [[5, 6, 7]] * 3000
    uniforms, recorded = (
        torch.rand(3000, 3, generator=torch.Generator().manual_seed(0)),
        ActivationCache([], lambda _: False),
    )
    drawn = Engine(model).generate_with_cache(prompts, 2, lambda _: False, recorded, uniforms)
    assert Engine(model, 4).generate_with_cache(prompts[:20], 2, lambda _: False, None, uniforms[:20]) == drawn[:20]
    with torch.no_grad():
        log_p = model(torch.tensor([[5, 6, 7, drawn[1][0]]])).logits[0, 2:].log_softmax(-1)
    shares = torch.tensor([ids[0] for ids in drawn]).bincount(minlength=log_p.shape[1]) / len(drawn)
    torch.testing.assert_close(shares, log_p[0].exp(), atol=0.025, rtol=0)
    torch.testing.assert_close(recorded.ratings([(1, 0), (1, 1)])[:, 0], log_p[[0, 1], drawn[1]], atol=1e-4, rtol=0)


def test_answers_are_one_meaning_only_if_they_entail_each_other():
    def entails(pairs):
        return [float(set(hypothesis.split()) <= set(premise.split())) for premise, hypothesis in pairs]

    answers = [["a b", "a", "b a", "A", "c"], ["x", "x"]]
    assert meaning_classes(["Q?", "R?"], answers, entails) == [[0, 1, 0, 1, 4], [0, 0]]
    assert semantic_entropy(np.log([0.25, 0.25, 0.5]), [0, 0, 2]) == pytest.approx(np.log(2))
    spread = torch.randn(5, 16, generator=torch.Generator().manual_seed(0))
    assert eigenscore(spread) > eigenscore(spread[:1].expand(5, -1)) + 5


def test_a_study_compares_them_and_ranks_answers_to_the_same_question(project):
    project.config["detectors"] = {
        "seeds": 1,
        "pr": False,
        "sampling": True,
        "sampled_answers": 6,
        "entailment": save_entailment(project.folder / "nli"),
    }
    project.run("detectors")
    means = pd.read_csv(project.results / "tables/detection_mean.csv").set_index("method")
    assert list(means.passes[["combined", "rauq", "lapeigvals", "lookback", "eigenscore"]]) == [1, 2, 2, 2, 7]
    run = project.results / "runs/one/mine"
    sampled = pd.read_parquet(run / "sampled.parquet").merge(pd.read_parquet(run / "samples.parquet"), on="id")
    assert means.auroc.semantic_entropy == pytest.approx(
        100 * roc_auc_score(~sampled.correct, sampled.semantic_entropy)
    )
    assert means.gain_best_rival.combined == pytest.approx(
        means.auroc.combined - means.auroc[means.best_rival.combined]
    )
    scores = pd.read_parquet(run / "within_question.parquet").query("method == 'combined'")
    each = [roc_auc_score(~rows.correct, rows.score) for _, rows in scores.groupby("id") if rows.correct.nunique() == 2]
    table = pd.read_csv(project.results / "tables/within_question.csv").set_index("method")
    assert table.auroc.combined == pytest.approx(100 * np.mean(each)) and table.questions.combined == len(each) > 5

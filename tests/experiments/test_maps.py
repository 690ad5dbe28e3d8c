"""The maps by window and by head, against the literal procedure."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from studies import ROOT, Project, blocks, only, tiny_study

import anchorprobe
from anchorprobe import AnchorprobeError, Run
from anchorprobe.engine.literal import literal_read
from anchorprobe.experiments import heads, windows
from anchorprobe.study.reading import study_of

FOLDER = "results/runs/smollm2-135m/cities"  # as in the manual


@pytest.fixture(scope="module", params=["before", "after"])
def study(tmp_path_factory, warm, request):
    folder = tmp_path_factory.mktemp("maps")
    config = tiny_study(folder, samples=120) | {"results_dir": "results", "knockout": {"softmax": request.param}}
    config |= {"models": {"smollm2-135m": config["models"]["one"]}, "datasets": {"cities": config["datasets"]["mine"]}}
    config["probe"] = {"sites": ["resid", "mlp"], "c": [0.1]}
    options = {"window_layers": 1, "window_step": 1, "heads_confirmed": 3, "fewest": 5}
    config["experiments"] = only("windows", "heads") | options
    config["detectors"] = request.param == "before" and {"seeds": 1, "pr": False, "p_true": False}
    project = Project(folder, config, warm)
    project.run(draw=request.param == "before")
    project.loaded = Run.load(folder / FOLDER)
    project.model = project.loaded.engine("cpu").model
    return project


def literal_logit(study, trace):
    run = study.loaded
    return float(run.probes.logits(literal_read(study.model, trace, [run.site])[run.site])[run.layer, 0])


def test_the_maps_are_off_unless_they_are_named():
    for switch in (True, {}):
        study = study_of({"models": {"m": {"id": "a/b"}}, "datasets": {"cities": {}}, "experiments": switch})
        assert not {"windows", "heads", "passages"} & {one.name for one in study.chosen_experiments}


def test_each_window_and_route_is_the_literal_cut(study):
    run, measured = study.loaded, pd.read_parquet(study.folder / FOLDER / "experiments/windows.parquet")
    sample = run.test.iloc[0]
    subject, last = list(sample.subject_tokens), sample.prompt_length - 1
    queries = {"question": range(subject[-1] + 1, last), "last token": [last], "answer": sample.answer_tokens}
    rows = measured[
        (measured.id == sample.id) & (measured.condition == "question") & measured.route.str.startswith("subj")
    ]
    assert len(rows) == 3 * (run.layer + 1) and rows.lost.abs().max() > 0.01
    for row in rows.itertuples():
        trace = run.trace(sample.id, subject, layers=[row.first_layer], queries=queries[row.route.split(" → ")[1]])
        assert row.logit_after == pytest.approx(literal_logit(study, trace), abs=1e-3)
    for route, _, cut, _ in (one for one in windows.routes(sample, 0) if one[1] == "random"):
        assert set(cut) <= set(sample.control_tokens) and len(cut) == len(sample[f"{route.split()[0]}_tokens"])
    assert windows.windows(6, 4, 2) == [range(4), range(2, 6), range(3, 7)] and windows.windows(1, 4, 2) == [range(2)]


def test_heads_are_ranked_on_validation_rows_and_confirmed_by_literal_cuts_on_test_rows(study):
    run, measured = study.loaded, pd.read_parquet(study.folder / FOLDER / "experiments/heads.parquet")
    splits = measured.id.map(run.samples.set_index("id").split).groupby(measured.kind).unique().map(list)
    assert splits.to_dict() == {"attribution": ["validation"], "single": ["test"], "together": ["test"]}
    ranked = (
        measured.query("kind == 'attribution' and condition == 'question'").groupby(["head_layer", "head"]).lost.mean()
    )
    sample, order = run.test.iloc[0], [tuple(map(int, head)) for head in ranked.nlargest(3).index]
    own = measured[(measured.id == sample.id) & (measured.condition == "top")]
    for (layer, head), row in zip(order, own[own.kind == "single"].itertuples(), strict=True):
        trace = run.trace(sample.id, sample.question_tokens, layers=[layer], heads=[head])
        assert row.logit_after == pytest.approx(literal_logit(study, trace), abs=1e-3)
    whole = run.knockouts.query(f"id == '{sample.id}' and condition == 'question' and layer == {run.layer}")
    assert own.logit_after.iloc[-1] == pytest.approx(whole.logit_after.item(), abs=1e-3)  # all heads together
    assert "Top heads for half the effect" in (study.results / "report.html").read_text()


def test_agreement_and_the_count_of_heads_come_out_both_ways():
    noise = np.random.default_rng(0).normal(0, 0.1, (80, 6))
    assert heads._agreement(np.arange(6.0), pd.DataFrame(np.arange(6.0) + noise)).ci_low == pytest.approx(1)
    assert heads._agreement(np.arange(6.0), pd.DataFrame(noise)).ci_low < 0
    counts = heads.ladder(12, halves=True)
    assert counts == [1, 2, 3, 4, 6, 8, 12] and heads.ladder(8, halves=False) == [1, 2, 4, 8]
    curve = pd.DataFrame(np.array([1, 2, 6, 7, 8, 9, 10]) + noise[:, :1], columns=counts)
    assert heads._heads_for_half(curve).value == 3 and np.isnan(heads._heads_for_half(-curve).value)


def test_a_run_opens_at_the_studys_first_site_and_its_tensors_give_its_knockouts(study):
    run = study.loaded
    assert (run.site, run.token) == ("resid", "answer_last") and Run.load(run.folder, site="mlp").site == "mlp"
    stored = run.knockouts.query("condition == 'question'").pivot(index="layer", columns="id")
    before, after = (
        torch.tensor(stored[name][run.test.id].to_numpy()).float() for name in ("logit_before", "logit_after")
    )
    torch.testing.assert_close(run.probes.logits(run.activations()[:, run.test.index]), before, atol=1e-4, rtol=0)
    torch.testing.assert_close(run.probes.logits(run.activations("question")), after, atol=1e-4, rtol=0)
    for wrong, message in [
        (lambda: Run.load(study.results), "Give a folder like"),
        (lambda: Run.load(run.folder, token="final"), "has no knockout at SITE.final"),
        (lambda: run.activations("context"), "no condition 'context'"),
        (lambda: run.trace("nobody"), "no usable sample"),
    ]:
        with pytest.raises(AnchorprobeError, match=message):
            wrong()


def test_the_reference_and_the_notebook_run(study, monkeypatch):
    monkeypatch.chdir(study.folder)
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = json.loads((ROOT / "examples/notebook.ipynb").read_text())["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names := {})
    test = names["test"]
    assert names["lens"][-1].argmax() == names["answers"][1][0] and names["answers"][0] != names["answers"][2]
    whole = study.loaded.knockouts.query(f"condition == 'question' and layer == {study.loaded.layer}").set_index("id")
    np.testing.assert_allclose(names["logits"][:, 1], whole.logit_after[test.id], atol=1e-3)

    page = ROOT / "docs/api.md"
    assert set(re.findall(r"^## `(\w+)`", page.read_text(), re.MULTILINE)) == set(anchorprobe.__all__)
    if study.config["detectors"]:
        exec("\n".join(blocks(page, "python")), names := {})
        assert names["hidden"].shape[:3] == (3, 3, 1) and names["scores"].p_hallucination.between(0, 1).all()

"""The whole workflow finds the pathways that were planted, and none where none was."""

import pandas as pd
import pytest
from planted import planted_questions, save_planted
from studies import Project, tiny_study
from tiny import write_jsonl


@pytest.fixture(scope="module")
def planted(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("planted")
    project = Project(folder, tiny_study(folder), warm)
    project.config |= {
        "samples": 500,
        "models": {wiring: {"id": save_planted(folder / wiring, wiring)} for wiring in ("two", "answer", "noise")},
        "datasets": {"mine": {"path": write_jsonl(folder / "planted.jsonl", planted_questions(700))}},
        "prompt": {"max_new_tokens": 1},
        "probe": {"c": [10]},
        "experiments": True,
    }
    controls = ["knockouts", "stability", "verdicts", "shuffled"]
    project.run("tables", "claims", *controls)
    return project


def table(project, name, model):
    return pd.read_csv(project.results / f"tables/{name}.csv").query(f"model == '{model}'")


def verdicts(project, model, test="paper"):
    return table(project, "claims", model).query(f"test == '{test}'").set_index("claim").verdict.to_dict()


def test_every_samples_pathway_is_recovered(planted):
    knockout = pd.read_parquet(planted.results / "runs/two/mine/mlp.answer_last/knockout.parquet")
    exact, control = (knockout[knockout.condition == condition] for condition in ("question", "random"))
    assert list(exact.anchor) == [name[0] for name in exact.id] and set(exact.anchor) == {"Q", "A"}
    assert set(control.anchor) == {"A"}


def test_the_planted_claims_are_supported_and_no_others(planted):
    unplanted = {"accuracy", "refusals"}
    found = verdicts(planted, "two")
    assert found.pop("mop") == found.pop("pr") == "not run"
    assert found == {claim: "not supported" if claim in unplanted else "supported" for claim in found}
    beyond_the_verdict = verdicts(planted, "two", "control")
    assert {beyond_the_verdict[claim] for claim in set(beyond_the_verdict) - unplanted - {"mop", "pr"}} == {"supported"}


def test_the_controls_show_what_was_planted(planted):
    flips = table(planted, "knockouts", "two").query("best and measure == 'flip_rate'").set_index("condition").value
    assert flips.subject == flips.question > 30 and flips.property == 0
    assert table(planted, "stability", "two").query("measure == 'kappa'").value.eq(1).all()
    with_verdict = table(planted, "verdicts", "two").set_index("measure").loc["kappa_with_verdict"]
    assert with_verdict.ci_low < 0 < with_verdict.ci_high
    auroc = table(planted, "shuffled", "two").query("best and measure == 'auroc'").set_index("condition")
    assert auroc.value.true_labels == 100 and auroc.ci_low.shuffled_labels < 50 < auroc.ci_high.shuffled_labels
    saliency = pd.read_parquet(planted.results / "runs/two/mine/experiments/saliency.parquet").query(
        "target == 'answer'"
    )
    by_pathway = saliency.groupby(saliency.id.str[0]).sensitivity
    assert by_pathway.min().Q > 1 and by_pathway.max().A < 1e-3


def test_no_pathway_is_found_where_nothing_flows_from_the_question(planted):
    found = verdicts(planted, "answer")
    assert [claim for claim, verdict in found.items() if verdict == "supported"] == ["probe"]
    assert (found["knockout"], found["self_awareness"]) == ("not supported", "too few samples")
    assert table(planted, "delta_p", "answer").query("anchor == 'Q'").n.eq(0).all()


def test_no_truth_is_found_in_noise(planted):
    found = verdicts(planted, "noise")
    assert "supported" not in {found[claim] for claim in ("probe", "accuracy", "popularity", "refusals")}

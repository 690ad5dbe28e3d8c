"""The whole workflow finds the pathways that were planted, and none where none was."""

import pandas as pd
import pytest
from planted import planted_questions, save_planted
from studies import Project, tiny_study
from tiny import write_jsonl

WIRINGS = ("two", "question", "answer", "noise")


@pytest.fixture(scope="module")
def planted(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("planted")
    project = Project(folder, tiny_study(folder), warm)
    project.config |= {
        "samples": 500,
        "models": {wiring: {"id": save_planted(folder / wiring, wiring)} for wiring in WIRINGS},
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


def test_two_groups_are_found_with_their_share_only_where_there_are_two(planted):
    def tested(model):
        rows = table(planted, "bimodality", model)
        return rows.query("measure == 'two_pathways' and condition == 'question' and subset == 'all'").iloc[0]

    two, flips = tested("two"), table(planted, "summary", "two").q_share.item()
    assert two.p_value < 0.01 and two.ci_low < flips < two.ci_high and two.q_kept < 0.1 and two.a_kept > 0.9

    # One pathway gives the same picture of a Q and an A curve, and is not taken for two.
    curves = table(planted, "delta_p", "question").query("condition == 'question' and layer == 1").set_index("anchor")
    assert curves.n.min() > 30 and curves.delta_p.Q < curves.delta_p.A - 20
    found = verdicts(planted, "question")
    assert (found["knockout"], found["two_groups"]) == ("supported", "not supported") and tested("question").power > 0.8


def test_no_pathway_is_found_where_nothing_flows_from_the_question(planted):
    found = verdicts(planted, "answer")
    assert [claim for claim, verdict in found.items() if verdict == "supported"] == ["probe"]
    assert (found["knockout"], found["self_awareness"]) == ("not supported", "too few samples")
    assert table(planted, "delta_p", "answer").query("anchor == 'Q' and condition == 'question'").n.eq(0).all()


def test_no_truth_is_found_in_noise(planted):
    found = verdicts(planted, "noise")
    assert "supported" not in {found[claim] for claim in ("probe", "accuracy", "popularity", "refusals")}

"""A study with the user's own groups and columns, from its file to its tables."""

import pandas as pd
import pytest
from studies import Project, only, rules_of, tiny_study
from tiny import WORDS, made_up_questions, write_jsonl

from anchorprobe import cli
from anchorprobe.stats.estimates import share

VALUES = ["=left", "007", "$right$"]


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """Each fact has four wordings, which differ only in their last word."""
    folder = tmp_path_factory.mktemp("design")
    project = Project(folder, tiny_study(folder, samples=400), warm)
    rows = [
        row | {"question": f"{row['question']} {word}", "subject": "", "fact": fact, "Kind": VALUES[fact % 3]}
        for fact, row in enumerate(made_up_questions(100))
        for word in WORDS[:4]
    ]
    project.config["datasets"]["mine"] = {
        "path": write_jsonl(folder / "facts.jsonl", rows),
        "columns": {"group": "fact"},
    }
    project.config |= {"by": "kind", "experiments": only("verdicts", "bimodality"), "probe": {"c": [0.1]}}
    project.config["detectors"] = {"seeds": 1, "pr": False, "p_true": False, "attention": False}
    project.run(draw=True)
    return project


def table(study, name):
    return pd.read_csv(study.results / f"tables/{name}.csv", dtype={"by_value": str})


@pytest.fixture(scope="module")
def tested(study):
    samples = pd.read_parquet(study.results / "runs/one/mine/samples.parquet")
    assert samples.groupby("group").split.nunique().max() == 1 and samples.group.nunique() == 100
    knockout = pd.read_parquet(study.results / "runs/one/mine/mlp.answer_last/knockout.parquet")
    return knockout.query("condition == 'question'").merge(samples[["id", "group", "Kind"]], on="id")


def test_the_tables_count_groups_and_not_rows(study, tested):
    best = tested[tested.layer == table(study, "summary").best_layer[0]]
    accuracy = table(study, "by/summary").query("measure == 'accuracy' and by_value == '007'").iloc[0]
    rows = best.correct[best.Kind == "007"]
    assert (accuracy.n, accuracy.value) == pytest.approx((len(rows), 100 * rows.mean()))
    assert accuracy.ci_high - accuracy.ci_low > share(rows).ci_high - share(rows).ci_low
    assert accuracy.too_few and len(rows) >= 20
    assert table(study, "bimodality").query("measure == 'two_pathways'").smallest.max() <= best.group.nunique()


def test_tables_figure_and_report_are_broken_down(study, tested):
    curves = table(study, "by/delta_p").query("condition == 'question'")
    assert set(curves.by_value) == set(table(study, "by/detection").by_value) == {"'=left", "007", "$right$"}
    for row in curves.query("by_value == '007'").itertuples():
        own = tested.query(f"Kind == '007' and layer == {row.layer} and anchor == '{row.anchor}'").delta_p
        assert (row.n, row.delta_p) == pytest.approx((len(own), own.mean()), nan_ok=True)
    assert len(pd.read_csv(study.results / "figures/by/main.csv")) == len(curves)
    assert "The test rows by kind" in (study.results / "report.html").read_text()


def test_another_column_reruns_only_the_breakdown_and_an_unknown_one_is_named(study):
    project = Project(study.folder, study.config | {"by": "fact"}, study.warm)
    assert rules_of(project.run()) == {"breakdown", "breakdown_figure", "report"}
    project.config["by"] = "kinds"
    project.run(succeeds=False)
    assert "no dataset has a column 'kinds'. Did you mean 'Kind'?" in project.output


def test_score_reads_a_tools_responses_and_refuses_passages_that_it_cannot_read(study, tmp_path):
    row = {
        "question": "What is the colour of Badania?",
        "answer": "kefer",
        "ground_truth": "badan",
        "contexts": ["A b."],
    }
    source, output = write_jsonl(tmp_path / "ragas.jsonl", [row]), tmp_path / "out.csv"
    command = ["score", str(study.results / "detectors/one/mine"), source, "-o", str(output)]
    with pytest.raises(SystemExit, match=r"has passages in 'contexts'.*--column context=false"):
        cli.main(command)
    cli.main([*command, "--column", "context=false"])
    assert pd.read_csv(output).exact_answer[0] == "kefer"

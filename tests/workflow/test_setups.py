"""A set-up gives what a study of its own would, and shares every file that it does not change."""

import re

import pandas as pd
import pytest
from studies import Project, rules_of, tiny_study

from anchorprobe import AnchorprobeError, Run, cli
from anchorprobe.study.reading import study_of

SETUPS = {
    "again": {"splits": {"seed": 1}},
    "bare": {"prompt": {"style": "bare"}},
    "paper": {"probe": {"recipe": "plain"}, "knockout": {"softmax": "after"}},
    "bare_resid": {"prompt": {"style": "bare"}, "probe": {"sites": ["resid"]}},
}
MEASURES = ["auroc", "accuracy", "q_share", "control_share", "excess"]


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("set+ups")
    project = Project(folder, tiny_study(folder, samples=160), warm)
    project.config |= {"results_dir": "a+b", "probe": {"c": [0.1]}, "setups": SETUPS}
    project.config["figures"] = {"main": {}, "each": {"setups": ["main", "again", "bare_resid"]}}
    project.jobs = project.run()
    return project


@pytest.fixture(scope="module")
def table(study):
    return pd.read_csv(study.results / "tables/setups.csv")


def test_a_set_up_has_only_the_jobs_that_it_changes(study):
    def own(name):
        return rules_of(job.replace(f"+{name}", "") for job in study.jobs if re.search(rf"\+{name}($|/)", job))

    from_probes = {"probes", "activations", "knockout", "claims"}
    assert own("paper") == from_probes
    assert own("again") == from_probes | {"questions", "label", "features", "curves"}
    assert own("bare") == from_probes | {"prompts", "generate", "exact_tokens", "label", "features"}
    assert own("bare_resid") == from_probes | {"features", "curves"}
    assert "> 0 rows to do" in (study.results / "logs/features/one/mine+again.log").read_text()
    assert study.run() == set()


@pytest.mark.parametrize("name", ["again", "paper", "bare_resid"])
def test_a_set_up_equals_a_study_of_its_own(study, table, name):
    config = study.config | {"setups": {}, "figures": {}, "results_dir": "own"}
    for section, changes in SETUPS[name].items():
        config[section] = ({} if "recipe" in changes else config.get(section, {})) | changes
    own = Project(study.folder, config, study.warm)
    own.run("setups")
    expected, found = pd.read_csv(own.results / "tables/setups.csv"), table[table.setup == name]
    found = found[found.measure.isin([*MEASURES, "claim"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(found.assign(setup="main"), expected, atol=0.02, check_dtype=False)
    assert list(found.value) != list(table.value[table.setup == "main"])


def test_a_difference_is_paired_on_the_test_rows_that_both_have(study, table):
    main, again = (Run.load(study.results / "runs/one" / name) for name in ("mine", "mine+again"))
    assert list(main.samples.response) == list(again.samples.response)
    flips = [
        run.knockouts.query(f"condition == 'question' and layer == {run.layer}").set_index("id").flipped * 100.0
        for run in (again, main)
    ]
    paired, row = (flips[0] - flips[1]).dropna(), table.query("setup == 'again' and measure == 'q_share_minus_main'")
    assert 0 < len(paired) < len(main.test) and (row.n.item(), row.value.item()) == (
        len(paired),
        pytest.approx(paired.mean()),
    )


def test_a_set_ups_run_is_opened_with_the_files_that_it_shares(study):
    main, paper = (Run.load(study.results / "runs/one" / name) for name in ("mine", "mine+paper"))
    assert paper.activations().equal(main.activations()) and not paper.activations("question").equal(
        main.activations("question")
    )
    assert main.trace(main.test.id.iloc[0]).renormalise and not paper.trace(main.test.id.iloc[0]).renormalise


def test_figure_and_report_show_each_set_up(study):
    drawn = pd.read_csv(study.results / "figures/each.csv")
    assert dict(drawn[["setup", "site"]].values) == {"main": "mlp", "again": "mlp", "bare_resid": "resid"}
    own = drawn[drawn.setup == "main"].drop(columns="setup")
    pd.testing.assert_frame_equal(own, pd.read_csv(study.results / "figures/main.csv"), check_dtype=False)
    page = (study.results / "report.html").read_text()
    assert all(f"Under {name}" in page for name in SETUPS) and "tables/setups.csv" in page


def test_activations_are_freed_only_when_every_set_up_has_read_them(study, table):
    lean = Project(study.folder, study.config | {"results_dir": "lean", "keep_activations": False}, study.warm)
    lean.run()
    assert not list(lean.results.rglob("shard-*.safetensors")) and lean.run() == set()
    pd.testing.assert_frame_equal(pd.read_csv(lean.results / "tables/setups.csv"), table, atol=0.02)


BASE = {"models": {"m": {"id": "a/b", "prompt": {"style": "chat", "system": "Be brief."}}}, "datasets": {"nq": {}}}


def test_a_set_ups_prompt_holds_for_a_model_with_its_own():
    prompt = study_of(BASE | {"setups": SETUPS}).under("+bare").prompt_for("m")
    assert (prompt.style, prompt.system) == ("bare", "Be brief.")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"setups": {"a": {"split": {}}}}, "setups.a: unknown key 'split'. Did you mean 'splits'"),
        ({"setups": {"a": {"splits": {"sede": 1}}}}, "setups.a: splits: unknown key 'sede'. Did you mean 'seed'"),
        ({"setups": {"a": {"splits": {"test": 0.9}}}}, "setups.a: splits: validation and test must add up"),
        ({"setups": {"main": {}}}, "has this name"),
        ({"setups": {"plain": {}}, "robustness": True}, "has this name"),
        ({"setups": SETUPS, "figures": {"f": {"setups": ["agian"]}}}, "Did you mean 'again'"),
        ({"setups": SETUPS, "figures": {"f": {"setups": ["bare_resid"], "site": "mlp"}}}, "does not probe mlp"),
        ({"experiments": ["knockout"]}, "Did you mean 'knockouts'"),
    ],
)
def test_a_mistake_is_named(config, message):
    with pytest.raises(AnchorprobeError, match=message):
        study_of(BASE | config)


def test_check_names_a_server_that_only_a_set_up_would_contact(project, capsys, monkeypatch):
    project.config["setups"] = {"judged": {"labels": {"judge": {"url": "http://localhost:9/v1", "model": "m"}}}}
    project.command()
    monkeypatch.chdir(project.folder)
    cli.main(["check", "--configfile", "study.yaml"])
    assert "'http://localhost:9/v1', the judge" in capsys.readouterr().out

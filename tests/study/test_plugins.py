"""A user's own experiments and detector methods, through the example that ships."""

import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from studies import ROOT, Project, rules_of, tiny_study
from transformers import AutoModelForCausalLM

from anchorprobe import AnchorprobeError, Detector, Probes, Trace, cli, plugin
from anchorprobe.config.files import read_config
from anchorprobe.engine.literal import literal_read
from anchorprobe.study.reading import parse_study

EXAMPLE = ROOT / "examples/plugin"
SOURCE = (EXAMPLE / "my_plugin.py").read_text()
MINIMAL = {"models": {"m": {"id": "a/b"}}, "datasets": {"cities": {}}}


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """A copy of the example, with a tiny model and made-up questions."""
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("plugin") / "my copy")
    tiny = {key: value for key, value in tiny_study(folder, 120).items() if key not in ("experiments", "detectors")}
    project = Project(folder, read_config(folder / "study.yaml") | tiny, warm)
    project.config["experiments"]["fewest"] = 5
    project.run()
    return project


@pytest.fixture
def copy(study, tmp_path):
    return Project(shutil.copytree(study.folder, tmp_path / "again"), study.config | {}, study.warm)


@pytest.fixture(scope="module")
def tested(study):
    return pd.read_parquet(study.results / "runs/one/mine/samples.parquet").query("split == 'test' and excluded.isna()")


def test_its_experiment_gets_a_table_a_figure_a_claim_and_a_place_in_the_report(study, tested):
    run, model = (
        study.results / "runs/one/mine",
        AutoModelForCausalLM.from_pretrained(study.config["models"]["one"]["id"]),
    )
    last, sample = pd.read_parquet(run / "experiments/edges.parquet").query("condition == 'last'"), tested.iloc[0]
    hidden = literal_read(
        model, Trace(sample.input_ids, sample.answer_tokens[-1:].tolist(), sample.question_tokens[-1:]), ["mlp"]
    )
    expected = Probes.load(run / "mlp.answer_last/probes.safetensors").logits(hidden["mlp"])[:, 0].sigmoid()
    np.testing.assert_allclose(last.p_after[last.id == sample.id], expected, atol=1e-4)
    drawn = pd.read_csv(study.results / "figures/experiments/edges.csv").query("condition == 'last'")
    np.testing.assert_allclose(drawn.value, 100 * last.groupby("layer").flipped.mean())
    assert pd.read_csv(study.results / "tables/claims.csv").set_index("claim").n["edges"] == len(tested)
    page = (study.results / "report.html").read_text()
    assert all(text in page for text in ("The edges of the key words", "matters more", "Activation norms"))


def test_its_method_is_compared_saved_and_offered_only_to_a_caller_who_names_the_plugin(study, tested, tmp_path):
    folder, file = study.results / "detectors/one/mine", tmp_path / "mine.py"
    before = set(sys.modules)
    plain = Detector.load(folder)
    assert "norms" not in plain.methods and not any("anchorprobe_plugin" in name for name in set(sys.modules) - before)
    with pytest.raises(AnchorprobeError, match=r"no method 'norms'.*plugins=\[FILE\]"):
        plain.score("Who?", method="norms")

    file.write_text(SOURCE)
    p = Detector.load(folder, plugins=[file]).score(tested.question, method="norms").p_hallucination
    np.testing.assert_allclose(
        p,
        pd.read_parquet(study.results / "runs/one/mine/methods/norms.parquet").query("split == 'test'").p_hallucination,
        atol=1e-4,
    )
    for table in ("detection", "transfer"):
        stated = pd.read_csv(study.results / f"tables/{table}.csv").set_index("method").auroc["norms"]
        assert stated == pytest.approx(100 * roc_auc_score(~tested.correct, p))
    tested[["question"]].to_csv(tmp_path / "q.csv", index=False)
    cli.main(
        list(
            map(
                str,
                ["score", folder, tmp_path / "q.csv", "-o", tmp_path / "o.csv", "--method", "norms", "--plugin", file],
            )
        )
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "o.csv").p_hallucination, p, atol=1e-5)


def test_a_plugin_that_has_changed_or_did_not_train_the_detector_is_named(study, tmp_path, caplog):
    (file := tmp_path / "mine.py").write_text(SOURCE + "# edited")
    Detector.load(study.results / "detectors/one/mine", plugins=file)
    assert "has changed since it fitted norms" in caplog.text
    with pytest.raises(AnchorprobeError, match="not trained with the method norms"):
        Detector.load(ROOT / "tests/stored/detector-1", plugins=file)


def test_an_edit_reruns_what_the_plugin_made_and_nothing_else(copy):
    file, before = copy.folder / "my_plugin.py", copy.tables()
    file.touch()
    assert copy.run() == set()
    file.write_text(SOURCE.replace("norm(dim=-1)", "amax(dim=-1)"))
    jobs = copy.run()
    assert rules_of(jobs) == {
        "intervene",
        "evidence",
        "plugin_method",
        "transfer",
        "detection",
        "detection_pathways",
        "claims",
        "report",
    }
    assert not copy.loaded_a_model(jobs)  # the experiment asked for the same passes
    changed = set(copy.tables()["detection.csv"].splitlines()) - set(before["detection.csv"].splitlines())
    assert [line.split(",")[2] for line in changed] == ["norms"]


@pytest.mark.parametrize(
    ("old", "new", "target", "message"),
    [
        ("run.options.edge_tokens", "1 / 0", "edges", "ZeroDivisionError"),
        ("run.options.edge_tokens", "run.knocked_out(slice(1))", "edges", ".* is not among this job's inputs"),
        (
            "def measure(run: Run) -> DataFrame:",
            "def measure(run):\n    return 1",
            "edges",
            "measure must return a pandas",
        ),
        (
            "def estimates(results: Results) -> Iterator[Row]:",
            "def estimates(results):\n    yield 1",
            "edges",
            "estimates must return",
        ),
        (
            'inputs.view(f"{inputs.site}.answer_last")',
            'inputs.view("knockout")',
            "detectors",
            '.* add "knockout" to its `needs`',
        ),
        (
            "def score(weights: Weights, inputs: Inputs) -> Tensor:",
            "def score(_, inputs):\n    return inputs.main",
            "detectors",
            "score must return scores",
        ),
    ],
    ids=["raises", "undeclared input", "no frame", "no rows", "undeclared need", "wrong shape"],
)
def test_a_fault_in_a_job_names_the_plugins_file_and_line(copy, old, new, target, message):
    (copy.folder / "my_plugin.py").write_text(SOURCE.replace(old, new))
    copy.run(target, succeeds=False)
    line = SOURCE[: SOURCE.index(old)].count("\n") + 1
    assert re.search(rf"Error: .*my_plugin.py, line {line}: {message}", copy.output) and "Traceback" not in copy.output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:", r"broken.py, line 2: SyntaxError"),
        ("\n\nimport not_installed", r"broken.py, line 3: ModuleNotFoundError"),
        ("import sys; sys.exit(0)", r"broken.py, line 1: SystemExit"),
        ("x = 1", "defines nothing new"),
        (SOURCE.replace('["model"]', '["modle"]'), r"broken.py, line \d+: .*'modle'. Did you mean 'model'"),
        (SOURCE.replace('name="edges"', 'name="../up"'), r"broken.py, line \d+: .*cannot be a name"),
        (SOURCE.replace("PositiveInt = 1", "PositiveInt"), "needs a default"),
        (SOURCE.replace('name="edges"', 'name="saliency"'), "'saliency', which is taken"),
        (SOURCE.replace('name="norms"', 'name="probe"'), "'probe', which is taken"),
        (SOURCE.replace("edge_tokens", "fewest"), "'fewest', which is taken"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_broken_plugin_is_refused_with_the_cause(tmp_path, source, message):
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises(AnchorprobeError, match=message):
        parse_study(MINIMAL | {"plugins": [str(tmp_path / "broken.py")]})


def test_an_installed_module_is_a_plugin_whose_whole_package_counts(tmp_path, monkeypatch):
    (package := tmp_path / "lab_tools").mkdir()
    (package / "__init__.py").write_text("")
    (package / "extra.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)

    def source():
        registry = parse_study(MINIMAL | {"plugins": "lab_tools.extra"}).registry
        return registry.source(registry.methods["norms"])

    before = source()
    (package / "helper.py").write_text("x = 1")
    assert source() != before
    for name, message in [("not_installed", "no installed module"), ("gone.py", "no plugin at")]:
        with pytest.raises(AnchorprobeError, match=message):
            parse_study(MINIMAL | {"plugins": [name]})


def test_its_options_are_checked_and_exist_only_with_it():
    given = MINIMAL | {"plugins": [str(EXAMPLE / "my_plugin.py")]}
    assert not parse_study(given | {"experiments": False}).chosen_experiments
    with pytest.raises(AnchorprobeError, match=r"experiments.edge_tokens: .*greater than 0"):
        parse_study(given | {"experiments": {"edge_tokens": 0}})
    with pytest.raises(AnchorprobeError, match="unknown key 'edges'"):
        parse_study(MINIMAL | {"experiments": {"edges": True}})


@pytest.mark.parametrize("name", ["generate", "p_true", "figures", "delta_p", "coverage", "claims_by_dataset"])
def test_no_experiment_can_take_the_name_of_a_rule_or_a_table(project, name):
    (project.folder / "p.py").write_text(SOURCE.replace('name="edges"', f'name="{name}"'))
    project.config["plugins"] = ["p.py"]
    project.run("--dry-run", succeeds=False)
    assert f"{name!r}, which is taken" in project.output and "Traceback" not in project.output


def test_every_public_name_exists_and_is_in_the_manual():
    manual = (ROOT / "docs/plugins.md").read_text()
    assert all(getattr(plugin, name) and re.search(rf"`{name}\b", manual) for name in plugin.__all__)

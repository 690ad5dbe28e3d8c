"""Each rule's environment has all that its jobs import."""

import ast

import pytest
from environments import ROOT, environments_of_steps, modules_of, named_in
from tiny import marked_rows, save_reader, write_jsonl

HOLD = "from environments import hold_jobs_to_their_environments as hold; hold()"
FOR_MODELS = {"accelerate", "concept_erasure", "peft", "safetensors", "sklearn", "torch", "transformers"}
OPTIONAL = {"bitsandbytes"}  # whoever has such a checkpoint is told to install it


def test_both_environments_have_every_package_that_the_library_can_import():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "src/anchorprobe").rglob("*.py"))
    packages = {name.partition(".")[0] for tree in trees for name in named_in(ast.walk(tree))} - OPTIONAL
    assert packages - modules_of("model") == set() and packages - modules_of("data") == FOR_MODELS


def test_a_job_that_imports_more_than_its_environment_has_is_noticed(project):
    assert environments_of_steps()["DrawQuestions"] == "data"
    setup = f"{HOLD}; from environments import modules_of; modules_of('data').remove('pandas')"
    project.run("my results/datasets/mine/questions.parquet", succeeds=False, env={"WARM_SETUP": setup})
    assert "envs/data.yaml lacks {'pandas'}" in project.output


@pytest.mark.slow
def test_no_job_of_a_whole_study_imports_more(project):
    project.config["datasets"]["long"] = {"path": write_jsonl(project.folder / "long.jsonl", marked_rows(80))}
    project.config |= {"experiments": True, "detectors": {"seeds": 1, "pr": False}, "by": "subject"}
    project.config |= {"spans": {"reader": save_reader(project.folder / "reader")}, "keep_activations": False}
    project.config["robustness"] = {"without": ["saliency", "patching", "patching_control", "two_groups", "mop"]}
    assert "report" in project.run(env={"WARM_SETUP": HOLD})

"""No result passes for current once anything that made it has changed."""

import os
import re
import shutil
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pandas as pd
import pytest
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from studies import ROOT, rules_of
from tiny import made_up_questions, save_model, write_jsonl
from transformers import AutoModelForCausalLM

from anchorprobe import steps
from anchorprobe.config.paths import Wildcards
from anchorprobe.runtime.storage import read_json
from anchorprobe.steps.step import Files
from anchorprobe.study.reading import parse_study

ANSWERS = "my results/runs/one/mine/answers.parquet"


def change_one_weight(folder, by=5.0):
    """The file keeps its size and date."""
    file = Path(folder, "model.safetensors")
    before, weights = file.stat(), {name: value.clone() for name, value in load_file(file).items()}
    weights["model.layers.1.mlp.down_proj.weight"][3, 7] += by
    save_file(weights, file, {"format": "pt"})
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


def test_a_local_models_contents_count_and_its_dates_do_not(done):
    folder = Path(done.config["models"]["one"]["id"])
    for file in folder.iterdir():
        file.touch()
    assert done.run(ANSWERS) == set()
    change_one_weight(folder)
    assert done.loaded_a_model(done.run(ANSWERS))


def test_a_base_model_that_only_its_adapter_names_counts_too(project):
    base = project.config["models"]["one"]["id"]
    lora = LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora).save_pretrained(
        project.folder / "lora", save_embedding_layers=False
    )
    project.config["models"]["one"]["id"] = "./lora"
    project.run(ANSWERS)
    assert project.run(ANSWERS) == set()
    save_model(base, seed=1)
    assert project.loaded_a_model(project.run(ANSWERS))


def test_results_that_are_copied_count_only_with_their_own_stamps(done):
    first, old = done.tables()["delta_p.csv"], shutil.copytree(done.results, done.folder / "old")
    shutil.rmtree(done.folder / ".snakemake")
    done.config["results_dir"] = "old"
    assert done.run("tables") == set()

    shutil.rmtree(old / "stamps")
    done.config |= {"seed": 1, "samples": 70}
    assert "generate/one/mine" in done.run("tables")
    second = done.tables()
    assert second["delta_p.csv"] != first

    shutil.copytree(done.folder / "my results", old, dirs_exist_ok=True, ignore=shutil.ignore_patterns("stamps"))
    assert "generate/one/mine" in done.run("tables") and done.tables() == second


def test_a_stamp_from_a_newer_release_is_refused_and_leaves_no_lock(project):
    project.run("my results/datasets/mine/questions.parquet")
    stamp = project.results / "stamps/questions/mine.json"
    stamp.write_text('{"format": 99}')
    assert project.run(succeeds=False) == set() and "Upgrade anchorprobe" in project.output
    stamp.write_text("{")
    assert project.run("my results/datasets/mine/questions.parquet") == {"questions/mine"}


def test_every_version_is_in_its_jobs_stamp_and_in_the_names_of_its_shards():
    config = {"models": {"m": {"id": "a/b"}}, "datasets": {"nq": {}}, "by": "relation"}
    config["models"]["n"], config["trends"] = {"id": "a/c"}, {"main": {"models": {"m": 1, "n": 2}}}
    study = parse_study(config | {"plugins": [str(ROOT / "examples/plugin/my_plugin.py")]})
    rules = "".join(path.read_text() for path in (ROOT / "workflow/rules").glob("*.smk"))
    used = set(re.findall(r"step=step\((\w+)\)", rules))  # those whose settings come from the study alone
    modules = [import_module(found.name) for found in iter_modules(steps.__path__, "anchorprobe.steps.")]
    kinds = {getattr(module, name) for module in modules for name in used if hasattr(module, name)}
    assert len(kinds) == len(used) > 30
    outputs = Files(scores=Path("scores.parquet"), index=Path("features/index.json"))
    for kind in kinds:
        step = kind.of(study, Wildcards("m", "nq", "patching", "norms", "main"))
        before = step.versions(), step.shards(outputs)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kind, "version", kind.version + 1)
            assert step.versions() != before[0] and step.shards(outputs) != before[1], kind


def test_a_raised_version_computes_its_passes_again(project):
    project.config["detectors"] = {"seeds": 1}
    targets = ["my results/detectors/one/mine/detector.json", "my results/runs/one/mine/experiments/saliency.parquet"]
    project.run(*targets)

    def shards():
        found = (project.results / "runs/one/mine").rglob("shard-*")
        return {path.parent.name: path.name for path in found}

    setup = """
from anchorprobe.detectors.passes import p_true
from anchorprobe.steps import activations
from anchorprobe.study.registry import load_registry
for step in (activations.CompleteFeatures, activations.RunTrainingKnockouts):
    step.version += 1
for entry in (load_registry().experiments["saliency"], load_registry().methods["pr"], p_true.PASS):
    object.__setattr__(entry, "version", entry.version + 1)
"""
    before, jobs = shards(), project.run(*targets, env={"WARM_SETUP": setup})
    assert rules_of(jobs) == {
        "features",
        "probes",
        "activations",
        "p_true",
        "training_knockouts",
        "intervene",
        "detector",
    }
    changed = {name for name, shard in shards().items() if shard != before[name]}
    assert changed == {"p_true", "training_knockouts", "saliency", "trained"}


def test_a_run_keeps_the_precision_that_it_began_in(done):
    as_on_a_gpu = "from anchorprobe.models import session\n"
    as_on_a_gpu += "session.loaded_dtype = lambda _, name, device: name.replace('auto', 'bfloat16')"
    done.config["datasets"]["more"] = {"path": write_jsonl(done.folder / "more.jsonl", made_up_questions(80, 1))}
    done.run("tables", env={"WARM_SETUP": as_on_a_gpu})
    found = [read_json(done.results / f"runs/one/{name}/activations/index.json")["dtype"] for name in ("mine", "more")]
    assert found == ["float32", "bfloat16"] == list(pd.read_csv(done.results / "tables/summary.csv")["dtype"])
    done.config["detectors"] = {"pooled": {"both": ["mine", "more"]}, "p_true": False}
    done.run("my results/detectors/one/both/detector.json", succeeds=False)
    assert "differ in precision (bfloat16, float32)" in done.output

"""A change reruns all that depends on it, and nothing else."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from studies import Project, rules_of
from tiny import made_up_questions, save_model, write_jsonl

FIGURES = {"figure", "companion", "report"}
GATHERED = {"tables", "figure/main", "companion/main", "claims", "report"}
FROM_PROBES = {"probes", "knockout", "curves", "tables", "claims"} | FIGURES
FROM_PROMPTS = {"prompts", "generate", "exact_tokens", "label", "features", "activations"} | FROM_PROBES


def test_figures_and_compute_options_leave_the_models_alone(done):
    assert rules_of(done.jobs) == FROM_PROMPTS | {"questions", "resolve_model", "download_weights"}
    assert done.run() == set()

    (done.results / "figures/main.pdf").unlink()
    assert done.run() == {"figure/main", "report"}

    done.config["figures"] = {"main": {"dpi": 90}, "other": {"condition": "random"}}
    assert done.run("my results/figures/main.pdf") == {"figure/main"}
    assert rules_of(done.run()) == FIGURES

    done.config["compute"] = {"batch_tokens": 7, "threads": 2, "device": "auto", "jobs_per_gpu": 2}
    done.config["models"]["one"]["gpus"] = 2
    os.utime(done.config["datasets"]["mine"]["path"])
    assert done.run("--resources", "gpu=4", env={"CUDA_VISIBLE_DEVICES": "0,1"}) == set()


def test_a_new_model_or_dataset_reruns_nothing_of_the_others(done):
    done.config["models"]["two"] = {"id": save_model(done.folder / "two", "qwen3", chat=True)}
    assert {job for job in done.run() if "/two" not in job} == GATHERED

    done.config["datasets"]["more"] = {"path": write_jsonl(done.folder / "more.jsonl", made_up_questions(80, 1))}
    assert {job for job in done.run() if "/more" not in job} == GATHERED

    del done.config["models"]["two"]
    assert done.run() == GATHERED
    assert set(pd.read_csv(done.results / "tables/delta_p.csv").model) == {"one"}


def test_probe_options_never_regenerate_answers(done):
    done.config["probe"] = {"c": [0.5]}
    assert rules_of(done.run()) == FROM_PROBES
    assert set(pd.read_csv(done.results / "tables/probes.csv").c) == {0.5}

    done.config["probe"]["sites"] = ["mlp", "resid"]
    assert rules_of(done.run()) == FROM_PROBES | {"features", "activations"}

    done.config["probe"]["sites"] = ["resid", "mlp"]
    assert rules_of(done.run()) == FIGURES | {"tables", "claims"}
    assert set(pd.read_csv(done.results / "figures/main.csv").site) == {"resid"}


@pytest.mark.slow
def test_changed_data_prompt_or_model_reruns_all_that_depends_on_it(done):
    def samples():
        return pd.read_parquet(done.results / "runs/one/mine/samples.parquet")

    first = samples()
    file = Path(done.config["datasets"]["mine"]["path"])
    dated = file.stat()
    write_jsonl(file, made_up_questions(100, seed=5))
    os.utime(file, ns=(dated.st_atime_ns, dated.st_mtime_ns))  # as after a copy that keeps dates
    assert rules_of(done.run()) == FROM_PROMPTS | {"questions"}
    second = samples()
    assert list(second.question) != list(first.question)

    done.config["prompt"]["style"] = "bare"
    assert rules_of(done.run()) == FROM_PROMPTS
    third = samples()
    assert third.prompt_length.max() < second.prompt_length.min()

    save_model(done.config["models"]["one"]["id"], seed=1)
    assert rules_of(done.run()) >= FROM_PROMPTS | {"resolve_model"}
    assert list(samples().response) != list(third.response)


def test_changes_are_noticed_without_snakemakes_own_records(done):
    shutil.rmtree(done.folder / ".snakemake")
    assert done.run() == set()

    done.config["probe"] = {"c": [0.5]}
    assert rules_of(done.run()) == FROM_PROBES
    assert done.run() == set()


def test_a_forced_rerun_reuses_the_shards(done):
    assert done.loaded_a_model(done.jobs)
    table = (done.results / "tables/delta_p.csv").read_bytes()
    assert not done.loaded_a_model(done.run("--forceall"))
    assert (done.results / "tables/delta_p.csv").read_bytes() == table


def test_results_whose_dates_are_scrambled_as_by_a_copy_rerun_nothing(done):
    shutil.rmtree(done.folder / ".snakemake")
    for age, path in enumerate(sorted(done.results.rglob("*"), key=lambda path: path.stat().st_mtime_ns)):
        os.utime(path, (1e9 - age,) * 2)  # each output is now older than its inputs
    assert done.run() == set()
    assert "generate/one/mine" in done.run("--forcerun", "generate")


def test_keeping_activations_decides_only_what_is_deleted(done):
    done.config["probe"] = {"sites": ["mlp", "resid"]}
    done.run()
    done.config["keep_activations"] = False
    assert done.run() == {"free_disk/one", "report"} and not list(done.results.rglob("shard-*.safetensors"))
    assert done.run() == set()

    # The knockouts of resid are now stored as the logits of these probes, which other probes must not find.
    done.config["probe"]["c"] = [0.5]
    done.run("tables")
    done.config |= {"keep_activations": True, "probe": {"sites": ["mlp", "resid"], "c": [0.001]}}
    done.run("tables")
    fresh = Project(done.folder, done.config | {"results_dir": "fresh"}, done.warm)
    fresh.run("tables")
    found, expected = (pd.read_csv(one.results / "tables/delta_p.csv") for one in (done, fresh))
    pd.testing.assert_frame_equal(found, expected, atol=0.01)


def test_a_result_whose_input_was_remade_and_then_deleted_is_not_current(done):
    done.config["knockout"] = {"softmax": "after"}
    done.run("my results/runs/one/mine/activations/index.json")
    shutil.rmtree(done.results / "runs/one/mine/activations")
    assert "knockout/one/mine" in done.run("tables")


def test_a_stale_job_runs_although_only_an_ancient_input_joins_it_to_another_that_does(done):
    (done.results / "stamps/download_weights/one.json").unlink()
    done.config["models"]["one"]["dtype"] = "bfloat16"
    assert "generate/one/mine" in done.run("tables")
    assert set(pd.read_csv(done.results / "tables/summary.csv")["dtype"]) == {"bfloat16"}

"""A change reruns all that depends on it, and nothing else."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from studies import rules_of
from tiny import made_up_questions, save_model, write_jsonl

FIGURES = {"figure", "companion", "report"}
GATHERED = {"tables", "figure/main", "companion/main", "claims", "report"}
FROM_PROBES = {"probes", "knockout", "curves", "tables", "claims"} | FIGURES
FROM_PROMPTS = {"prompts", "generate", "exact_tokens", "label", "activations"} | FROM_PROBES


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
    assert rules_of(done.run()) == FROM_PROBES | {"activations"}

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

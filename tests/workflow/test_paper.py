"""config/paper.yaml, with tiny random models in place of the paper's. Its numbers are checked, and mean nothing."""

import re

import numpy as np
import pandas as pd
import pytest
from recompute import assert_knockout_is_literal
from studies import ENV, ROOT, Project
from tiny import benchmark_rows, save_model, save_reader, write_jsonl
from transformers import AutoModelForCausalLM

from anchorprobe.config.files import read_config
from anchorprobe.study.registry import load_registry


def test_the_papers_study_has_every_job(tmp_path, warm):
    project = Project(tmp_path, read_config(ROOT / "config/paper.yaml"), warm)
    project.run("--dry-run")  # as it ships, and offline
    assert len(project.config["models"]) == 12
    defaults = sum(one.default and "passages" not in one.needs for one in load_registry().experiments.values())
    assert re.search(rf"evidence +{defaults}\n", project.output) and "dataset=popqa, setup=+free" in project.output
    assert re.search(r"generate +60\n", project.output) and re.search(r"figure +37\n", project.output)


def test_the_papers_study_is_planned_under_the_slurm_profile(tmp_path):
    project = Project(tmp_path, read_config(ROOT / "config/paper.yaml"))
    project.config["compute"] = {"gpu_partition": "cards", "cpu_partition": "cores"}
    (small_card := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU-1, 15360, 580.1, 7.5'\n")
    small_card.chmod(0o755)
    project.run("--slurm", "--dry-run", env={"PATH": f"{tmp_path}:{ENV['PATH']}", "CUDA_VISIBLE_DEVICES": "0"})
    groups = set(re.findall(r"Group job (\S+)", project.output))
    assert groups == {
        f"{one}_{model}" for one in ("answers", "passes", "interventions") for model in project.config["models"]
    }
    assert re.search(r"wildcards: model=llama-3-70b.*\n(.*\n){1,2}.*gpu=2,", project.output)
    assert project.output.count("Group job") == len(groups) and not project.results.exists()
    asked = re.findall(r"resources: .*model_worker=1.*", project.output)
    assert all("nodes=1" in line for line in asked)
    minutes = [
        sum(map(int, re.findall(r"runtime=(\d+)", group.split("\n[")[0])))
        for group in project.output.split("Group job")[1:]
    ]
    assert min(minutes) >= 10 and max(minutes) < 240
    assert all("gpu=0" not in line and "slurm_partition=cards" in line for line in asked)
    others = re.findall(r"resources: (?!.*model_worker=1).*runtime.*", project.output)
    assert others and all("slurm_partition=cores" in line for line in others)


@pytest.mark.slow
def test_the_papers_study_runs_to_every_figure(tmp_path, warm):
    """One model of each family stands for all of its own."""
    project = Project(tmp_path, read_config(ROOT / "config/paper.yaml"), warm)
    families = {"llama": "llama-3-70b", "mistral": "mistral-7b-instruct-v0.3", "qwen3": "qwen3-8b"}
    project.config["models"] = {name: project.config["models"][name] for name in families.values()}
    for architecture, name in families.items():
        window = {"sliding_window": 16} if architecture == "mistral" else {}
        chat = architecture != "llama"
        project.config["models"][name]["id"] = save_model(
            tmp_path / name, architecture, chat, num_hidden_layers=2, **window
        )
    for name in project.config["datasets"]:
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", benchmark_rows(name, 70))
    for figure in project.config["figures"].values():
        figure |= {"dpi": 50, "models": [families[figure["models"][0].split("-")[0]]]}
    assert project.config["probe"]["recipe"] == "plain" and project.config["knockout"] == {"softmax": "after"}
    # test_robustness.py has those two. This probe is quicker, and the literal procedure below cuts before the softmax.
    project.config["probe"] |= {"recipe": "tuned", "c": [0.01]}
    del project.config["knockout"]
    project.config |= {"data_dir": "data", "prompt": {"max_new_tokens": 2}, "experiments": False, "detectors": False}
    project.config["spans"] = {"reader": save_reader(tmp_path / "reader")}
    papers = ["llama-3.2", "llama-3", "mistral", "qwen3"]
    drawn = [
        f"results/paper/figures/{name}{part}.{kind}"
        for name, part in [*((name, "") for name in papers), ("three-panels", ".companion")]
        for kind in ("pdf", "png")
    ]
    project.run(*drawn, "--resources", "gpu=4", draw=True)
    assert all((tmp_path / file).stat().st_size > 1000 for file in drawn)
    project.run("tables", *(f"results/paper/figures/{name}.csv" for name in project.config["figures"]))

    summary = pd.read_csv(project.results / "tables/summary.csv")
    assert len(summary) == 3 * 4 * 3 * 3 and summary.q_share.nunique() > 20
    for name, figure in project.config["figures"].items():
        shown = pd.read_csv(project.results / "figures" / f"{name}.csv")
        assert list(shown.model.unique()) == figure["models"] and len(shown) == 8 * 2
        variant = {"site": "mlp", "token": "answer_last", "condition": "question"}
        assert all(set(shown[key]) == {figure.get(key, default)} for key, default in variant.items())
        for (model, dataset, site, token, condition), points in shown.groupby(["model", "dataset", *variant]):
            stored = pd.read_parquet(project.results / f"runs/{model}/{dataset}/{site}.{token}/knockout.parquet")
            cut, stored = (stored[stored.condition == one] for one in ("question", condition))
            side = np.where(stored.p_before > 0.5, 1, -1)
            flipped = np.where(side * (cut.p_after - 0.5) < 0, "Q", "A")  # also in a figure of the control
            means = (100 * side * (stored.p_after - stored.p_before)).groupby([flipped, stored.layer]).mean()
            expected = means.reindex(pd.MultiIndex.from_frame(points[["anchor", "layer"]]))
            np.testing.assert_allclose(points.delta_p, expected, atol=1e-5)
    for name in families.values():
        model = AutoModelForCausalLM.from_pretrained(tmp_path / name)
        assert_knockout_is_literal(project.results / f"runs/{name}/nq", model, "attn", "final", rows=2)

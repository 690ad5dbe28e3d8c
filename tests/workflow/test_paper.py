"""config/paper.yaml, with tiny random models in place of the paper's. The figures mean nothing."""

import re

import pandas as pd
from studies import ROOT, Project
from tiny import benchmark_rows, save_model, save_reader, write_jsonl

from anchorprobe.experiments.base import CATALOGUE
from anchorprobe.study.study import read_config


def test_the_papers_study_runs_to_every_figure(tmp_path, warm):
    project = Project(tmp_path, read_config(ROOT / "config/paper.yaml"), warm)
    project.run("--dry-run")  # as it ships, and offline
    assert len(project.config["models"]) == 12
    assert re.search(rf"evidence +{len(CATALOGUE)}\n", project.output) and "dataset=popqa+free" in project.output

    for name, model in project.config["models"].items():
        architecture = name.split("-")[0]
        chat = "instruct" in name or architecture == "qwen3"
        window = {"sliding_window": 16} if architecture == "mistral" else {}
        model["id"] = save_model(tmp_path / name, architecture, chat, num_hidden_layers=2, **window)
    for name in project.config["datasets"]:
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", benchmark_rows(name, 70))
    for figure in project.config["figures"].values():
        figure["dpi"] = 50
    project.config["probe"]["c"] = [0.01]
    project.config |= {"data_dir": "data", "prompt": {"max_new_tokens": 2}}
    project.config["detectors"] = False
    project.config["experiments"] = {name: not entry.measure for name, entry in CATALOGUE.items()}  # the rest take long
    project.config["spans"] = {"reader": save_reader(tmp_path / "reader")}
    project.run("--scheduler", "greedy", "--resources", "gpu=4")

    assert {"llama-3.2", "llama-3", "mistral", "qwen3"} <= set(project.config["figures"])
    for name, figure in project.config["figures"].items():
        for file in (f"{name}{part}.{kind}" for part in ("", ".companion") for kind in ("pdf", "png")):
            assert (project.results / "figures" / file).stat().st_size > 1000
        shown = pd.read_csv(project.results / "figures" / f"{name}.csv")
        assert list(shown.model.unique()) == figure["models"] and len(shown) == 2 * 8 * 2
        variant = {"site": "mlp", "token": "answer_last", "condition": "question"}
        assert all(set(shown[key]) == {figure.get(key, default)} for key, default in variant.items())
    assert len(pd.read_csv(project.results / "tables/summary.csv")) == 12 * 4 * 3 * 3

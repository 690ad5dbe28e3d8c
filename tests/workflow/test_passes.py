"""Each token is computed once, each model is loaded once, and neither changes a number."""

import re
import shutil

import pandas as pd
import pytest
from studies import ROOT, Project, only, tiny_study
from tiny import made_up_questions, save_reader, write_jsonl

from anchorprobe.cli import main
from anchorprobe.cli.targets import jobs_of
from anchorprobe.runtime.storage import read_csv
from anchorprobe.study.costs import Costs
from anchorprobe.study.needs import known_size
from anchorprobe.study.reading import parse_study
from anchorprobe.study.workload import Workloads

COUNT_TOKENS = """
import logging
from anchorprobe.engine.runner import Runner
forward = Runner.forward
def counted(self, tree, memory, start, stop, *more, **named):
    logging.getLogger("anchorprobe").info("tokens=%d", stop - start)
    return forward(self, tree, memory, start, stop, *more, **named)
Runner.forward = counted
"""


def log(project, job):
    return (project.results / "logs" / f"{job}.log").read_text()


def tokens(project, job):
    return sum(map(int, re.findall(r"tokens=(\d+)", log(project, job))))


def loads(project):
    return sum(path.read_text().count("Loaded Llama") for path in (project.results / "logs").rglob("*.log"))


def assert_same_tables(project, other, names):
    for name in names:
        found, expected = (read_csv(one.results / "tables" / f"{name}.csv") for one in (project, other))
        pd.testing.assert_frame_equal(found, expected, check_exact=False, atol=0.05, rtol=0, obj=name)


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """Two blocks of questions, of which some are never asked, with the reader and several probes."""
    folder = tmp_path_factory.mktemp("passes")
    project, questions = Project(folder, tiny_study(folder, samples=300), warm), made_up_questions(300)
    for row in questions[::30]:
        row["question"] = "What is the colour of the " * 9 + row["question"]
    project.config["datasets"] = {
        "mine": {"path": write_jsonl(folder / "mine.jsonl", questions)},
        "more": {"path": write_jsonl(folder / "more.jsonl", made_up_questions(80, 1))},
    }
    project.config |= {
        "prompt": {"max_new_tokens": 4, "max_prompt_tokens": 70},
        "spans": {"reader": save_reader(folder / "reader")},
        "probe": {"sites": ["mlp", "resid"], "tokens": ["answer_last", "answer_before"], "c": [0.01]},
        "experiments": only("patching", "stability"),
        "detectors": {"seeds": 1, "pr": False, "p_true": False},
    }
    project.run("--cores", "1", env={"WARM_SETUP": COUNT_TOKENS})
    return project


def test_one_load_serves_every_dataset_and_experiment(study):
    assert loads(study) == 1 and "Loaded" not in log(study, "exact_tokens/one/mine")


def test_generation_leaves_the_untouched_pass_that_a_second_one_would_give(study, tmp_path):
    samples = pd.read_parquet(study.results / "runs/one/mine/samples.parquet")
    assert (samples.excluded == "prompt_too_long").sum() == 10 and samples.truncated.any()
    assert (samples.dropna(subset="excluded").index < 256).any()
    assert tokens(study, "features/one/mine") == 0

    again = Project(study.folder, study.config | {"results_dir": str(tmp_path / "again")}, study.warm)
    shutil.copytree(study.results, again.results, ignore=shutil.ignore_patterns("untouched", "activations", "features"))
    again.run("--forcerun", "features", "--scheduler", "greedy", env={"WARM_SETUP": COUNT_TOKENS})
    first, second = (
        sum(tokens(one, f"{job}/one/mine") for job in ("activations", "features")) for one in (study, again)
    )
    assert second > first + 0.8 * tokens(study, "generate/one/mine")
    assert_same_tables(again, study, ["delta_p", "probes", "detection", "transfer"])


@pytest.mark.slow
def test_a_study_that_keeps_no_activations_has_the_same_numbers(study):
    lean = Project(study.folder, study.config | {"results_dir": "lean", "keep_activations": False}, study.warm)
    lean.run()
    assert_same_tables(lean, study, ["delta_p", "probes", "detection", "transfer", "patching", "stability"])
    assert not list(lean.results.rglob("shard-*.safetensors")) and loads(lean) <= 2
    (lean.results / "figures/main.pdf").unlink()
    assert lean.run() == {"figure/main", "report"}

    lean.config["probe"] = lean.config["probe"] | {"c": [0.1]}
    assert "generate/one/mine" not in lean.run("tables")
    assert set(read_csv(lean.results / "tables/probes.csv").c) == {0.1}


@pytest.mark.parametrize("keep", [True, False])
def test_the_plan_knows_how_much_disk_the_activations_take(study, keep, monkeypatch, capsys):
    monkeypatch.chdir(study.folder)
    project = Project(study.folder, study.config | ({} if keep else {"results_dir": "peak"}), study.warm)
    project.config["keep_activations"] = keep
    project.run("detectors")  # which frees nothing
    parsed = parse_study(project.config)
    jobs = [(step.cost, job) for step, job in jobs_of(project.config, parsed, ["detectors"])]
    planned = Costs(parsed, {"one": known_size(parsed, "one")}, Workloads(parsed), 1, 0).activations_gb("one", jobs)
    assert planned == pytest.approx(sum(path.stat().st_size for path in project.results.rglob("shard-*.s*")) / 1e9, 0.3)
    main(["plan", "--configfile", "study.yaml"])
    assert re.search(r"Time: about \d+ (s|min) ", capsys.readouterr().out)


PLUGIN = """
import os
from anchorprobe.plugin import Fitted, Method

def fit(training):
    {}
    return Fitted(scores=training.inputs.confidence[:, 0])

METHOD = Method(name="rough", title="Rough", fit=fit, needs=["model"])
"""


def test_a_model_that_a_plugin_has_changed_serves_no_other_job(project):
    edit = "training.inputs.engine.model.model.norm.weight.data.mul_(0)"
    (project.folder / "rough.py").write_text(PLUGIN.format(edit))
    project.config["datasets"]["more"] = {"path": write_jsonl(project.folder / "more.jsonl", made_up_questions(80, 1))}
    project.config |= {"plugins": ["rough.py"], "detectors": {"seeds": 1, "pr": False, "p_true": False}}
    project.run(*(f"my results/runs/one/{name}/methods/rough.parquet" for name in ("mine", "more")), "--cores", "1")
    assert loads(project) == 2 and "left the model with other weights" in project.output

    (project.folder / "rough.py").write_text(PLUGIN.format("os.kill(os.getpid(), 9)"))
    project.run("my results/runs/one/mine/methods/rough.parquet", succeeds=False)
    assert "Error: The job's process was killed" in project.output


def test_a_worker_that_is_spawned_as_on_macos_keeps_its_model(project):
    spawning = "from anchorprobe.runner import handover; handover.SPAWNS = True"
    project.run(
        "my results/runs/one/mine/activations/index.json",
        "--cores",
        "1",
        env={"WARM_SETUP": spawning + "\n" + COUNT_TOKENS},
    )
    assert loads(project) == 1 and tokens(project, "generate/one/mine") == 0  # a fork would have the counter


FITTING_ON_A_GPU = f"""
import sys
sys.path.append({str(ROOT / "tests/engine")!r})
from pretend_gpus import PretendGpus
from anchorprobe.runner import worker
from anchorprobe.runtime import fitting, tensor_rows
import torch, types
torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(total_memory=80 * 2**30)
layout = tensor_rows.TensorRows.__init__
tensor_rows.TensorRows.__init__ = lambda self, device, axis=1: layout(self, "cuda", axis)
execute = worker.JobWorker._execute
def pretending(self, request):
    if not request["name"].startswith(("probes", "refit", "detector", "knockout", "transfer")):
        fitting.fitting_device = lambda: "cpu"
        return execute(self, request)
    fitting.fitting_device = lambda: "cuda:0"
    with PretendGpus():
        execute(self, request)
worker.JobWorker._execute = pretending
"""


@pytest.mark.parametrize("recipe", ["plain", "tuned"])
def test_fitting_on_a_gpu_and_storing_in_the_background_change_no_number(project, recipe):
    """The GPU is a pretend one, which refuses any tensor that was left on the host."""
    project.config |= {"probe": {"recipe": recipe}, "experiments": only("shuffled", "stability", "self_awareness")}
    project.config["detectors"] = {"seeds": 1, "pr": False, "p_true": False}
    other = Project(project.folder, project.config | {"results_dir": "other"}, project.warm)
    project.run(env={"WARM_SETUP": FITTING_ON_A_GPU})
    other.run()
    assert_same_tables(
        project, other, ["delta_p", "probes", "detection", "transfer", "shuffled", "stability", "self_awareness"]
    )

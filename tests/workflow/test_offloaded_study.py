"""A study with offloaded weights, and one whose rows or folders come together in parts."""

import re
import shutil

import pandas as pd
import pytest
from studies import ROOT, Project, only, rules_of, tiny_study
from test_passes import COUNT_TOKENS, assert_same_tables, log, tokens
from tiny import made_up_questions, marked_rows, save_model, write_jsonl
from torch.testing import assert_close

from anchorprobe import AnchorprobeError, Detector, Run, Trace, cli
from anchorprobe.config.files import read_config
from anchorprobe.runtime.storage import read_csv
from anchorprobe.study.reading import study_of


@pytest.fixture(scope="module")
def pair(tmp_path_factory, warm):
    """One study with gradients, further generation and long answers: resident, and offloaded."""
    folder = tmp_path_factory.mktemp("offloaded")
    config = tiny_study(folder, samples=100) | {"experiments": only("saliency", "knowledge_boundary", "patching")}
    config |= {"detectors": {"seeds": 1}, "probe": {"c": [0.01]}}
    config["datasets"]["long"] = {"path": write_jsonl(folder / "long.jsonl", marked_rows(60))}
    offloaded = config | {"results_dir": "offloaded", "models": {"one": config["models"]["one"] | {"offload": True}}}
    projects = Project(folder, config, warm), Project(folder, offloaded, warm)
    for project in projects:
        project.run()
    return projects


def test_offloading_changes_no_number_and_the_summary_says_which_ran(pair):
    assert_same_tables(*pair, ["delta_p", "probes", "detection", "saliency", "knowledge_boundary", "long_answers"])
    assert [read_csv(one.results / "tables/summary.csv").offloaded.item() for one in pair] == [False, True]
    loads = [line for path in (pair[1].results / "logs").rglob("*.log") for line in path.read_text().splitlines()]
    loads = [line for line in loads if "Loaded Llama" in line]
    assert loads and all("offloaded" in line for line in loads)


def test_the_option_and_the_memory_rerun_nothing(pair):
    resident = pair[0]
    changed = resident.config | {"models": pair[1].config["models"]}
    assert not Project(resident.folder, changed, resident.warm).run("--resources", "mem_mb=3000")


def test_a_run_and_a_detector_offload_when_asked_or_when_memory_is_short(pair, monkeypatch):
    run = Run.load(pair[0].results / "runs/one/mine")
    traces = [Trace(one.input_ids, [len(one.input_ids) - 1], one.question_tokens) for one in run.test.itertuples()]
    engines = run.engine(), run.engine(offload=True)
    assert [bool(engine.room) for engine in engines] == [False, True]
    assert_close(*(engine.read(traces, ["mlp"]) for engine in engines), atol=3e-4, rtol=1e-4)

    folder, questions = pair[1].results / "detectors/one/mine", list(run.test.question)
    resident = Detector.load(folder)
    monkeypatch.setattr("anchorprobe.models.placement.LEAST_WORK_GB", 1e-5)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2.3e9}))
    short = Detector.load(folder)
    assert short._engine.room and run.engine().room and not resident._engine.room
    assert not run.engine(offload=False).room
    for method in ("combined", "pr"):
        pd.testing.assert_frame_equal(*(one.score(questions, method=method) for one in (short, resident)), atol=1e-4)


def test_a_model_that_does_not_fit_mem_mb_is_offloaded_unasked(project):
    setup = "from anchorprobe.models import placement; placement.LEAST_WORK_GB = 1e-5"
    project.run("--resources", "mem_mb=2400", "--", "my results/tables/summary.csv", env={"WARM_SETUP": setup})
    assert read_csv(project.results / "tables/summary.csv").offloaded.item()


def computed(project, job):
    return sum(map(int, re.findall(r"(\d+) rows to do", log(project, job))))


def test_raising_samples_computes_only_the_new_rows(project):
    project.config["datasets"]["mine"]["path"] = write_jsonl(project.folder / "q.jsonl", made_up_questions(300))
    fresh = Project(project.folder, project.config | {"samples": 300, "results_dir": "fresh"}, project.warm)
    project.config["samples"] = 120
    project.run("tables")
    first = len(Run.load(project.results / "runs/one/mine").samples)
    project.config["samples"] = 300
    project.run("tables", env={"WARM_SETUP": COUNT_TOKENS})
    added = len(Run.load(project.results / "runs/one/mine").samples) - first
    assert [computed(project, f"{rule}/one/mine") for rule in ("generate", "activations")] == [180, added]
    assert tokens(project, "features/one/mine") == 0 < tokens(project, "generate/one/mine")
    fresh.run("tables")
    assert_same_tables(project, fresh, ["delta_p", "probes", "summary"])


STOPS_EARLY = """
from anchorprobe.engine import decoding
from anchorprobe.models import session
from anchorprobe.runtime import shards
shards.STORE_SECONDS, session.ROWS = 0, 10
add = shards.RowStore.add
def then_stop(self, results):
    add(self, results)
    if len(self._stored) >= 30:
        raise MemoryError
shards.RowStore.add = then_stop
"""


def test_an_interrupted_job_keeps_the_answers_and_activations_of_an_unfinished_shard(project, finished_once):
    project.run("tables", env={"WARM_SETUP": STOPS_EARLY}, succeeds=False)
    project.run("tables", env={"WARM_SETUP": COUNT_TOKENS})
    assert 40 <= computed(project, "generate/one/mine") <= 50 and tokens(project, "features/one/mine") == 0
    assert_same_tables(project, finished_once, ["delta_p", "probes"])


@pytest.fixture
def machines(tmp_path, warm):
    """Two working folders with one study of two models."""
    config = tiny_study(tmp_path)
    config["models"]["two"] = {"id": save_model(tmp_path / "model two", seed=1)}
    for name in "ab":
        (tmp_path / name).mkdir()
    return [Project(tmp_path / name, dict(config), warm) for name in "ab"]


def curves(model):
    return [f"my results/runs/{model}/mine/mlp.answer_last/{anchor}.csv" for anchor in "QA"]


def test_results_of_two_machines_are_joined_by_copying_and_need_no_model(machines, tmp_path):
    here, there = machines
    here.run(*curves("one"))
    there.run(*curves("two"))
    shutil.copytree(there.results, here.results, dirs_exist_ok=True)
    there.run()
    for model in ("one", "two"):
        shutil.rmtree(tmp_path / f"model {model}")
    assert not rules_of(here.run()) & {"prompts", "generate", "features", "probes", "activations", "knockout"}
    assert here.tables() == there.tables()


@pytest.mark.parametrize(
    ("change", "target", "remedy"),
    [
        ({"seed": 1}, curves("two")[0], "questions/mine"),
        ({"prompt": {"max_new_tokens": 1}}, "my results/runs/one/mine/samples.parquet", "label/one/mine"),
    ],
)
def test_a_join_that_mixes_settings_within_a_run_is_refused(machines, change, target, remedy):
    here, there = machines
    here.run(*curves("one"))
    there.config |= change
    there.run(target)
    shutil.copytree(there.results, here.results, dirs_exist_ok=True)
    here.config |= change
    assert not here.run(succeeds=False)
    assert "mixes the results of two folders" in here.output and f"stamps/{remedy}.json" in here.output
    with pytest.raises(AnchorprobeError, match="mixes the results of two folders"):
        Run.load(here.results / "runs/one/mine")
    for stamp in re.findall(r"my results/stamps/\S+\.json", here.output):
        (here.folder / stamp).unlink(missing_ok=True)
    for project in machines:
        project.run("tables")
    assert_same_tables(here, there, ["delta_p", "probes"])


def test_a_change_that_has_reached_only_a_part_of_a_run_is_no_join(done):
    for budget in (1, 3):
        done.config["prompt"] = {"max_new_tokens": budget}
        done.run("my results/runs/one/mine/samples.parquet")
    assert "knockout/one/mine" in done.run()


@pytest.mark.parametrize("name", ["llama-3.2", "llama-3", "mistral", "qwen3"])
def test_the_study_of_one_figure_is_that_part_of_the_papers(tmp_path, name):
    cli.main(["init", str(tmp_path / "study.yaml"), "--figure", name])
    study, paper = (study_of(read_config(file)) for file in (tmp_path / "study.yaml", ROOT / "config/paper.yaml"))
    assert list(study.figures) == [name, f"{name}-control"]
    assert all(study.figure(figure) == paper.figure(figure) for figure in study.figures)
    assert study.models == {model: paper.models[model] for model in paper.figure(name).models}
    assert (study.samples, study.main_probe) == (paper.samples, paper.main_probe)
    assert len(study.probed) == 1 and not (study.chosen_experiments or study.detectors)

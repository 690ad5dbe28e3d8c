import copy
import gc
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
import torch
from hypothesis import settings
from studies import ENV, ROOT, Project, tiny_study
from threadpoolctl import threadpool_limits

os.environ["HF_ASSETS_CACHE"] = tempfile.mkdtemp()  # for the hashes of local models
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tests run in parallel already
os.environ["OMP_NUM_THREADS"] = "1"  # and so do the processes that they start
threadpool_limits(1)
gc.set_threshold(50_000)


@pytest.fixture(scope="module", autouse=True)
def imports_left_alone():
    """Or each full collection, as after running out of memory, would go through all of torch and transformers."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def warm():
    # A socket's path must be short, which pytest's own folders are not.
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, ROOT / "tests" / "warm.py", f"{folder}/socket"]
        env = os.environ | ENV | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}
        env["TMPDIR"] = folder  # its processes end without tidying up
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout.readline() == "ready\n"
            yield f"{folder}/socket"
            server.kill()


@pytest.fixture
def project(tmp_path, warm):
    return Project(tmp_path, tiny_study(tmp_path), warm)


@pytest.fixture(scope="session")
def finished_once(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("once")
    project = Project(folder, tiny_study(folder), warm)
    project.config["models"]["one"]["id"], project.config["datasets"]["mine"]["path"] = (
        "./model one",
        "my questions.jsonl",
    )
    project.jobs = project.run()
    return project


@pytest.fixture
def done(finished_once, tmp_path, monkeypatch):
    """A copy of the tiny study after its first run, whose jobs are in `jobs`. Its paths are relative to its folder."""
    project = copy.deepcopy(finished_once)
    project.folder = shutil.copytree(project.folder, tmp_path / "done")
    monkeypatch.chdir(project.folder)
    return project


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs copies of the benchmarks in ../shared/data")
    return folder

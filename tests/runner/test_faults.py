"""After a crash or a full disk, the next run ends with the same numbers. Jobs are real processes here."""

import os
import re
import resource
import subprocess
import time

import pandas as pd
import psutil
import pytest
from studies import ENV, Project, tiny_study

RUN = "runs/one/mine"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("undisturbed")
    project = Project(folder, tiny_study(folder, samples=800), warm)
    project.config["compute"] |= {"threads": 1, "batch_tokens": 8}  # small batches leave time to interrupt
    project.run("tables")
    return project


def assert_same_numbers(project, reference):
    for table in ("delta_p.csv", "probes.csv"):
        found, expected = (pd.read_csv(one.results / "tables" / table) for one in (project, reference))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-5, atol=1e-5)  # float32's rounding
    assert not list(project.results.rglob("*.partial"))


def start(project, **options):
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return psutil.Popen(
        project.command("--quiet", "rules"), cwd=project.folder, env=os.environ | ENV, **quiet, **options
    )


@pytest.mark.slow
def test_kill_9_costs_at_most_one_shard(tmp_path, undisturbed, warm):
    project = Project(tmp_path, undisturbed.config)
    shards = project.results / RUN / "answers"
    snakemake = start(project)
    while not list(shards.glob("shard-*")):
        assert snakemake.poll() is None, snakemake.stdout.read()
        time.sleep(0.02)
    jobs = snakemake.children(recursive=True)
    assert {job.environ()["OMP_NUM_THREADS"] for job in jobs if job.cmdline()[-1].endswith("step.py")} == {"1"}
    snakemake.kill()
    snakemake.communicate(timeout=60)  # ends once the job, which holds the same pipe, has ended too
    kept = {path: path.stat().st_mtime_ns for path in shards.glob("shard-*")}
    assert 0 < len(kept) < 4 and not (project.results / RUN / "answers.parquet").exists()

    project.warm = warm
    assert list(tmp_path.glob(".snakemake/incomplete/*"))  # the run was killed in a job
    project.run("tables")
    assert all(path.stat().st_mtime_ns == written for path, written in kept.items())
    assert re.search(rf"generate one/mine\] \d+ rows to do, {256 * len(kept)} already done", project.output)
    assert_same_numbers(project, undisturbed)


@pytest.mark.slow
def test_a_full_disk_is_named_and_nothing_partial_is_kept(tmp_path, undisturbed, warm):
    project = Project(tmp_path, undisturbed.config, warm)
    project.run(f"my results/{RUN}/samples.parquet")
    project.warm = None
    # A limit on the size of files makes a write fail part of the way through, as a full disk does.
    limited = start(project, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    output = limited.communicate(timeout=600)[0]
    assert limited.returncode != 0 and "Error: The disk is full" in output, output
    assert not list(project.results.rglob("*.partial"))

    project.warm = warm
    assert "generate/one/mine" not in project.run("tables")
    assert_same_numbers(project, undisturbed)

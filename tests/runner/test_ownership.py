"""A results folder belongs to one study, and to one run at a time."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from studies import ENV, ROOT, Project, tiny_study
from warm import request

QUESTIONS = "datasets/mine/questions.parquet"


def snakemake(project, *arguments):
    given = ["--cores", "1", "--snakefile", str(ROOT / "Snakefile"), *arguments]
    return request(project.warm, project.folder, os.environ | ENV, arguments=given)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("recorded", [True, False])
def test_the_default_study_stops_before_it_overwrites_another(done, recorded):
    done.results.rename(done.folder / "results")
    done.config["results_dir"] = "results"
    assert done.run() == {"report"}
    if not recorded:
        (done.results / "owner.json").unlink()
    before = contents(done.results)
    status, output = snakemake(done)
    assert status and "run: anchorprobe run --configfile study.yaml\n" in output and contents(done.results) == before
    (done.folder / "study.yaml").unlink()
    status, output = snakemake(done)
    assert status and "holds the results of another study" in output
    assert snakemake(done, "--dry-run", "--config", "results_dir=demo")[0] == 0


def test_another_file_takes_a_folder_only_when_it_is_handed_over(done):
    own, other = done.folder / "study.yaml", done.folder / "other.yaml"
    other.write_text(own.read_text() + "seed: 3\n")
    arguments = [f"my results/{QUESTIONS}", "--configfile", "other.yaml"]
    status, output = snakemake(done, *arguments)
    assert status and "the study in study.yaml, which this study would overwrite" in output
    (done.results / "owner.json").unlink()
    assert snakemake(done, *arguments)[0] == 0
    done.run(succeeds=False)
    other.rename(done.folder / "renamed.yaml")
    assert done.run(f"my results/{QUESTIONS}") == {"questions/mine"}


def test_a_folder_that_was_moved_and_linked_back_keeps_its_owner(done):
    (done.folder / "other.yaml").write_text((done.folder / "study.yaml").read_text() + "seed: 3\n")
    assert done.run() == set()
    (scratch := done.folder.parent / "far" / "away").mkdir(parents=True)
    done.results.symlink_to(done.results.rename(scratch / "results"))
    status, output = snakemake(done, "--configfile", "other.yaml")
    assert status and "the study in study.yaml, which this study would overwrite" in output
    assert done.run() == set()


def test_no_study_overwrites_the_default_ones_results(project):
    assert snakemake(project, "results/datasets/cities/questions.parquet")[0] == 0
    project.config["results_dir"] = "results"
    assert project.run(succeeds=False) == set() and "holds the results of the default study" in project.output


def test_a_second_run_is_refused_and_ctrl_c_says_how_to_go_on(tmp_path, warm):
    config = tiny_study(tmp_path, samples=800) | {"results_dir": str(tmp_path / "results")}
    config["compute"]["batch_tokens"] = 4  # which leaves time to interrupt
    first, second = (Project(tmp_path / name, config, warm) for name in "ab")
    for project in (first, second):
        project.folder.mkdir()
    with subprocess.Popen(
        first.command("tables"),
        cwd=first.folder,
        env=os.environ | ENV,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        while not (first.results / "logs/generate/one/mine.log").exists():
            assert running.poll() is None, running.stdout.read()
            time.sleep(0.05)
        os.killpg(running.pid, signal.SIGSTOP)
        try:
            second.run("tables", succeeds=False)
            assert "Another run is writing to" in second.output
            second.run("tables", "--dry-run")
        finally:
            os.killpg(running.pid, signal.SIGCONT)
            os.killpg(running.pid, signal.SIGINT)
        output = running.communicate(timeout=120)[0]
    assert running.returncode and output.splitlines()[-1].startswith("The run was interrupted. What was finished")
    assert "Error" not in output and "Traceback" not in output, output

    shutil.rmtree(second.folder)
    first.config["compute"]["batch_tokens"] = 2048
    assert first.run(str(first.results / "runs/one/mine/answers.parquet")) == {"generate/one/mine"}

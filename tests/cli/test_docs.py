"""The manual's examples work, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
import yaml
from studies import ENV, ROOT, blocks
from warm import request

from anchorprobe import cli
from anchorprobe.config.files import read_config
from anchorprobe.config.paths import Wildcards
from anchorprobe.steps.sources import DrawQuestions
from anchorprobe.study.reading import study_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_study_files(page, monkeypatch):
    monkeypatch.chdir(ROOT / "examples/plugin")
    assert "shared/" not in page.read_text()
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
    for block in blocks(page, "yaml"):
        assert study_of(yaml.safe_load(block)).models


def test_the_tables_of_experiments_claims_and_methods_follow_from_the_registry():
    pages = runpy.run_path(str(ROOT / "docs/tables.py"))["pages"]()
    assert len(pages) == 3 and all(page.read_text() == text for page, text in pages.items()), "run `make docs`"


def test_the_commands(project, monkeypatch):
    """Runs are dry ones here. test_detectors.py has `score`, and test_workflow.py the shipped studies."""
    project.config["results_dir"] = "results"
    shutil.copytree(ROOT / "config", project.folder / "config")
    monkeypatch.chdir(project.folder)
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = dict.fromkeys(tuple(shlex.split(part, comments=True)) for line in lines for part in line.split(" && "))
    for program, *arguments in commands:
        if program == "make":
            assert re.search(rf"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        elif program == "pip":
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert re.fullmatch(rf"install \.\[({'|'.join(extras)})\]", " ".join(arguments))
        elif program == "snakemake":
            given = [*arguments, "--dry-run", "--snakefile", str(ROOT / "Snakefile")]
            status, output = request(project.warm, project.folder, os.environ | ENV, arguments=given)
            assert status == 0 and "rule figure" in output, output
        elif program != "anchorprobe":
            pytest.fail(f"{program} is not checked")
        elif arguments[0] == "score":
            assert cli.commands._parser().parse_args(arguments).output.suffix == ".csv"
        elif arguments[0] == "evaluate":
            assert not cli.commands._parser().parse_args(arguments).output.suffix
        elif arguments[0] != "run":
            (project.folder / "study.yaml").unlink(missing_ok=True) if arguments == ["init"] else project.command()
            cli.main(arguments)
        elif arguments[1:3] == ["--configfile", "study.yaml"]:
            project.run(*arguments[3:], "--dry-run")
        else:
            files = cli.commands._parser().parse_known_args(arguments)[0].configfile
            assert all(study_of(read_config(file)).runs for file in files)


def test_the_python_example_repeats_a_stored_knockout(project, monkeypatch):
    project.config["results_dir"] = "results"
    project.config["models"] = {"smollm2-135m": project.config["models"]["one"]}
    project.config["datasets"] = {"cities": project.config["datasets"]["mine"]}
    knockout = "results/runs/smollm2-135m/cities/mlp.answer_last/knockout.parquet"
    project.run(knockout)
    monkeypatch.chdir(project.folder)
    exec(blocks(ROOT / "docs/outputs.md", "python")[0], names := {})
    stored = pd.read_parquet(knockout).query(f"condition == 'question' and id == '{names['sample'].id}'")
    np.testing.assert_allclose([names["p_before"], names["p_after"]], [stored.p_before, stored.p_after], atol=1e-4)


def test_the_tutorials_script_writes_the_questions_that_its_study_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/tutorial.md"
    exec(blocks(page, "python")[0], {})
    study = study_of(yaml.safe_load(blocks(page, "yaml")[0]))
    questions = DrawQuestions.of(study, Wildcards(dataset="states")).draw(study.data_file("states"))
    assert len(questions) == 900 and list(questions.set_index("subject").gold["Los Angeles"]) == ["California"]

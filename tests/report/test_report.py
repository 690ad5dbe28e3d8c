"""The report, in a real browser."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select
from studies import Project, tiny_study
from tiny import made_up_questions, write_jsonl

from anchorprobe.config.paths import StudyPaths
from anchorprobe.report.page import write_report
from anchorprobe.report.samples import marked
from anchorprobe.runtime.storage import read_table, write_table
from anchorprobe.steps.graph import Graph
from anchorprobe.steps.report import Report
from anchorprobe.study.reading import parse_study
from anchorprobe.study.registry import load_registry

MARKUP = "🐎 </script><img src=x onerror=document.title='run'><b>&amp; <!-- {{ 7*7 }}"


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("report")
    project = Project(folder, tiny_study(folder, samples=300), warm)
    questions = [row | {"question": f"{MARKUP} {row['question']}"} for row in made_up_questions(300)]
    write_jsonl(folder / "my questions.jsonl", [row | {"answers": [MARKUP, *row["answers"]]} for row in questions])
    project.config["models"]["one"]["title"] = "<i>$one$</i>"
    project.config["prompt"]["system"] = "</pre><b>Be brief"
    project.config["experiments"] = {name: not entry.measure for name, entry in load_registry().experiments.items()}
    project.config["detectors"] = {"seeds": 1, "pr": False, "p_true": False}
    project.run(draw=True)
    return project


@pytest.fixture(scope="module")
def browser(study, tmp_path_factory):
    binary, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    quiet = [
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "disable-quic",
        "no-first-run",
    ]
    for flag in ["headless", "disable-gpu", "disable-dev-shm-usage", *quiet, *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    alone = tmp_path_factory.mktemp("alone") / "report.html"  # away from every other file
    shutil.copy(study.results / "report.html", alone)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        chromium.get(alone.as_uri())
        yield chromium


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def test_it_opens_with_the_claims_and_shows_every_figure(study, browser):
    claims = pd.read_csv(study.results / "tables/claims.csv")
    assert browser.find_element(By.CSS_SELECTOR, "main section").get_attribute("id") == "claims"
    assert texts(browser, "#claims .verdict") == list(claims.verdict)
    decoded = "i => (i.loading = 'eager', i.decode().then(() => i.naturalWidth))"
    sizes = browser.execute_script(f"return Promise.all([...document.images].map({decoded}))")
    assert len(sizes) == len(texts(browser, "figcaption")) == len(list((study.results / "figures").rglob("*.png")))
    assert min(sizes) > 500
    revision = pd.read_parquet(study.results / "runs/one/mine/samples.parquet").attrs["revision"]
    assert all(part in texts(browser, "#provenance")[0] for part in (revision, "transformers 5.", "samples: 300"))
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


def test_markup_stays_text(browser):
    assert browser.title == "anchorprobe report" and not browser.find_elements(By.CSS_SELECTOR, "b, i, #samples img")
    assert all(text.startswith(MARKUP) for column in (2, 4) for text in texts(browser, f"#rows td:nth-child({column})"))
    assert texts(browser, "#rows td")[0] == "<i>$one$</i>, mine"


def test_filters_search_and_pages(study, browser):
    run = study.results / "runs/one/mine"
    layer = pd.read_csv(study.results / "tables/summary.csv").best_layer[0]
    knockout = pd.read_parquet(run / "mlp.answer_last/knockout.parquet")
    rows = pd.read_parquet(run / "samples.parquet").merge(
        knockout.query(f"condition == 'question' and layer == {layer}")
    )
    assert texts(browser, "#count") == [f"1–50 of {len(rows)}"]
    browser.find_element(By.XPATH, "//button[.='Next']").click()
    assert texts(browser, "#rows td:nth-child(2)") == list(rows.question[50:100])

    Select(browser.find_element(By.NAME, "pathway")).select_by_value("Q")
    Select(browser.find_element(By.NAME, "label")).select_by_value("wrong")
    rows = rows[(rows.anchor == "Q") & ~rows.correct]
    assert texts(browser, "#rows td:nth-child(2)") == list(rows.question)

    sample, search = rows.iloc[-1], browser.find_element(By.NAME, "search")
    search.send_keys(sample.subject.upper())
    row = f"#rows tr:nth-child({texts(browser, '#rows td:nth-child(2)').index(sample.question) + 1})"
    assert len(texts(browser, "#rows tr")) < len(rows)
    assert texts(browser, f"{row} td")[4:6] == ["wrong", "Q"]
    assert list(map(float, texts(browser, f"{row} td")[6:])) == pytest.approx(
        [sample.p_before, sample.p_after], abs=0.006
    )
    assert " ".join(texts(browser, f"{row} mark")) == " ".join([*sample.exact_question, sample.exact_answer])
    search.send_keys(" (nowhere")
    assert texts(browser, "#count") == ["No sample matches."]


def test_the_probes_verdict_is_not_taken_from_a_rounded_probability(study, browser, tmp_path):
    results = shutil.copytree(study.results, tmp_path / "results")
    path = results / "runs/one/mine/mlp.answer_last/knockout.parquet"
    knockout = read_table(path)
    write_table(path, knockout.assign(p_before=np.where(knockout.id == knockout.id[0], 0.5, 0.500001)))
    graph = Graph(parse_study(study.config))
    write_report(StudyPaths(results), graph.step(Report.task(graph.root)).contents)
    browser.get((results / "report.html").as_uri())
    Select(browser.find_element(By.NAME, "verdict")).select_by_value("right")
    assert texts(browser, "#count") == ["1–1 of 1"]
    browser.back()


def test_marks_leave_out_a_tokens_leading_space():
    assert marked("in New York now", [(2, 6), (6, 11)]) == ["in ", "New York", " now"]
    assert marked("Lima", [(-1, 4)]) == ["", "Lima"]


def test_snakemakes_own_report(study):
    study.run("--report", "snakemake.html")
    page = (study.folder / "snakemake.html").read_text()
    assert all(re.search(name, page) for name in ("main.png", "verdicts.png", "claims.csv"))

"""The report as a reviewer meets it: compared, printed, on a phone and in the dark. Each kind of study is tried."""

import base64
import io
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import accumulate, combinations_with_replacement, pairwise
from unicodedata import normalize
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.support.ui import Select
from studies import Project, only, tiny_study
from tiny import WORDS, made_up_questions, marked_rows, save_model, write_jsonl

from anchorprobe.config.paths import StudyPaths, Wildcards
from anchorprobe.report import samples
from anchorprobe.report.page import write_report
from anchorprobe.runtime.storage import read_csv, write_csv
from anchorprobe.steps.report import WriteReport
from anchorprobe.study.reading import parse_study
from anchorprobe.study.registry import load_registry
from anchorprobe.tables.claims import QUALIFIED, claims_by_dataset, judge_claims

CONTRAST = """
const luminance = (colour) => d3.rgb(colour) && [0.2126, 0.7152, 0.0722].reduce((sum, weight, at) => {
  const value = d3.rgb(colour)["rgb"[at]] / 255;
  return sum + weight * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
}, 0.05);
const paper = luminance(getComputedStyle(document.body).backgroundColor);
return [...document.querySelectorAll(arguments[0])].map((one) => {
  const { stroke, opacity, strokeOpacity } = getComputedStyle(one), ratio = luminance(stroke) / paper;
  return opacity * strokeOpacity < 1 ? 0 : Math.max(ratio, 1 / ratio);
});
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """Two models and sites, passages, a dataset that fails, one with spans, and samples that are thinned."""
    folder = tmp_path_factory.mktemp("reading")
    project = Project(folder, tiny_study(folder, samples=160), warm)
    project.config["models"]["two"] = {"id": save_model(folder / "two", seed=1)}
    rows = [row | {"context": " ".join(WORDS[n % 25 :][:5]) + f" {n}"} for n, row in enumerate(made_up_questions(160))]
    failing = [row | {"answers": ["never said"]} for row in made_up_questions(40)]
    for name, own in [("mine", rows), ("failing", failing), ("long", marked_rows(60))]:
        project.config["datasets"][name] = {"path": write_jsonl(folder / f"{name}.jsonl", own)}
    project.config |= {"probe": {"sites": ["mlp", "resid"]}, "experiments": only("bimodality", "verdicts")}
    project.config["experiments"]["fewest"] = 10
    project.config["figures"] = {
        "main": {},
        "second": {"models": ["one"], "datasets": ["failing"], "colors": {"failing": "cyan"}},
    }
    project.run()
    with patch.object(samples, "MOST_SAMPLES", 60):
        rewrite(project.results, project.config)
    return project


def rewrite(results, config):
    study = parse_study(config)
    write_report(StudyPaths(results), WriteReport.of(study, Wildcards()).contents, study.chosen_experiments)


@pytest.fixture
def page(study, any_browser):
    any_browser.open(study.results / "report.html")
    return any_browser


def test_every_choice_of_curves_has_one_scale_that_holds_its_bands(page):
    scales = set()
    for name, text in [("condition", "other words (control)"), ("site", "resid"), ("condition", "the passage")]:
        Select(page.one(f"#explorer [name={name}]")).select_by_visible_text(text)
        page.until(lambda: len(page.all(".panels svg")) == 2)
        scales |= set(page.all(".panels svg", "String(e.scale('y').domain)"))
        for top, height, (bottom, limit) in page.all(
            "#explorer [aria-label=area] path",
            "[e.getBBox().y, e.getBBox().height, e.ownerSVGElement.scale('y').range]",
        ):
            assert not height or limit - 1 <= top <= top + height <= bottom + 1
    assert len(scales) == 1


def test_a_small_group_is_faint_and_on_no_line(study, page):
    curves = read_csv(study.results / "tables/delta_p.csv").query("condition == 'question' and site == 'mlp' and n > 0")
    faint = page.all("#explorer [aria-label=dot] path", "getComputedStyle(e).opacity < 1")
    assert 0 < sum(faint) == (curves.n < 10).sum() < len(faint)
    lines = "".join(page.all("#explorer [aria-label=line] path", "e.getAttribute('d') ?? ''"))
    assert lines.count(",") == len(faint) - sum(faint)


def test_a_colour_and_a_mark_mean_the_same_in_pictures_and_charts(study, page):
    page.all("details", "e.open = true")
    page.until(lambda: page.all("#claim-probe [aria-label=dot] path"))
    look = "[d3.color(getComputedStyle(e).stroke).hex(), getComputedStyle(e).fill === 'rgb(255, 255, 255)']"
    keys = page.all(".legend polygon:only-of-type", f"[e.closest('span').textContent, ...{look}]")
    meanings = {text: {tuple(rest) for other, *rest in keys if other == text} for text, *_ in keys}
    assert all(len(looks) == 1 for looks in meanings.values())  # also in a figure of one dataset, with its own colours
    for colour in {colour for _, colour, _ in keys}:
        assert len({(text.rpartition("(")[2], hollow) for text, own, hollow in keys if own == colour}) == 1
    (q,), (a,) = meanings["Q-Anchored (mine)"], meanings["A-Anchored (mine)"]
    curves = read_csv(study.results / "tables/delta_p.csv").query("condition == 'question' and site == 'mlp' and n > 0")
    drawn = page.all("#explorer [aria-label=dot] path", look)
    assert list(map(tuple, drawn)) == [{"Q": q, "A": a}[anchor] for anchor in curves.anchor] and a[1] and not q[1]
    assert set(map(tuple, page.all("#claim-probe [aria-label=dot] path", look))) == {q}
    source = page.all("#figure-experiments-bimodality img", "e.src")[0]
    picture = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).convert("RGB")
    assert {ImageColor.getrgb(q[0]), ImageColor.getrgb(a[0])} <= {colour for _, colour in picture.getcolors(10**6)}


def redone(rows, fewest):
    """The verdict that a reader gets by the page's steps, from each dataset's smallest group, p and power."""
    counted = [(p, power) for smallest, p, power in rows if smallest >= fewest]
    passing, half = sum(p < 0.05 for p, _ in counted), len(counted) / 2
    weak = sum(p >= 0.05 and power < 0.8 for p, power in counted)
    if not counted:
        return "too few samples"
    if passing + weak < len(counted) and (passing > half or min(counted)[0] < 0.05 / len(counted)):
        return "mixed"
    return "supported" if passing > half else "too few samples to tell" if passing + weak > half else "not supported"


def test_the_steps_for_two_groups_lead_to_every_verdict(study, browser):
    browser.open(study.results / "report.html")
    rule, (claim,) = browser.text("#claim-two_groups .rule"), load_registry().experiments["bimodality"].claims
    kinds = [(5, 0.001, 1), (30, 0.001, 1), (30, 0.04, 0.5), (30, 0.3, 0.5), (30, 0.3, 0.9)]
    cases = [case for count in (1, 2, 3) for case in combinations_with_replacement(kinds, count)]
    rows = [(str(model), str(at), *row) for model, case in enumerate(cases) for at, row in enumerate(case)]
    rows = pd.DataFrame(rows, columns=["model", "dataset", "smallest", "p_value", "power"]).eval(
        "too_few = smallest < 10"
    )
    rows = rows.assign(answers="study", subset="all", group="all", best=True, n=30, value=50, ci_low=40, ci_high=60)
    tables = {"own": rows.assign(**claim.criterion.rows)}
    verdicts = judge_claims([("own", replace(claim, control=None))], tables, rows.model.unique()).verdict
    assert list(verdicts) == [redone(case, 10) for case in cases] and verdicts.nunique() == 5
    assert all(f"“{one}”" in rule for one in {*verdicts, *QUALIFIED.values()}) and "under 10" in rule
    test_rows, counted = map(int, browser.rows("#claim-two_groups")[0][2:4])
    assert counted < test_rows and "Counted are the test rows that do not repeat another" in rule


def test_a_verdict_shows_the_count_and_the_reason_that_decided(study, browser, tmp_path):
    results, claims = shutil.copytree(study.results, tmp_path / "results"), parse_study(study.config).claims[1:2]
    rows = [
        ("one", "mine", 83, 40, 50, 40, 60),
        ("one", "failing", 80, 40, 4, -3, 11),
        ("two", "mine", 91, 7, 9, 1, 17),
    ]
    rows = pd.DataFrame(rows, columns=["model", "dataset", "n", "smallest", "value", "ci_low", "ci_high"])
    rows = rows.assign(
        answers="study", subset="all", group="all", best=True, measure="excess", too_few=rows.smallest < 10
    )
    given = claims, {"main": rows.assign(more_questions=[np.nan, np.nan, 70])}, ["one", "two"]
    for name, new in [("claims", judge_claims(*given)), ("claims_by_dataset", claims_by_dataset(*given))]:
        path = results / f"tables/{name}.csv"
        write_csv(path, pd.concat([read_csv(path).query("claim != 'knockout'"), new]))
    rewrite(results, study.config)
    browser.open(results / "report.html")
    _, short, mean, few, _ = browser.rows("#claim-knockout")
    assert short[-1] == "falls short of one that passes" and "an interval wholly below the first" in browser.text(
        ".rule"
    )
    assert mean[-2:] == ["mixed", "it passes on mine, and clearly not on failing"]
    assert few[3:5] == ["91", "7"] and few[-1].endswith(
        "under 10 right or wrong answers; needs about 70 more questions"
    )
    assert "about 70 more questions" in browser.text("#claim-knockout summary")


def test_each_filter_has_its_column(page):
    labels = page.all("#filters label:has(select)", "e.firstChild.data")
    assert "Rests on" in labels and set(labels) <= set(page.all("#samples th"))
    Select(page.one("[name=verdict]")).select_by_visible_text("wrong")
    assert {row[page.all("#samples th").index("Probe said")] for row in page.rows("#samples")} == {"wrong"}


def test_back_returns_to_the_place_before_a_link(page):
    top = "return arguments[0].getBoundingClientRect().top"
    for link in page.find_elements("css selector", ".finding a"):
        page.execute_script("arguments[0].scrollIntoView({block: 'center'})", link)
        page.place()
        before, target = page.execute_script(top, link), link.get_dom_attribute("href")
        link.click()
        page.place()
        assert page.all(target, "e.open !== false && Math.abs(e.getBoundingClientRect().top) < 2") == [True]
        page.back()
        page.place()
        assert page.execute_script(top, link) == pytest.approx(before, abs=2), target
    address = page.current_url
    page.get("about:blank")
    page.get(f"{address}#claim-two_groups")
    page.until(lambda: page.all(".panels svg") and page.all("#claim-two_groups svg") and page.place())
    assert page.all("#claim-two_groups", "Math.abs(e.getBoundingClientRect().top) < 2") == [True]


def test_back_keeps_the_page_of_the_list(page):
    page.one("#pages button + button").click()
    count = page.text("#count")
    assert count.startswith("21–40")
    page.one("nav a").click()
    page.place()
    page.get("about:blank")
    page.back()
    page.until(lambda: page.text("#count") == count)


def test_all_of_it_is_printed_and_each_figure_and_table_stays_with_its_heading(page):
    if not shutil.which("pdftotext"):
        pytest.skip("needs poppler's pdftotext and pdfimages")
    options, pdf = PrintOptions(), page.folder / "report.pdf"
    options.page_width, options.page_height = 21.0, 29.7
    figures = page.all(
        "figure:has(img)",
        "[...['h4', 'figcaption'].map(name => e.querySelector(name).textContent), e.querySelectorAll('img').length]",
    )
    headed = page.all(
        ":is(details, #runs > div, #provenance > div):has(table)",
        "[e.querySelector('summary, h2, h3').textContent, e.querySelector('thead').textContent]",
    )
    pdf.write_bytes(base64.b64decode(page.print_page(options)))

    def read(*command):
        return normalize("NFKC", subprocess.run(command, capture_output=True, text=True, check=True).stdout)

    def bare(text):
        return "".join(text.split())

    sheets = [bare(sheet) for sheet in read("pdftotext", "-raw", pdf, "-").split("\f")]
    pictured = [int(number) for number in re.findall(r"(?m)^ *(\d+) +\d+ image", read("pdfimages", "-list", pdf))]
    assert len(pictured) == sum(count for *_, count in figures) and len(figures) > 3
    for (heading, caption, count), end in zip(figures, accumulate(count for *_, count in figures), strict=True):
        assert (
            bare(heading) in sheets[pictured[end - count] - 1] and bare(caption)[-25:] in sheets[pictured[end - 1] - 1]
        )
    for heading, columns in headed:
        both = f"{re.escape(bare(heading))}.*{re.escape(bare(columns))}"
        assert any(re.search(both, sheet) for sheet in sheets), heading
    whole = "".join(sheets)
    assert whole.count("Smallestgroup") == len(page.all(".claim table:has(th:nth-child(6))")) > 2  # and so no cards
    assert whole.count("Thedashedlineisat") == len(page.all(".forest.fitted")) > 2


@pytest.mark.parametrize("dark", [False, True])
def test_it_is_readable_on_a_phone(study, browser, dark):
    browser.open(study.results / "report.html", 390, dark)
    browser.all("details", "e.open = true")
    browser.until(lambda: browser.all("#claim-two_groups svg"))
    for ticks in browser.all("[aria-label='x-axis tick label']", "[...e.children].map(t => t.getBoundingClientRect())"):
        assert all(one["right"] + 2 < other["left"] for one, other in pairwise(ticks))
    assert browser.all("html", "e.scrollWidth <= e.clientWidth") == [True]
    drawn = "#explorer [aria-label=area] path, #explorer [aria-label=line] path, .forest [aria-label=rule] line"
    assert min(browser.execute_script(CONTRAST, drawn)) >= 3


def test_the_latex_tables_have_the_tables_figures(study):
    tables = study.results / "tables"
    aurocs = read_csv(tables / "summary.csv").query("site == 'mlp'").test_auroc.dropna()
    for name, values in [("summary", aurocs), ("differences", read_csv(tables / "differences.csv").value)]:
        text = (tables / f"{name}.tex").read_text().replace("$-$", "-")
        assert all(f"& {value:z.1f}" in text for value in values) and len(values) > 1
    claims = read_csv(tables / "claims.csv").query("test == 'paper' and verdict != 'not run'")
    assert all(rf"& {one} \\" in (tables / "claims.tex").read_text() for one in claims.conclusion)


def test_it_shows_the_gaps_the_models_differences_and_the_marked_spans(study, page):
    assert "2 of the runs cannot be probed" in page.text("#gaps") and page.all("#thinned")
    auroc = read_csv(study.results / "tables/differences.csv").set_index("measure").value.auroc
    assert float(page.rows("#differences")[0][4].split()[0].replace("−", "-")) == pytest.approx(auroc, abs=0.06)
    test = pd.read_parquet(study.results / "runs/one/long/samples.parquet").query("split == 'test'")
    shown = page.all(
        ".responses:first-of-type article > .response",
        "[e.textContent, [...e.querySelectorAll('.marked')].map(m => m.textContent).join('')]",
    )
    assert shown == [[row.response, "".join(row.response[a:b] for a, b in row.spans)] for row in test[:20].itertuples()]
    assert page.all(".response .flagged")

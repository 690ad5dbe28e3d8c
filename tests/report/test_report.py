"""The report, in a real browser."""

import re
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
import yaml
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select
from sklearn.metrics import cohen_kappa_score
from studies import Project, tiny_study
from tiny import made_up_questions, save_reader, write_jsonl

from anchorprobe.config.paths import StudyPaths, Wildcards
from anchorprobe.figures.tiles import DPI
from anchorprobe.report import embedded, findings, samples
from anchorprobe.report.page import write_report
from anchorprobe.runtime.storage import read_csv, read_table, write_csv, write_table
from anchorprobe.steps.report import WriteReport
from anchorprobe.study.reading import parse_study
from anchorprobe.study.registry import load_registry
from anchorprobe.study.study import Study
from anchorprobe.tables.claims import MIXED, NOT_SUPPORTED, QUALIFIED, SUPPORTED, TOO_FEW

MARKUP = "🐎 </script><img src=x onerror=document.title='run'><b>&amp; <!-- {{ 7*7 }} Cumaná Łódź"
DOTS = "[aria-label=dot] path"
KNOCKOUT = "runs/one/mine/mlp.answer_last/knockout.parquet"


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("report")
    project = Project(folder, tiny_study(folder, samples=300), warm)
    questions = [row | {"question": f"{MARKUP} {row['question']}"} for row in made_up_questions(300)]
    questions = [row | {"answers": [MARKUP, *row["answers"]]} for row in questions]
    write_jsonl(folder / "my questions.jsonl", [*questions, questions[0], {"question": "Why?"}])
    project.config["models"]["one"]["title"] = "<i>$one$</i>'"
    project.config["prompt"]["system"] = "</pre><b>Be brief"
    project.config |= {"probe": {"sites": ["mlp", "attn"]}, "spans": {"reader": save_reader(folder / "reader")}}
    project.config["experiments"] = {name: not entry.measure for name, entry in load_registry().experiments.items()}
    project.config["experiments"] |= {"fewest": 5, "crossed": True}
    project.config["detectors"] = {"seeds": 1, "pr": False, "p_true": False, "attention": False}
    project.run(draw=True)
    return project


@pytest.fixture
def page(study, browser):
    browser.open(study.results / "report.html")
    return browser


@pytest.fixture(scope="module")
def tested(study):
    layer = table(study, "summary").best_layer[0]
    knockout = pd.read_parquet(study.results / KNOCKOUT).query(f"condition == 'question' and layer == {layer}")
    return pd.read_parquet(study.results / "runs/one/mine/samples.parquet").merge(knockout)


def table(study, name):
    return pd.read_csv(study.results / f"tables/{name}.csv")


def numbers(text):
    return [float(found) for found in re.findall(r"-?\d+\.?\d*", text.replace("−", "-"))]


def choose(browser, form, **values):
    for name, value in values.items():
        Select(browser.one(f"{form} [name={name}]")).select_by_visible_text(value)


def rewritten(results, config):
    study = parse_study(config)
    write_report(StudyPaths(results), WriteReport.of(study, Wildcards()).contents, study.chosen_experiments)
    return results / "report.html"


def test_it_opens_with_findings_from_the_tables(study, page, tested):
    run, found = table(study, "summary").iloc[0], page.text("#findings")
    assert page.all("main section", "e.id")[0] == "findings" and "arXiv:2601.07422" in found
    assert f"in {run.test_auroc:.0f}% of pairs" in found and f"verdict on {run.q_share:.0f}% of the test" in found
    assert f"{100 * tested.correct.mean():.0f}% of the test answers were right" in found
    (asked,) = page.rows("#findings")
    assert asked[1].startswith(MARKUP) and numbers(f"{asked[2]} {asked[5]}") == [run.questions, len(tested)]
    means = table(study, "detection_mean").set_index("method").auroc
    rival = means.drop(["combined", "combined_knockout"]).idxmax()
    assert re.search(
        f"“{load_registry().methods[rival].title}”, the best of all [^.]*, reaches {means[rival]:.1f}%", found
    )
    shares = table(study, "crossed").query("best and measure == 'share'").value
    assert [numbers(cell)[0] for cell in page.rows("#figure-experiments-crossed")[0][3:6]] == pytest.approx(
        list(shares), abs=0.06
    )
    kappa = cohen_kappa_score(tested.anchor == "Q", tested.p_before <= 0.5)
    assert f"κ {kappa:.2f},".replace("-", "−") in found
    assert f"AUROC is {table(study, 'detection_mean').set_index('method').auroc.combined:.1f}%" in found
    assert all(term in page.text("dt") for term in ("Q-Anchored", "pathway", "Echo", "MoP", "Combined", "AUROC"))
    assert all(page.all("a[href]", "!!document.getElementById(e.hash.slice(1))"))
    assert "experiments: {saliency: true}" in page.text("#not-run") and "not run" not in page.text(".verdict")


@pytest.mark.parametrize("rival", ["probe", "question_only"])
def test_the_opening_gives_the_strongest_baseline_and_no_method_twice(study, rival):
    means = table(study, "detection_mean").set_index("method").assign(auroc=60.0, best_rival=rival)
    means.loc[["combined", "probe", "question_only"], "auroc"] = 96, 94.1 if rival == "probe" else 90, 92.8
    text = findings._detector(means, WriteReport.of(parse_study(study.config), Wildcards()).contents).text
    assert (
        text.count("92.8") == 1
        and "the strongest baseline and a probe that never sees the answer, reaches 92.8" in text
    )
    assert text.count("“Probe”") + text.count("the probe") == (rival == "probe")


def test_the_counts_of_claims_add_up_in_the_badges_words():
    failed, untested = QUALIFIED[NOT_SUPPORTED], QUALIFIED[TOO_FEW]
    pairs = [[SUPPORTED] * 2, [failed] * 2, [untested] * 2, [untested] * 2, [MIXED, SUPPORTED], [NOT_SUPPORTED] * 2]
    rows = pd.DataFrame([(n, one) for n, pair in enumerate(pairs) for one in pair], columns=["claim", "conclusion"])
    lead, text, _ = findings._tally(rows, 2)
    assert lead == "1 of 6 claims is supported on every model." and sum(numbers(text)) == 5
    assert f"2 are “{untested}”; 1 is “{failed}”; 1 is “not supported”." in text
    assert "Depending on the model, 1 is “mixed” or “supported”." in text


def test_each_table_has_its_numbers_in_the_download_beside_it(page):
    """A table's download is the first that follows it. The claims' tables share theirs, and the runs' counts."""
    beside = page.all(
        "#claims table, #detectors table, #runs table, [id^=figure] table",
        "[[...e.querySelectorAll('tbody td')].map(cell => cell.textContent), "
        "[...(e.closest('.claim')?.parentNode.querySelector(':scope > p:has(button)') ?? e.nextElementSibling ?? e)"
        ".querySelectorAll('[data-table]')].map(one => one.dataset.table), !!e.closest('.claim')]",
    )
    checked = set()
    for cells, names, of_claim in beside:
        if shown := [
            one for cell in cells if re.fullmatch(r"−?\d[^a-z]*( points)?( \(.*\))?", cell) for one in numbers(cell)
        ]:
            files = [page.offered(name) for name in names + ["runs.csv"] * of_claim]
            held = np.concatenate([one.select_dtypes("number").to_numpy().ravel() for one in files])
            assert all(np.nanmin(abs(held - one)) < 0.0501 for one in shown), names
            checked |= set(names)
    assert len(checked) > 4


def test_the_download_of_the_runs_says_which_rows_it_counts(study, page, tested):
    runs = page.downloaded("#runs [data-table]")
    assert all("test" in name for name in runs.select_dtypes("number").drop(columns="best_layer"))
    assert numbers(" ".join(page.rows("#runs > div")[0][2:])) == pytest.approx(list(runs.iloc[0, 4:]), abs=0.051)
    summary = table(study, "summary").iloc[0]
    assert summary.test_accuracy == pytest.approx(100 * tested.correct.mean()) != summary.accuracy
    assert runs.test_accuracy[0] == pytest.approx(summary.test_accuracy, abs=0.001)


def test_it_is_whole_when_it_is_alone(study, page):
    sizes = page.execute_script(
        "return Promise.all([...document.querySelectorAll('main img')].map("
        "i => (i.loading = 'eager', i.decode().then(() => i.naturalWidth))))"
    )
    drawn = sorted(path.relative_to(study.results).as_posix() for path in study.results.glob("figures/**/*.csv"))
    offered = page.all(".picture:has(img) figcaption", "e.querySelector('[data-table]').dataset.table")
    assert sorted(offered) == drawn and min(sizes) > 400
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert "not in this file" not in page.text("main") and len(set(page.all("[data-table]"))) > 12
    whole = page.downloaded("[data-table='tables/delta_p.csv']")
    pd.testing.assert_frame_equal(whole, table(study, "delta_p"), rtol=1e-4)
    settings = yaml.safe_load(page.all("#settings pre")[0])
    left_out = set(Study.model_fields) - set(settings) | {"gpus", "offload", "size"} - set(settings["models"]["one"])
    unlisted = left_out - set(page.all("#settings p code"))
    assert all(getattr(parse_study(study.config), name) == Study.model_fields[name].default for name in unlisted)
    for model in ("one", "_reader"):
        assert pd.read_json(study.results / f"models/{model}/model.json", typ="series").revision in page.text(
            "#provenance"
        )
    assert re.search(r"Made on \d{4}-\d\d-\d\d with anchorprobe \d", page.text("header"))
    assert {"duplicate", "no answer"} <= {row[3] for row in page.rows("#exclusions")}


def test_markup_stays_text(page):
    page.one("#rows button").click()
    page.one("#claim-probe summary").click()
    page.until(lambda: page.all(".forest svg") and page.all("#rows svg"))
    assert page.title == "anchorprobe report" and not page.all("b, i, #samples img")
    question, _, gold, model, *_ = page.rows("#samples")[0]
    assert question.startswith(MARKUP) and gold.startswith(MARKUP) and model == "<i>$one$</i>'"


def test_a_claim_opens_to_the_quantity_that_is_judged(study, page):
    judged = table(study, "claims").query("verdict != 'not run' and test == 'paper'")
    assert page.all(".claim .verdict", "e.firstChild.data.trim()") == list(judged.conclusion) and not page.all(
        ".forest svg"
    )
    page.one(".finding a[href='#claim-knockout']").click()
    (dot,) = page.until(
        lambda: page.all(
            f"#claim-knockout {DOTS}", "e.ownerSVGElement.scale('x').invert(e.transform.baseVal[0].matrix.e)"
        )
    )
    excess = table(study, "excess").query("site == 'mlp'").set_index("layer").loc[table(study, "summary").best_layer[0]]
    _, _, _, n, _, value, *_ = page.rows("#claim-knockout")[0]
    assert numbers(f"{n} {value}") == pytest.approx(
        list(excess[["n", "excess", "excess_low", "excess_high"]]), abs=0.06
    )
    assert "points" in value and page.rows("#runs > div")[0][-2:] == [n, value.replace(" points", "")]
    assert "lies wholly above 0 points" in page.text("#claim-knockout .rule") and dot == pytest.approx(
        excess.excess, abs=0.01
    )
    p = table(study, "bimodality").query("measure == 'two_pathways' and condition == 'question'").p_value.iloc[0]
    assert numbers(page.rows("#claim-two_groups")[0][6]) == pytest.approx([p], abs=1e-3)


@pytest.mark.parametrize(
    ("cut", "condition", "site"), [("the key words", "question", "mlp"), ("other words (control)", "random", "attn")]
)
def test_the_main_figure_draws_offers_and_names_the_chosen_values(study, page, cut, condition, site):
    choose(page, "#explorer", condition=cut, site=site, dataset="mine")
    rows = table(study, "delta_p_control" if condition == "random" else "delta_p")
    rows = rows.query(f"condition == '{condition}' and site == '{site}'").dropna(subset="delta_p")
    page.until(lambda: len(page.all(f"#explorer {DOTS}")) == len(rows))
    drawn = page.all(f"#explorer {DOTS}", "e.ownerSVGElement.scale('y').invert(e.transform.baseVal[0].matrix.f)")
    file = page.downloaded("#explorer figcaption button").dropna(subset="delta_p")
    assert list(file.delta_p) == pytest.approx(drawn, abs=0.01) and drawn == pytest.approx(list(rows.delta_p), abs=0.06)
    assert set(file.split + file.condition + file.site) == {f"test{condition}{site}"}
    dot, rows = page.find_elements("css selector", f"#explorer {DOTS}")[-1], rows[rows.n > 0]
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", dot)
    ActionChains(page).move_to_element(dot).perform()
    tip, last = page.until(lambda: page.text("#explorer [aria-label=tip] tspan")), rows.iloc[-1]
    assert f"{last.anchor}-Anchored, mine" in tip
    assert numbers(tip) == pytest.approx([last.layer, last.n, last.delta_p, last.ci_low, last.ci_high], abs=0.06)


def test_filters_search_and_pages(page, tested):
    assert page.text("#count") == f"1–20 of {len(tested)}"
    following = page.one("#pages button + button")
    following.send_keys(Keys.ENTER)
    assert page.all("#rows td:first-child") == list(tested.question[20:40])
    ActionChains(page).send_keys(Keys.ENTER * 10).perform()
    assert (
        page.text("#count").endswith(f"–{len(tested)} of {len(tested)}") and page.switch_to.active_element == following
    )

    choose(page, "#filters", pathway="Q-Anchored", label="wrong")
    rows = tested[(tested.anchor == "Q") & ~tested.correct]
    assert page.all("#rows td:first-child") == list(rows.question[:20]) and len(rows)
    search = page.one("[name=search]")
    search.send_keys("cumana LODZ")
    assert page.all("#rows tr:first-child td:first-child .hit") == ["Cumaná", "Łódź"]
    search.send_keys(" (nowhere")
    assert page.text("#count") == "No sample matches."


def test_a_sample_opens_to_its_curves(study, page, tested):
    sample = tested.iloc[0]
    assert numbers(" ".join(page.rows("#samples")[0][9:])) == pytest.approx(
        [100 * sample.p_before, 100 * sample.p_after], abs=0.51
    )
    assert page.text("#rows tr:first-child mark") == " ".join([*sample.exact_question, sample.exact_answer])
    page.one("#rows button").click()
    drawn = page.until(lambda: page.all(".detail [aria-label=line] path", "e.getAttribute('d')"))
    scale = page.all(".detail svg", "e.scale('y').range")[0]
    shown = [np.interp(numbers(line)[1::2], scale[::-1], [1, 0]) for line in drawn]
    stored = pd.read_parquet(study.results / KNOCKOUT).query(f"condition == 'question' and id == '{sample.id}'")
    np.testing.assert_allclose(shown, [stored.p_before, stored.p_after], atol=0.006)
    assert page.text(".detail mark") == " ".join(sample.exact_question)


def test_back_and_a_reload_keep_the_filters_the_curves_and_what_is_open(page, tested):
    choose(page, "#filters", label="right")
    choose(page, "#explorer", site="attn")
    page.one("[name=search]").send_keys("lodz")
    page.one("#claim-probe summary").click()
    curves = page.until(lambda: page.all("#explorer [aria-label=line] path", "e.getAttribute('d')"))
    for leave in (page.refresh, lambda: (page.get("about:blank"), page.back())):
        page.place()
        leave()
        page.until(lambda: page.text("#count").endswith(f"of {tested.correct.sum()}"))
        page.until(lambda: page.all("#explorer [aria-label=line] path", "e.getAttribute('d')") == curves)
        assert page.all("[name=label], [name=search]", "e.value") == ["lodz", "right"]
        assert page.all("details[open]", "e.id") == ["claim-probe"]


def test_a_word_is_broken_only_if_it_is_very_long(study, browser):
    browser.open(study.results / "report.html", 1280)
    browser.all("details", "e.open = true")
    cells = "#rows td:nth-child(-n + 3) > :first-child, #doubtful_labels td:nth-child(n + 3):nth-child(-n + 5)"
    browser.all(cells, "e.textContent = 'Antananarivo'")
    browser.all("#rows button", "e.append(' and so on'.repeat(30))")
    lines = "(r => (r.selectNode(e.firstChild), r.getClientRects().length))(new Range())"
    assert set(browser.all(cells, lines)) == {1}
    browser.all(cells, "e.textContent = 'x'.repeat(300)")
    browser.prepare(1024, False)
    assert browser.all("html", "e.scrollWidth <= e.clientWidth") == [True]


def test_at_any_width_nothing_is_off_screen_and_each_picture_is_whole(study, browser):
    browser.open(study.results / "report.html", dark=True)
    browser.all("details", "e.open = true")
    assert max(numbers(browser.all("body", "getComputedStyle(e).backgroundColor")[0])) < 50
    for width, columns in [(1280, 2), (1024, 2), (800, 2), (390, 1)]:
        browser.prepare(width, True)
        browser.until(lambda: browser.all(".forest svg") and browser.all("html", "e.scrollWidth <= e.clientWidth")[0])
        boxes = browser.all(".verdict, td, svg, img, select", "e.getBoundingClientRect()")
        assert all(0 <= box["left"] <= box["right"] <= width for box in boxes)
        assert browser.all("main *:has(img)", "e.scrollWidth > e.clientWidth").count(True) == 0
        assert min(browser.all("main img", f"{DPI} * e.width / e.getAttribute('width')")) > 80  # pixels to an inch
        assert len(set(browser.all("#figure-detectors-comparison img", "e.x"))) == columns


def test_the_probes_verdict_is_not_taken_from_a_rounded_probability(study, browser, tmp_path):
    results = shutil.copytree(study.results, tmp_path / "results")
    knockout = read_table(results / KNOCKOUT)
    write_table(results / KNOCKOUT, knockout.assign(p_before=np.where(knockout.id == knockout.id[0], 0.5, 0.500001)))
    browser.open(rewritten(results, study.config))
    choose(browser, "#filters", verdict="right")
    assert browser.text("#count") == "1–1 of 1" and browser.rows("#samples")[0][6::3] == ["right", "≤ 50%"]
    choose(browser, "#filters", verdict="wrong")
    assert browser.rows("#samples")[0][6::3] == ["wrong", "> 50%"]


def test_a_weak_run_gives_no_finding(study, browser, tmp_path):
    results = shutil.copytree(study.results, tmp_path / "results")
    browser.open(rewritten(results, study.config | {"experiments": study.config["experiments"] | {"fewest": 80}}))
    assert browser.all(".finding a") == ["Every run had too few samples."]


def test_a_study_of_many_models_says_what_it_leaves_out(study, browser, tmp_path, monkeypatch, tested):
    results, models = shutil.copytree(study.results, tmp_path / "results"), ["one", *map(str, range(11, 0, -1))]
    for model, dataset in list(product(models, ["mine", "yours"]))[1:]:
        (results / "runs" / model).mkdir(exist_ok=True)
        (results / "runs" / model / dataset).symlink_to(study.results / "runs/one/mine")
    for path in (results / "tables").glob("*.csv"):
        rows = read_csv(path)
        rows = rows[:0] if path.stem == "differences" else rows
        for key, names in [("model", models), ("dataset", ["mine", "yours"])]:
            rows = pd.concat(rows.assign(**{key: name}) for name in names) if key in rows else rows
        if path.stem == "claims":
            rows.loc[rows.claim == "probe", "conclusion"] = ["mixed"] + ["supported"] * 11
        write_csv(path, rows)
    config = study.config | {"models": {name: {"id": "a/b", "title": f"Model {name}"} for name in models}}
    config["datasets"] = dict.fromkeys(["mine", "yours"], study.config["datasets"]["mine"])
    for module, name, room in [
        (samples, "SAMPLE_ROOM", 10_000),
        (embedded, "IMAGE_ROOM", 60_000),
        (embedded, "TABLE_ROOM", 9000),
    ]:
        monkeypatch.setattr(module, name, room)
    browser.open(rewritten(results, config), 390)
    assert browser.all("#explorer h4") == [f"Model {name}" for name in models]
    assert "Mixed (Model one); supported (11 models)." in browser.text(".finding")
    badges, tally = browser.all(".claim .outcome", "e.children.length"), browser.text(".finding:has([href='#claims'])")
    held, total, *others = numbers(tally)
    assert held + sum(others) == total == len(badges) and "“mixed” or “supported”" in tally
    every, shown, total = numbers(browser.text("#thinned").replace(",", ""))
    assert every > 1 and total == 24 * len(tested) and browser.text("#count") == f"1–20 of {shown:.0f}"
    assert "figures/main.companion.pdf" in browser.text("#left-out") and "(not in this file)" in browser.text("main")
    assert max(browser.all(".verdict", "e.getBoundingClientRect().right")) <= 390


def test_marks_leave_out_a_tokens_leading_space():
    assert samples.marked("in New York now", [(2, 6), (6, 11)]) == ["in ", "New York", " now"]
    assert samples.marked("Lima", [(-1, 4)]) == ["", "Lima"]


def test_snakemakes_own_report(study):
    study.run("--report", "snakemake.html")
    page = (study.folder / "snakemake.html").read_text()
    assert all(re.search(name, page) for name in ("main.png", "verdicts.png", "claims.csv"))

"""Each panel can be read alone, so that a page may stack them."""

import io

import matplotlib as mpl
import numpy as np
import pytest
from PIL import Image
from studies import ROOT
from test_figures import study_figure

from anchorprobe.figures.delta_p import draw_delta_p
from anchorprobe.figures.detectors import draw_comparison
from anchorprobe.figures.evidence import draw_evidence
from anchorprobe.figures.style import STYLE, distinct_colours, looks
from anchorprobe.figures.tiles import DPI, PHONE, Tiles
from anchorprobe.runtime.storage import read_csv
from anchorprobe.study.reading import parse_study
from anchorprobe.study.registry import load_registry

DETECTION = ROOT / "tests/stored/study-1/results/tables/detection.csv"
ONE = parse_study({"models": {"one": {"id": "a/b"}}, "datasets": {"mine": {"hub": "a/b"}}}).figure()


@pytest.fixture(autouse=True)
def _styled():
    with mpl.rc_context(STYLE):
        yield


def pixels(tile):
    return np.asarray(Image.open(io.BytesIO(tile.webp)).convert("RGB"))


def test_each_panel_has_its_own_labels_on_the_shared_scale():
    curves, options = study_figure()
    curves.loc[curves.model == "b", ["delta_p", "ci_low", "ci_high"]] /= 2
    draw_delta_p(curves.query("condition == 'question'"), options, sheet=(sheet := Tiles()))
    first, second = sheet.axes
    assert first.get_ylim() == second.get_ylim() and len(sheet.entries) == 8
    assert (second.get_xlabel(), second.get_ylabel()) == ("Layer", "ΔP") and second.get_yticklabels()
    assert [[tile.title for tile in row] for row in sheet.rendered()] == [["Model-a", "Model-b"]]


def test_long_labels_are_whole_within_a_phones_width_and_grey_stays_grey():
    rows, sheet = read_csv(DETECTION), Tiles()
    titles = {name: f"Long name of {name}" for name in rows.method}
    draw_comparison(rows, titles, ONE.model_copy(update={"colors": {"mine": "#737373"}}), sheet)
    assert [label.get_text() for label in sheet.axes[1].get_yticklabels()] == list(titles.values())
    for tile in sheet.rendered()[0]:
        picture = pixels(tile)
        assert picture.shape[:2] == (tile.height, tile.width) and tile.width <= 1.1 * PHONE * DPI
        assert picture[[0, -1]].min() == picture[:, [0, -1]].min() == 255
        assert picture.min() == 0 and not np.ptp(picture, axis=2).any()


def test_each_heat_map_has_the_shared_scale_of_colours_beside_it():
    layout, sheet = load_registry().experiments["windows"].figure, Tiles()
    rows = read_csv(DETECTION)[:2][["model", "dataset", "too_few"]]
    rows = rows.assign(measure="logit_lost", condition=["question", "random"], window="0", route="a", value=[2, 1])
    draw_evidence(rows.assign(best=True), layout, ONE, sheet)
    assert [axes.figure.axes[1].get_ylim() for axes in sheet.axes] == [(-2, 2)] * 2


def test_on_the_page_a_dataset_keeps_its_look_in_a_figure_without_the_others():
    both = study_figure(datasets=["cities", "countries"])[1].model_copy(update={"page": ["cities", "countries"]})
    assert looks(both.having(["countries"]))["countries"] == looks(both)["countries"] != looks(both)["cities"]
    assert distinct_colours(3, both) == list(mpl.color_sequences["tab10"][4:7])  # for more than two series

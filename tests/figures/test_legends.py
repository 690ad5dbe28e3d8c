"""Every point of a figure has the look of the legend's entry for its own rows."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from studies import ROOT

from anchorprobe.figures.delta_p import draw_delta_p
from anchorprobe.figures.evidence import draw_evidence
from anchorprobe.figures.layout import DETECTOR_LAYOUTS
from anchorprobe.figures.style import STYLE
from anchorprobe.study.reading import parse_study
from anchorprobe.study.registry import load_registry

TABLES = ROOT / "tests/stored/study-1/results/tables"
LAYOUTS = {name: one.figure for name, one in load_registry().experiments.items() if (TABLES / f"{name}.csv").exists()}
LAYOUTS |= {"coverage": DETECTOR_LAYOUTS["coverage"], "detection_pathways": DETECTOR_LAYOUTS["pathways"]}
SHOWN = parse_study({"models": {"one": {"id": "a/b"}}, "datasets": {name: {"hub": "a/b"} for name in "xy"}}).figure()


def numbered(name, column):
    """The stored table for two datasets, in which each row's value is its number."""
    rows = pd.read_csv(TABLES / f"{name}.csv")
    rows = pd.concat([rows.assign(dataset=name) for name in "xy"], ignore_index=True)
    return rows.assign(**dict.fromkeys([column, "ci_low", "ci_high"], rows.index.astype(float)), too_few=False, n=99)


def look(line):
    return to_hex(line.get_color()), line.get_marker(), to_hex(line.get_markerfacecolor()), line.get_fillstyle()


def drawn_under_each_label(figure, table):
    (legend,) = figure.legends
    labels = {look(handle): text.get_text() for handle, text in zip(legend.legend_handles, legend.texts, strict=True)}
    assert len(labels) == len(legend.texts)
    lines = [line for axes in figure.axes for line in axes.lines if line.get_marker() != "None"]
    assert lines
    for line in lines:
        yield labels[look(line)], table.loc[np.ravel(line.get_ydata()).astype(int)]


@pytest.mark.parametrize("name", LAYOUTS)
@mpl.rc_context(STYLE)
def test_an_experiments_legend_names_the_rows_that_are_drawn(name):
    table, series = numbered(name, "value"), LAYOUTS[name].series | {"All samples": {"group": "all"}}
    for label, rows in drawn_under_each_label(draw_evidence(table, LAYOUTS[name], SHOWN)[0], table):
        title, _, dataset = label.removesuffix(")").rpartition(" (")
        for column, value in (series[title] | {"dataset": dataset}).items():
            assert rows[column].isin(np.ravel(value)).all(), (label, column)


@mpl.rc_context(STYLE)
def test_the_main_figures_legend_does():
    table = numbered("delta_p", "delta_p").query("condition == 'question' and site == 'mlp' and token == 'answer_last'")
    for label, rows in drawn_under_each_label(draw_delta_p(table, SHOWN), table):
        assert set(rows.anchor + "-Anchored (" + rows.dataset + ")") == {label}

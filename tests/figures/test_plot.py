"""`plot` draws from a figure's CSV what the study drew from its tables."""

import re

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from studies import ROOT
from test_figures import study_figure
from test_legends import LAYOUTS, TABLES

from anchorprobe import AnchorprobeError, plot
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.delta_p import write_delta_p
from anchorprobe.figures.evidence import write_evidence
from anchorprobe.plugin import Layout, Panel, conditions
from anchorprobe.runtime.storage import read_csv, write_csv
from anchorprobe.study.reading import parse_study
from anchorprobe.study.registry import load_registry

REFERENCE, NUMBERS = ROOT / "results/reference", ROOT / "tests/figures/numbers"
MAIN, PATCHING = NUMBERS / "smollm2.csv", NUMBERS / "patching.csv"


@pytest.fixture(autouse=True)
def _no_windows():
    mpl.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def saved(monkeypatch):
    """The figures that the study would save. Only their CSVs are written."""
    figures = []

    def save(figure, numbers, paths, *_):
        figures.append(figure)
        write_csv(paths.csv, numbers)

    for module in ("delta_p", "evidence"):
        monkeypatch.setattr(f"anchorprobe.figures.{module}.save_figure", save)
    return figures


def assert_same(panels, figure):
    assert len(panels) == sum(axes.get_label() != "<colorbar>" for axes in figure.axes)
    for ours, theirs in zip(panels, figure.axes, strict=False):
        texts, looks, points = zip(*map(contents, (ours, theirs)), strict=True)
        assert texts[0] == texts[1] and looks[0] == looks[1]
        np.testing.assert_allclose(*points, rtol=1e-5)


def contents(axes):
    texts = [axes.title, axes.xaxis.label, axes.yaxis.label, *axes.get_xticklabels(), *axes.texts, *axes.figure.texts]
    looks = [(to_hex(line.get_color()), line.get_linestyle(), line.get_alpha()) for line in axes.lines]
    points = [*(line.get_xydata() for line in axes.lines), *(image.get_array().data for image in axes.images), []]
    return [text.get_text() for text in texts], looks, np.concatenate(list(map(np.ravel, points)))


@pytest.mark.parametrize(("column", "options"), [("", {"x": "depth"}), ("setup", {}), ("by_value", {})])
def test_delta_p_is_drawn_again_as_it_was(column, options, tmp_path, saved):
    curves, shown = study_figure(datasets=["nq", "cities"], **options)
    curves, values = curves.assign(n=curves.layer), ["007", "NA"] * bool(column)
    if column:
        curves = pd.concat(curves.assign(delta_p=curves.delta_p + n, part=one) for n, one in enumerate(values))
        curves.insert(0, column, curves.pop("part"))
    paths = FigureFiles(None, None, tmp_path / "main.csv")
    write_delta_p(curves, shown.model_copy(update={"fewest": 7}), paths, None, values, column or "by_value")
    assert_same(plot(paths.csv, models=shown.models), saved[0])
    if column:
        assert [axes.get_title() for axes in plot(paths.csv, panels="NA")] == ["a: NA", "b: NA"]


@pytest.mark.parametrize(
    "source",
    [TABLES / f"{name}.csv" for name in ("knockouts", "saliency", "stability", "coverage")]
    + [NUMBERS / "heads.csv", NUMBERS / "steering.csv"],
    ids=lambda path: path.stem,
)
def test_an_experiment_is_drawn_again_as_it_was(source, tmp_path, saved):
    table = read_csv(source)
    model, dataset = table.model[0], table.dataset[0]
    table = table[(table.model == model) & (table.dataset == dataset)]
    shown = parse_study({"models": {model: {"id": f"a/{model}"}}, "datasets": {dataset: {"hub": "a/b"}}}).figure()
    layout = LAYOUTS.get(source.stem) or load_registry().experiments[source.stem].figure
    write_evidence(table, layout, shown, paths := FigureFiles(None, None, tmp_path / source.name))
    assert_same(plot(paths.csv), saved[0])


def test_it_draws_onto_the_users_axes_and_leaves_their_figure_alone():
    figure, (theirs, ours) = pyplot.subplots(1, 2, figsize=(5, 2))
    before = dict(mpl.rcParams)
    assert plot(MAIN, ours, models={"smollm2-1.7b": r"$\bad{$"}, datasets="nq", colors={"nq": (1, 0, 0)}) == [ours]
    rows = pd.read_csv(MAIN).query("model == 'smollm2-1.7b' and dataset == 'nq' and anchor == 'Q'")
    (line, _), labels = ours.get_legend_handles_labels()
    assert labels == ["Q-Anchored (NQ)", "A-Anchored (NQ)"] and to_hex(line.get_color()) == "#ff0000"
    np.testing.assert_allclose(line.get_ydata(), rows.delta_p.where(rows.n >= 20))
    assert ours.get_legend() and not (figure.legends or figure.texts or theirs.has_data())
    assert list(figure.get_size_inches()) == [5, 2] and pyplot.get_fignums() == [figure.number]
    assert dict(mpl.rcParams) == before
    figure.draw_without_rendering()  # which would fail if the title were read as mathematics


def test_a_panel_with_its_own_series_keeps_them_when_it_is_alone():
    (axes,) = plot(NUMBERS / "heads.csv", models="smollm2-135m", datasets="popqa", panels="together")
    assert [text.get_text() for text in axes.get_legend().texts] == ["From the top", "At random"]


def test_a_plugins_rows_are_drawn_by_its_layout():
    layout = Layout("", "", [Panel("", "y", {"measure": "flip_rate"}, "subset")], conditions(random="Control"))
    (axes,) = plot(pd.read_csv(PATCHING), layout=layout, models="smollm2-135m", colors={"Control": "red"})
    assert {to_hex(line.get_color()) for line in axes.lines} == {"#ff0000"}


@pytest.mark.parametrize(
    ("numbers", "label"),
    [
        (REFERENCE / "tutorial/main.companion.csv", "Probe AUROC"),
        (TABLES / "detection.csv", "Gain over the probe"),
        (NUMBERS / "transfer.csv", "Tested on"),
        (pd.DataFrame({"method": ["probe", "mine"], "passes": [1, 2], "auroc": [70, 80]}), "Mean AUROC"),
        (
            pd.DataFrame(
                [("c", "It holds", "one", "paper", "study", "supported")],
                columns=["claim", "statement", "model", "test", "setup", "conclusion"],
            ),
            "one",
        ),
    ],
)
def test_the_other_figures_are_known_by_their_columns(numbers, label):
    last = plot(numbers)[-1]
    assert last.has_data() and label in (last.get_xlabel(), last.get_ylabel(), last.get_title())


@pytest.mark.parametrize(
    ("numbers", "options", "message"),
    [
        ("nowhere.csv", {}, "Cannot read nowhere.csv"),
        (TABLES / "claims.csv", {}, "No figure has the columns"),
        (TABLES / "delta_p.csv", {}, "several conditions"),
        (pd.read_csv(PATCHING), {}, "Give `layout`"),
        (MAIN, {"models": "smollm2-360"}, "Did you mean 'smollm2-360m'"),
        (MAIN, {"panels": "bare"}, "panels: the table has none"),
        (MAIN, {"colours": {}}, "Did you mean 'colors'"),
        (MAIN, {"colors": {"Q": "red"}}, "no dataset or series 'Q'"),
        (MAIN, {"condition": "random"}, "`condition` has no effect"),
        (PATCHING, {"x": "depth"}, "`x` has no effect"),
        (MAIN, {"axes": 1}, "2 panels, and `axes` has 1"),
        (MAIN, {"axes": 2, "width": 5}, "`width` has no effect on axes of your own"),
        (MAIN, {"axes": 2, "legend": "below"}, "only within a panel"),
    ],
)
def test_what_cannot_be_drawn_or_used_is_refused(numbers, options, message):
    axes = {"axes": pyplot.subplots(options["axes"])[1]} if "axes" in options else {}
    with pytest.raises(AnchorprobeError, match=message):
        plot(numbers, **options | axes)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    (tmp_path / "results/figures/experiments").mkdir(parents=True)
    for name, source in [("main", NUMBERS / "sizes.csv"), ("experiments/patching", PATCHING)]:
        write_csv(tmp_path / f"results/figures/{name}.csv", read_csv(source).query("dataset == 'cities'"))
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/figures.md").read_text(), re.DOTALL)[1], names := {})
    assert names["left"].get_title() == "Small" and names["right"].has_data() and (tmp_path / "main.pdf").exists()

"""The colours, texts, legend and note that a user gives a figure in the study file."""

import itertools

import matplotlib as mpl
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from test_figures import drawn, study_figure

from anchorprobe import AnchorprobeError
from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.delta_p import draw_delta_p, write_delta_p
from anchorprobe.figures.evidence import draw_evidence
from anchorprobe.figures.layout import Layout, Panel
from anchorprobe.figures.style import STYLE

TWO = ["popqa", "nq"]


def figure_of(**options):
    curves, shown = study_figure(**{"datasets": TWO} | options)
    with mpl.rc_context(STYLE):
        return draw_delta_p(curves.query("condition == 'question'"), shown)


@pytest.mark.parametrize(
    ("colors", "expected"),
    [
        ({"nq": "red", "A-Anchored": 0.5}, ["C0", "0.5", "red", "0.5"]),
        ({"A-Anchored": 0.5, "nq": "red"}, ["C0", "0.5", "red", "red"]),
        ({"nq/Q-Anchored": "#0072b2", "nq": "red"}, ["C0", "C1", "#0072b2", "red"]),
    ],
)
def test_a_colour_reaches_its_lines_their_bands_and_the_legend(colors, expected):
    figure, expected = figure_of(colors=colors), list(map(to_hex, expected))
    assert [to_hex(line.get_color()) for line in figure.axes[1].lines[1:]] == expected
    assert [to_hex(band.get_facecolor()[0]) for band in figure.axes[1].collections] == expected
    assert [to_hex(line.get_color()) for line in figure.legends[0].legend_handles] == expected


def test_a_label_replaces_its_part_of_the_legends_text():
    labels = {"Q-Anchored": "Q", "nq": "", "popqa/A-Anchored": "", "nq/A-Anchored": "Rest"}
    legend = figure_of(legend={"labels": labels}).legends[0]
    assert [text.get_text() for text in legend.texts] == ["Q (PopQA)", "Q", "Rest"]
    assert [line.get_color() for line in legend.legend_handles] == [mpl.color_sequences["tab10"][n] for n in (0, 6, 7)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colors": {"nq": "bleu"}}, "figures.main.colors.nq: 'bleu' is no colour"),
        ({"colors": {"nq": None}}, "A colour with # needs quotes"),
        ({"colors": {"nq": "none"}}, "'none' is no colour"),
        ({"colors": {"popq": "red"}}, "figures.main.colors: .* Did you mean 'popqa'"),
        ({"colors": {"Q-Anchored": "red"}, "condition": "context"}, "Verdict flips"),
        ({"legend": {"labels": {"hotpotqa": "H"}}}, "figures.main.legend.labels: .* 'hotpotqa'"),
        ({"legend": "left"}, "figures.main.legend.place"),
    ],
)
def test_a_bad_colour_or_name_is_refused_when_the_study_is_read(options, message):
    with pytest.raises(AnchorprobeError, match=message):
        study_figure(datasets=TWO, **options)


def test_the_options_are_stored_only_where_they_are_set():
    new = {"colors": {"nq": "teal"}, "xlabel": "", "legend": False, "note": "caption", "panel_titles": False}
    plain, finished = (study_figure(**options)[1] for options in ({}, new))
    assert set(finished.model_dump()) - set(plain.model_dump()) == set(new)
    assert FigureSettings.model_validate(finished.model_dump(mode="json")) == finished


@pytest.mark.parametrize("place", ["below", "above", "right"])
def test_the_title_the_legend_the_note_and_the_panels_are_clear_of_one_another(place):
    curves, shown = study_figure(datasets=TWO, legend={"place": place, "columns": 1})
    with mpl.rc_context(STYLE):
        titled = shown.model_copy(update={"title": r"A long title with $\bad{$ in it. " * 4})
        figure = draw_delta_p(curves.query("condition == 'question'").assign(n=3), titled)
        figure.draw_without_rendering()
    boxes = [one.get_tightbbox() for one in [*figure.texts, *figure.legends, *figure.axes]]
    assert len(boxes) == 5 and not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(figure.bbox.padded(1).contains(*corner) for box in boxes for corner in box.corners())
    legend, panel = boxes[2], boxes[-1]
    assert {"below": legend.y1 < panel.y0, "above": legend.y0 > panel.y1, "right": legend.x0 > panel.x1}[place]
    assert len({round(text.get_window_extent().x0) for text in figure.legends[0].texts}) == 1


@pytest.mark.parametrize(("legend", "within"), [(False, False), ("none", False), ("lower left", True)])
def test_the_legend_can_go_into_a_panel_or_away(legend, within):
    figure = figure_of(legend=legend)
    assert not figure.legends and [bool(axes.get_legend()) for axes in figure.axes] == [within, False]


def test_a_legend_that_would_be_cut_off_is_refused():
    with pytest.raises(AnchorprobeError, match="too wide"):
        figure_of(venue="icml2024_half", legend={"columns": 4})


def test_a_shared_axis_is_labelled_once():
    figure = drawn(models="abc", datasets=["nq"], columns=2, xlabel="Block", ylabel="Change", panel_titles=False)
    assert [(a.get_title(), a.get_xlabel(), a.get_ylabel(), bool(a.get_yticklabels())) for a in figure.axes] == [
        ("", "", "Change", True),
        ("", "Block", "", False),  # no panel is below it
        ("", "Block", "Change", True),
    ]


def test_panels_with_ranges_of_their_own_keep_their_ticks():
    curves, shown = study_figure(datasets=["nq"], share_y=False)
    curves.loc[curves.model == "b", ["delta_p", "ci_low", "ci_high"]] /= 2
    second = draw_delta_p(curves.query("condition == 'question'"), shown).axes[1]
    assert second.get_ylabel() == "ΔP" and second.get_yticklabels()


@pytest.mark.parametrize(("note", "n"), [("picture", 3), ("caption", 3), ("caption", 30)])
def test_the_note_on_small_groups_moves_to_the_caption(note, n, monkeypatch):
    saved = []
    monkeypatch.setattr("anchorprobe.figures.delta_p.save_figure", lambda figure, *_: saved.append(figure))
    curves, shown = study_figure(["a"], ["nq"], note=note)
    caption = write_delta_p(curves.assign(n=n), shown, FigureFiles(None, None, None))
    assert ("fewer than 20 samples" in caption) == (n == 3)
    assert bool(saved[0].texts) == (note == "picture")


@pytest.mark.parametrize(("count", "palette"), [(3, "paper"), (9, "colorblind")])
def test_a_layout_takes_any_number_of_series(count, palette):
    table = pd.DataFrame(itertools.product(TWO, range(count), [0, 1]), columns=["dataset", "condition", "layer"])
    value = table.condition + 100.0 * (table.dataset == "nq")
    table = table.assign(model="a", best=table.layer == 0, subset="all", too_few=False)
    table = table.assign(value=value, ci_low=value - 1, ci_high=value + 1)
    series = {str(number): {"condition": number} for number in range(count)}
    layout = Layout("", "", [Panel("", "y", {}), Panel("", "y", {}, "subset")], series)
    figure, shown = draw_evidence(table, layout, study_figure(["a"], TWO, palette=palette)[1])

    def look(line):
        return to_hex(line.get_color()), line.get_marker()

    (legend,) = figure.legends
    labels = {look(line): text.get_text() for line, text in zip(legend.legend_handles, legend.texts, strict=True)}
    expected = {f"{n} ({title})": n + offset for title, offset in [("PopQA", 0), ("NQ", 100)] for n in range(count)}
    for axes in figure.axes:
        marked = [line for line in axes.lines if line.get_marker() != "None"]
        assert {labels[look(line)]: line.get_ydata()[0] for line in marked} == expected
    assert len(shown) == len(table)
    figure.axes[0].set_ylim(-7, 7)  # the second has no ticks of its own, so it must follow
    assert figure.axes[1].get_ylim() == (-7, 7) and not figure.axes[1].get_yticklabels()

import itertools
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from anchorprobe import AnchorprobeError
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.companion import draw_companion
from anchorprobe.figures.delta_p import draw_delta_p, write_delta_p
from anchorprobe.figures.robustness import draw_robustness
from anchorprobe.figures.style import STYLE
from anchorprobe.study.reading import parse_study

BENCHMARKS = ["popqa", "triviaqa", "hotpotqa", "nq"]


def study_figure(models=("a", "b"), datasets=BENCHMARKS, title=None, **options):
    study = parse_study(
        {
            "models": {name: {"id": f"maker/Model-{name}", "title": title} for name in models},
            "datasets": {name: {"title": title} for name in datasets},
            "figures": {"main": options},
        }
    )
    keys = itertools.product(models, datasets, ["question", "random"], "QA", range(20))
    curves = pd.DataFrame(keys, columns=["model", "dataset", "condition", "anchor", "layer"])
    value = np.where(curves.layer.isin([2, 4]), np.nan, np.where(curves.anchor == "Q", -60, -2))
    curves = curves.assign(n=30, delta_p=value, ci_low=value - 5, ci_high=value + 5, test_auroc=80.0, total=100)
    lines = dict.fromkeys(["q_delta_p", "a_delta_p", "one_q_delta_p", "one_a_delta_p", "one_q_share"], value)
    return curves.assign(share=30, share_low=25, share_high=35, **lines), study.figure("main")


def companion(curves, options):
    logits = pd.DataFrame({"logit_before": [-2.0, 1, 3], "logit_after": [1.0, 1, 2], "flipped": [True, False, False]})
    return draw_companion(curves, dict.fromkeys(options.runs, logits.assign(layer=7)), options)


def drawn(draw=draw_delta_p, **options):
    curves, figure_options = study_figure(**options)
    with mpl.rc_context(STYLE):
        figure = draw(
            curves[curves.condition == "question" if draw is draw_delta_p else curves.anchor == "Q"], figure_options
        )
        figure.canvas.draw()
    return figure


def test_the_figure_is_the_papers():
    figure = drawn()
    assert [(a.get_title(), a.get_xlabel(), a.get_ylabel()) for a in figure.axes] == [
        ("Model-a", "Layer", "ΔP"),
        ("Model-b", "Layer", ""),
    ]
    labels = figure.legends[0].get_texts()
    assert [label.get_text() for label in labels] == [
        f"{anchor}-Anchored ({name})" for name in ("PopQA", "TriviaQA", "HotpotQA", "NQ") for anchor in "QA"
    ]
    assert len({round(label.get_window_extent().x0) for label in labels}) == 4
    for axes in figure.axes:
        lines = axes.lines[1:]  # after the zero line
        assert [line.get_color() for line in lines] == list(mpl.color_sequences["tab10"][:8])
        assert [line.get_linestyle() for line in lines] == ["-", "--"] * 4
        assert len({(line.get_marker(), line.get_linestyle()) for line in lines}) == 8  # apart in grayscale
        assert len(axes.collections) == 8


@pytest.mark.parametrize(
    ("options", "shape"), [({"models": "abc"}, (1, 3)), ({"models": "abcdef", "columns": 3}, (2, 3))]
)
def test_panels_stand_three_in_a_row(options, shape):
    assert drawn(datasets=["nq"], **options).axes[0].get_gridspec().get_geometry() == shape


def test_the_companion_sets_each_sample_against_one_mechanism():
    shares, changes, logits, _ = drawn(companion, models="a", datasets=["nq"]).axes
    assert [sum(line.get_linestyle() == ":" for line in axes.lines) for axes in (shares, changes)] == [1, 2]
    flipped, others, _, fitted = (line.get_xydata() for line in logits.lines)
    assert flipped.tolist() == [[-2, 1]] and len(others) == 2
    np.testing.assert_allclose(fitted[:, 1], np.polyval(np.polyfit([-2, 1, 3], [1, 1, 2], 1), [-2, 3]))


def test_the_grid_of_verdicts_marks_each_in_its_place():
    cells = itertools.product("ab", ["first", "second"], ["study", "plain", "resid"])
    table = pd.DataFrame(cells, columns=["model", "claim", "setup"]).eval("statement = claim")
    table["conclusion"] = np.where(
        table.eval("model == 'b' and claim == 'second' and setup == 'resid'"), "supported", "not run"
    )
    figure = draw_robustness(table, study_figure()[1])
    legend = figure.legends[0]
    mark = legend.legend_handles[[text.get_text() for text in legend.get_texts()].index("supported")]
    found = [
        [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == mark.get_marker()]
        for axes in figure.axes
    ]
    assert found == [[], [[[2, 1]]]]


def test_an_empty_group_is_a_gap_and_a_lone_point_shows():
    line = drawn().axes[0].lines[1]
    assert np.isnan(line.get_ydata()[[2, 4]]).all() and line.get_markevery()[3]


@pytest.mark.parametrize("draw", [draw_delta_p, companion])
def test_a_mean_of_too_few_samples_is_faint_and_has_no_band(draw):
    curves, options = study_figure(["a"], ["nq"])
    curves = curves.query("condition == 'question'").assign(n=lambda rows: rows.n.where(rows.layer > 9, 3))
    figure = draw(curves if draw is draw_delta_p else curves.query("anchor == 'Q'"), options)
    axes = figure.axes[draw is companion]
    faint, full = (
        next(one for one in axes.lines if one.get_alpha() == alpha and one.get_marker() != "None")
        for alpha in (0.25, None)
    )
    assert np.isfinite(faint.get_ydata()[0]) and np.isnan(full.get_ydata()[:10]).all() and full.get_ydata()[10] == -60
    assert all(path.vertices[:, 0].min() == 10 for band in axes.collections[:1] for path in band.get_paths())
    assert "fewer than 20 samples" in figure.get_suptitle()


def test_the_control_is_drawn_on_the_scale_of_the_knockout(tmp_path, monkeypatch):
    curves, options = study_figure(condition="random")
    curves.loc[curves.condition == "random", ["delta_p", "ci_low", "ci_high"]] /= 10
    limits = []
    monkeypatch.setattr(
        "anchorprobe.figures.delta_p.save_figure", lambda figure, *_: limits.append(figure.axes[0].get_ylim())
    )
    for condition in ("random", "question"):
        write_delta_p(curves, options.model_copy(update={"condition": condition}), None)
    assert limits[0] == pytest.approx(limits[1])


def test_a_benchmark_keeps_its_colours():
    lines = drawn(datasets=["cities", "nq", "popqa"]).axes[0].lines[1::2]
    assert [line.get_color() for line in lines] == [mpl.color_sequences["tab10"][slot] for slot in (2, 6, 0)]


@pytest.mark.parametrize("draw", [draw_delta_p, companion])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"models": "a", "width": 3.3},
        {"models": "abcde", "datasets": ["nq"]},
        {"title": r"A rather long title with $\bad{$ in it"},
    ],
)
def test_nothing_is_clipped_and_the_legend_is_clear_of_the_axes(draw, options):
    figure = drawn(draw, **options)
    legend = figure.legends[0].get_window_extent()
    for box in [legend, *(axes.get_tightbbox() for axes in figure.axes)]:
        assert box.x0 >= -1 and box.y0 >= -1 and box.x1 <= figure.bbox.x1 + 1 and box.y1 <= figure.bbox.y1 + 1
    assert all(axes.get_tightbbox().y0 >= legend.y1 for axes in figure.axes)


def test_groups_by_the_cut_of_the_passage_are_not_called_pathways():
    curves, options = study_figure(datasets=["nq"], condition="context")
    legend = draw_delta_p(curves[curves.condition == "question"], options).legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["Verdict flips (NQ)", "Verdict holds (NQ)"]


def test_the_files_hold_what_is_shown(tmp_path):
    curves, options = study_figure(condition="random", title="$5 or $6")
    write_delta_p(curves, options, FigureFiles(*(tmp_path / f"main.{kind}" for kind in ("pdf", "png", "csv"))))
    assert set(pd.read_csv(tmp_path / "main.csv").condition) == {"random"}
    assert (tmp_path / "main.png").read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in (tmp_path / "main.pdf").read_bytes()


def written(folder, **options):
    paths = FigureFiles(*(folder / f"main.{kind}" for kind in ("pdf", "png", "csv")))
    write_delta_p(*study_figure(**options), paths, folder / "main.svg")
    return paths


def test_a_figure_for_a_venue_fills_its_column_in_its_embedded_font(tmp_path):
    pdf = written(tmp_path, venue="icml2024_half", font="STIXGeneral").pdf.read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(3.25 * 72)
    assert b"STIXGeneral" in pdf and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert ElementTree.parse(tmp_path / "main.svg").getroot().get("width") == "234pt"


def test_a_missing_font_is_refused(tmp_path):
    with pytest.raises(AnchorprobeError, match="'Comic Neue Sans' is not installed"):
        written(tmp_path, font="Comic Neue Sans")


def test_depth_runs_from_0_to_1_in_each_model(tmp_path):
    curves, options = study_figure(x="depth")
    paths = FigureFiles(*(tmp_path / f"main.{kind}" for kind in ("pdf", "png", "csv")))
    write_delta_p(curves.query("model == 'a' or layer < 11"), options, paths)
    at_ten = pd.read_csv(paths.csv).query("layer == 10").groupby("model").depth.first()
    assert dict(at_ten) == pytest.approx({"a": 10 / 19, "b": 1})


@pytest.mark.parametrize("share_y", [True, False])
def test_panels_share_their_range_if_asked(share_y):
    curves, options = study_figure(share_y=share_y)
    curves.loc[curves.model == "b", ["delta_p", "ci_low", "ci_high"]] /= 2
    first, second = draw_delta_p(curves.query("condition == 'question'"), options).axes
    assert (first.get_ylim() == second.get_ylim()) == share_y


def test_the_colour_blind_palette_gives_a_dataset_one_colour():
    lines = drawn(datasets=["popqa", "triviaqa"], palette="colorblind").axes[0].lines[1:]
    assert [line.get_color() for line in lines] == ["#0072B2", "#0072B2", "#D55E00", "#D55E00"]


def test_a_run_that_cannot_be_probed_is_named_in_its_panel():
    curves, options = study_figure()
    curves = curves.query("condition == 'question' and not (model == 'b' and dataset == 'nq')")
    assert [[text.get_text() for text in axes.texts] for axes in draw_delta_p(curves, options).axes] == [
        [],
        ["Cannot be probed: NQ"],
    ]


def test_reading_a_study_and_drawing_import_no_torch():
    modules = (
        "figures.delta_p",
        "figures.companion",
        "report.page",
        "runner.workflow",
        "runner.execute",
        "cli.plan",
        "plugin",
    )
    code = "".join(f"import anchorprobe.{name};" for name in modules) + "anchorprobe.study.registry.load_registry();"
    code += "import sys; sys.exit('torch' in sys.modules or 'huggingface_hub' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

"""What `anchorprobe run` shows: in a pipe, in a terminal, and when a job fails."""

import io
import re

import pytest
from rich.console import Console

from anchorprobe.runner.terminal.board import Board, Entry
from anchorprobe.runner.terminal.display import Display

SHOWN = ["--logger", "anchorprobe"]
TIME = "2026-01-01 10:00:00,000"


def test_a_pipe_gets_the_accuracy_the_figure_the_verdicts_and_the_report_in_that_order(project):
    project.config["experiments"] = {"fewest": 5}
    project.run(*SHOWN)
    wanted = r"label one/mine: .*% of \d+ answers are right.*Figure: my results/figures/main.pdf\n.*Verdicts:\n"
    wanted += r"  A probe tells wrong answers from right ones: .*Report: my results/report.html\n$"
    assert re.search(wanted, project.output, re.DOTALL) and len(project.output.splitlines()) < 50
    assert "jobid" not in project.output and "\x1b" not in project.output
    assert re.search(r"which is too few\. Use about [\d,]+ more questions", project.output)

    def made(name):
        return (project.results / "logs" / f"{name}.log").stat().st_mtime

    assert made("figure/main") < max(made(f"intervene/one/mine/{name}") for name in ("saliency", "patching"))
    project.run(*SHOWN)
    assert "Nothing to be done" in project.output


def test_one_core_labels_each_run_before_it_answers_the_next_and_draws_the_preview_first(project):
    project.config["datasets"] = dict.fromkeys("abc", project.config["datasets"]["mine"])
    project.config["figures"] = {"main": {}, "preview": {"datasets": ["c"]}}
    project.run("figures", "--cores", "1")
    logs = project.logs()
    order = [job for job in sorted(logs, key=logs.get) if job.startswith(("generate", "label", "figure/p"))]
    assert order == [
        *["generate/one/c", "label/one/c", "figure/preview"],
        *["generate/one/a", "label/one/a", "generate/one/b", "label/one/b"],
    ]


def test_a_failure_shows_its_cause_and_its_log_once(project):
    project.config["models"]["two"] = {"id": "nobody/nothing"}
    project.run(*SHOWN, succeeds=False)
    assert project.output.count("Cannot get nobody/nothing") == 1 and "CalledProcessError" not in project.output
    assert "whose log is my results/logs/resolve_model/two.log" in project.output


@pytest.mark.parametrize(("arguments", "said"), [(["-n"], "rule generate:"), (["nothing"], "No rule to produce")])
def test_snakemake_is_still_heard_where_no_job_starts(project, arguments, said):
    project.run(*arguments, *SHOWN, succeeds=arguments == ["-n"])
    assert said in project.output


@pytest.fixture
def board(tmp_path):
    """Two jobs of 100 seconds each, of which the first has an earlier run's log. Its clock is `board.now`."""
    (tmp_path / "a").write_text(f"{TIME} ! stale\n{TIME} Finished: long ago\n")
    now = [0.0]
    entries = {str(tmp_path / name): Entry(f"job {name}", lambda: 100.0) for name in "ab"}
    board = Board(entries, lambda: now[0])
    board.now = now
    return board


def test_the_picture_follows_the_logs_and_no_text_steers_the_terminal(board, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = io.StringIO()
    display = Display(Console(file=screen, force_terminal=True, force_interactive=True, width=100, color_system=None))
    display.show(board)
    display.started(str(tmp_path / "a"))
    display.tick()
    assert "1 waiting to begin" in screen.getvalue() and "stale" not in screen.getvalue()

    (tmp_path / "a").write_text(f"{TIME} ! [red]\x1b]0;title\n{TIME} > 10/100 rows\n{TIME} > 50/100 rows\n")
    board.now[0] = 130
    display.tick()
    display.tick()
    display.close()
    assert screen.getvalue().count("job a: [red]?]0;title") == 1
    assert re.search(r"25%  02:10 so far, about 5 min left; 0 of 2 jobs.*job a +50/100 rows", screen.getvalue(), re.S)


def test_a_pipe_hears_of_a_long_job_also_while_the_share_of_the_work_stands_still(board, tmp_path):
    display = Display(Console(file=(pipe := io.StringIO()), width=200))
    display.board = board
    display.started(str(tmp_path / "b"))
    (tmp_path / "b").write_text(f"{TIME} > 1/100 rows\n{TIME} > method 3 of 9\n")
    for board.now[0] in range(40):
        display.tick()
    assert re.findall(r"(\S+) so far.*; job b \(method 3 of 9\)\n", pipe.getvalue()) == ["00:16", "00:32"]


def test_a_download_shows_its_own_progress_bar(board, tmp_path):
    board.start(str(tmp_path / "b"))
    (tmp_path / "b").write_text("\rFetching 8 files:   0%| | 0/8\rFetching 8 files:  38%|# | 3/8")
    assert board.news() == [] and board.working[0].logged.doing == "Fetching 8 files:  38%|# | 3/8"

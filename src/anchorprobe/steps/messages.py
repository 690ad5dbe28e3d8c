"""What the workflow prints when it starts, and when it ends, well or badly."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, TextIO

from anchorprobe.config.paths import FREE_FORM, StudyPaths
from anchorprobe.errors import logged_causes
from anchorprobe.runtime.interrupt import interrupted
from anchorprobe.runtime.storage import read_csv
from anchorprobe.steps.costs import Costs
from anchorprobe.steps.figures import Figure
from anchorprobe.steps.step import Task
from anchorprobe.study.study import Study
from anchorprobe.tables.describe import describe, describe_gap, describe_verdicts
from anchorprobe.terminal.board import Board, Entry
from anchorprobe.terminal.display import Display


def show_jobs(study: Study, tasks: Iterable[Task], costs: Callable[[], Costs]) -> None:
    """Give the jobs that are about to run to the display, if there is one."""
    if Display.current:
        estimates, entries = costs(), {}
        for task in tasks:
            first = task.step is Figure and task.at.figure == next(iter(study.figures))
            announcement = f"Figure: {task.files[0]}" if first else ""
            entry = Entry(task.name.replace("/", " ", 1), partial(estimates.wall_seconds, task), announcement)
            entries[str(study.paths.log(task.name))] = entry
        Display.current.show(Board(entries))


def print_results(study: Study) -> None:
    """Each run's main figures, the gaps, the verdicts, and where the results are. Nothing without a report."""
    paths = study.paths
    names = ("summary", "exclusions", "probes", "gaps", "claims")
    if not all(path.exists() for path in [paths.report, *map(paths.table, names)]):  # as after --until
        return
    summary, exclusions, probes, gaps, claims = (read_csv(paths.table(name)) for name in names)
    lines = ["", describe(summary, exclusions, probes)]
    for gap in gaps.itertuples():
        dataset = gap.dataset + FREE_FORM * (gap.answers == "free_form")
        lines.append(f"Warning: {describe_gap(gap.model, dataset, gap.cause)}")
    lines += ["", describe_verdicts(claims), "", f"Tables: {paths.table('summary').parent}"]
    for name in list(study.figures)[:1]:
        others = f"; {len(study.figures) - 1} more beside it" * (len(study.figures) > 1)
        lines.append(f"Figure: {paths.figure(name).pdf}, and {name}.companion.pdf (also .png and .csv){others}")
    _say([*lines, f"Report: {paths.report}"], sys.stdout)


def print_causes(paths: StudyPaths, since: float) -> None:
    """Why the jobs that started after the time `since` failed. A display has said so already."""
    if interrupted.is_set():
        return
    lines = [] if Display.current else [f"\nError: {cause}" for cause in logged_causes(paths.logs, since)]
    if paths.outdated(paths.report).exists():
        lines.append(f"The earlier report is out of date, and now at {paths.outdated(paths.report)}.")
    lines.append("Finished outputs are kept. Once the cause is removed, the same command goes on from there.")
    _say(lines, sys.stderr)


def _say(lines: list[str], file: TextIO) -> None:
    if Display.current:
        Display.current.say_last("\n".join(lines), file)
    else:
        print("\n".join(lines), file=file)


def stop(error: Exception, results_dir: object, leave: Callable[[int], NoReturn] = sys.exit) -> NoReturn:
    """End before any job, with the message alone. An exception would bury it in Snakemake's traceback."""
    print(f"Error: {error}", file=sys.stderr)
    with suppress(OSError, RuntimeError, ValueError):  # the folder's name may be what is wrong
        if (report := StudyPaths(Path(str(results_dir)).expanduser()).report).exists():
            print(f"Nothing was run, so {report} is still that of an earlier run.", file=sys.stderr)
    sys.stderr.flush()
    leave(1)

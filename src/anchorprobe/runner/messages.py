"""What the workflow prints when it starts, and when it ends, well or badly."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, TextIO

from anchorprobe.config.paths import FREE_FORM, StudyPaths
from anchorprobe.detectors.method import DEFAULT_METHOD
from anchorprobe.errors import logged_causes
from anchorprobe.labels.corrections import describe_corrections
from anchorprobe.long_answers.methods import DEFAULT as TOKEN_METHOD
from anchorprobe.runner.advice import bfloat16_advice
from anchorprobe.runner.interrupt import interrupted
from anchorprobe.runner.stamps import JobSpec
from anchorprobe.runner.terminal.board import Board, Entry
from anchorprobe.runner.terminal.display import Display
from anchorprobe.runtime.storage import read_csv, read_table
from anchorprobe.study.costs import Costs
from anchorprobe.study.study import Study
from anchorprobe.tables.describe import describe, describe_gap, describe_long_answers, describe_verdicts
from anchorprobe.tables.saved_detectors import describe_detectors
from anchorprobe.tables.setups import describe_setups


def show_jobs(study: Study, jobs: Mapping[str, JobSpec], costs: Callable[[], Costs]) -> None:
    """Give the jobs that are about to run to the display, if there is one. `jobs` are by their logs."""
    if Display.current:
        estimates, entries, first = costs(), {}, list(study.figures)[:2]
        for log, job in jobs.items():
            name, wildcards = job.name, job.wildcards
            is_told = name.startswith("figure/") and wildcards.figure in first
            announcement = f"Figure: {study.paths.figure(wildcards.figure).pdf}" if is_told else ""
            seconds = partial(estimates.wall_seconds, job.step.cost, wildcards)
            entries[log] = Entry(name.replace("/", " ", 1), seconds, announcement)
        Display.current.say(*bfloat16_advice(estimates, ((job.step.cost, job.wildcards) for job in jobs.values())))
        Display.current.show(Board(entries))


def print_results(study: Study) -> None:
    """Each run's main figures, the gaps, the verdicts, and where the results are. Nothing without a report."""
    paths = study.paths
    names = ["summary", "exclusions", "probes", "gaps", "claims"] * bool(study.runs)
    tables = map(paths.table, names + ["long_answers"] * bool(study.long_runs) + ["setups"] * (len(study.variants) > 1))
    if not all(path.exists() for path in [paths.report, *tables]):  # as after --until
        return
    lines = []
    if study.runs:
        summary, exclusions, probes, gaps, claims = (read_csv(paths.table(name)) for name in names)
        lines += ["", describe(summary, exclusions, probes)]
        for gap in gaps.itertuples():
            dataset = gap.dataset + FREE_FORM * (gap.answers == "free_form")
            lines.append(f"Warning: {describe_gap(gap.model, dataset, gap.cause)}")
        lines += ["", describe_verdicts(claims)]
    if len(study.variants) > 1:
        lines += ["", describe_setups(read_csv(paths.table("setups")))]
    if study.long_runs:
        lines += ["", describe_long_answers(read_csv(paths.table("long_answers"), text=["subset"]))]
    lines += ["", f"Tables: {paths.table('summary').parent}"]
    for name in list(study.figures)[: bool(study.runs)]:
        others = f"; {len(study.figures) - 1} more beside it" * (len(study.figures) > 1)
        lines.append(f"Figure: {paths.figure(name).pdf}, and {name}.companion.pdf (also .png and .csv){others}")
    _say([*lines, f"Report: {paths.report}"], sys.stdout)


def print_detectors(study: Study) -> None:
    names = ["detection", "transfer"] * bool(study.runs) + ["long_answers"] * bool(study.long_runs)
    if all(study.paths.table(name).exists() for name in names):  # they are not after --until
        short, long = DEFAULT_METHOD if study.runs else None, TOKEN_METHOD if study.long_runs else None
        _say(["", describe_detectors(study.paths, short, long, study.pools)], sys.stdout)


def print_corrections(study: Study) -> None:
    """A correction holds for any run, so only all of them together tell whether it was applied."""
    runs = study.runs_under(study.setups_for(*study.chosen_experiments))
    files = [study.paths.run(*run).samples for run in runs]
    if study.labels.corrections and (found := list(filter(Path.exists, files))):
        said = describe_corrections(study.labels.corrections, map(read_table, found))
        _say([f"{said}" + " Some runs have no labels yet." * (len(found) < len(files))], sys.stdout)


def print_retired(paths: StudyPaths, retired: Iterable[Path]) -> None:
    """Say where the results are that this run has moved away and not made again."""
    left = {path.relative_to(paths.root).parts[0] for path in retired if paths.outdated(path).exists()}
    if folders := ", ".join(sorted(left - {"stamps", "logs", "benchmarks"})):
        said = f"Results that no longer fit the study are now in {paths.outdated(paths.root)} ({folders})."
        _say([f"{said} They come back if it has them again, and you may delete them."], sys.stdout)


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


def stop(error: Exception, results_dir: object) -> NoReturn:
    """End before any job, with the message alone. An exception would bury it in Snakemake's traceback."""
    print(f"Error: {error}", file=sys.stderr)
    with suppress(OSError, RuntimeError, ValueError):  # the folder's name may be what is wrong
        if (report := StudyPaths(Path(str(results_dir)).expanduser()).report).exists():
            print(f"Nothing was run, so {report} is still that of an earlier run.", file=sys.stderr)
    sys.exit(1)

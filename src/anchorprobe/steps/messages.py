"""What the workflow prints when it ends, well or badly."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from anchorprobe.config.paths import FREE_FORM, StudyPaths
from anchorprobe.errors import logged_causes
from anchorprobe.runtime.storage import read_csv
from anchorprobe.study.study import Study
from anchorprobe.tables.describe import describe, describe_gap


def print_results(study: Study) -> None:
    """Each run's main figures, the gaps, and where the results are. Nothing if the run ended before the report."""
    paths = study.paths
    names = ("summary", "exclusions", "probes", "gaps")
    if not all(path.exists() for path in [paths.report, *map(paths.table, names)]):  # as after --until
        return
    summary, exclusions, probes, gaps = (read_csv(paths.table(name)) for name in names)
    print(f"\n{describe(summary, exclusions, probes)}")
    for gap in gaps.itertuples():
        print(f"Warning: {describe_gap(gap.model, gap.dataset + FREE_FORM * (gap.answers == 'free_form'), gap.cause)}")
    print(f"Tables: {paths.table('summary').parent}")
    for name in study.figures:
        print(f"Figure: {paths.figure(name).pdf}, and {name}.companion.pdf (also .png and .csv)")
    print(f"Report: {paths.report}")


def print_causes(paths: StudyPaths, since: float) -> None:
    """Why the jobs that started after the time `since` failed."""
    for cause in logged_causes(paths.logs, since):
        print(f"\nError: {cause}", file=sys.stderr)
    if paths.outdated(paths.report).exists():
        print(f"The earlier report is out of date, and now at {paths.outdated(paths.report)}.", file=sys.stderr)
    print("Finished outputs are kept. Once the cause is removed, the same command goes on from there.", file=sys.stderr)


def stop(error: Exception, results_dir: object, leave: Callable[[int], NoReturn] = sys.exit) -> NoReturn:
    """End before any job, with the message alone. An exception would bury it in Snakemake's traceback."""
    print(f"Error: {error}", file=sys.stderr)
    with suppress(OSError, RuntimeError, ValueError):  # the folder's name may be what is wrong
        if (report := StudyPaths(Path(str(results_dir)).expanduser()).report).exists():
            print(f"Nothing was run, so {report} is still that of an earlier run.", file=sys.stderr)
    sys.stderr.flush()
    leave(1)

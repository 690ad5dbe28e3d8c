"""Loads the study, and holds the helpers that the rules share."""

import os
import re
import sys
import time
from functools import cache
from pathlib import Path

from snakemake.settings.enums import RerunTrigger

import anchorprobe
from anchorprobe.errors import AnchorprobeError, logged_causes
from anchorprobe.experiments import CATALOGUE
from anchorprobe.settings import READER, sites_and_tokens, stage_settings
from anchorprobe.stamps import stale_jobs
from anchorprobe.storage import read_csv
from anchorprobe.study import parse_study, read_config


def stop(error):
    """End with the message alone. An exception here would bury it in a traceback."""
    print(f"Error: {error}", file=sys.stderr, flush=True)
    sys.exit(1)


def load_study():
    # Snakemake would merge a user's file into a `configfile:`, and so run the default models as well.
    default_file = Path(str(workflow.current_basedir)).parents[1] / "config" / "config.yaml"
    try:
        given = workflow.config_settings.configfiles if workflow.modifier.is_main_snakefile() else config
        default = {} if given or {"models", "datasets"} <= set(config) else read_config(default_file)
        return parse_study(default | config)
    except AnchorprobeError as error:
        stop(error)


STUDY = load_study()
STARTED = time.time()
RESULTS = Path(STUDY.results_dir)
RUN = f"{RESULTS}/runs/{{model}}/{{dataset}}"
EXPERIMENT_RESULTS = f"{RUN}/experiments/{{experiment}}.parquet"
DETECTOR = f"{RESULTS}/detectors/{{model}}/{{dataset}}"
PROBED = [f"{site}.{token}" for site, token in sites_and_tokens(stage_settings(STUDY, "probes"))]

# For workflow/scripts/job.py. None of it may be in a rule's params, where a change would cause a rerun.
config = {
    "results_dir": str(RESULTS),
    "compute": STUDY.compute.model_dump(),
    "snakemake_pid": os.getpid(),
    "library": str(Path(anchorprobe.__file__).parents[1]),
}


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


wildcard_constraints:
    model=one_of([*STUDY.models, READER]),
    dataset=one_of([*STUDY.datasets, *(dataset for _, dataset in STUDY.free_form_runs)]),
    experiment=one_of(CATALOGUE),
    figure=one_of(STUDY.figures),
    anchor="Q|A",


def settings(stage):
    return lambda wildcards: stage_settings(STUDY, stage, **wildcards)


def log_file(job):
    return f"{RESULTS}/logs/{job}.log"


def benchmark_file(job):
    return f"{RESULTS}/benchmarks/{job}.tsv"


@cache
def stale_outputs():
    try:
        jobs = stale_jobs(STUDY)
    except AnchorprobeError as error:
        stop(error)
    return {path.format(**wildcards) for rule, wildcards in jobs for path in map(str, getattr(rules, rule).output)}


def redo_stale_jobs(wildcards):
    """An input function without files: only these run after the DAG exists, and before reruns are decided."""
    if workflow.is_main_process and RerunTrigger.PARAMS in workflow.rerun_triggers:
        workflow.dag.forcefiles.update(stale_outputs())
    return []


def print_results():
    if not workflow.dag_settings.targets or "all" in workflow.dag_settings.targets:
        from anchorprobe.s7_tables.describe import describe

        tables = rules.tables.output
        if all(map(os.path.exists, tables)):  # not so after --until
            print(f"\n{describe(*map(read_csv, [tables.summary, tables.exclusions, tables.probes]))}")
            print(f"Tables: {RESULTS / 'tables'}")
            for figure in STUDY.figures:
                print(f"Figure: {RESULTS / 'figures' / figure}.pdf, and {figure}.companion.pdf (also .png and .csv)")
            if os.path.exists(rules.report.output.page):
                print(f"Report: {rules.report.output.page}")


def print_causes():
    for cause in logged_causes(RESULTS / "logs", STARTED):
        print(f"\nError: {cause}", file=sys.stderr)
    print("Finished outputs are kept. Run the same command again to go on.", file=sys.stderr)

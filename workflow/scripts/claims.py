from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s7_tables.claims import MAIN, judge_claims
    from anchorprobe.s7_tables.evidence import main_effects
    from anchorprobe.s7_tables.results import study_table
    from anchorprobe.storage import read_csv, write_csv

    tables = {Path(path).stem: read_csv(path) for path in [*job.input.tables, *job.input.detectors]}
    tables[MAIN] = study_table(main_effects, Path(job.config["results_dir"], "runs"), settings)
    write_csv(job.output.claims, judge_claims(tables, list(dict(settings["figure"]["models"]))))


run(main, snakemake)

from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s7_tables.aggregate import study_tables
    from anchorprobe.storage import write_csv

    runs = Path(job.config["results_dir"], "runs")
    tables = study_tables(runs, settings["models"], settings["datasets"], settings["sites"], settings["tokens"])
    for name, path in job.output.items():
        write_csv(path, tables[name])


run(main, snakemake)

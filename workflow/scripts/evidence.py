from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.experiments import CATALOGUE, function
    from anchorprobe.s7_tables.results import study_table
    from anchorprobe.s8_figures.evidence import write_evidence
    from anchorprobe.s8_figures.layouts import LAYOUTS
    from anchorprobe.storage import write_csv

    name = job.wildcards.experiment
    table = study_table(function("s7_tables", CATALOGUE[name].table), Path(job.config["results_dir"], "runs"), settings)
    write_csv(job.output.table, table)
    write_evidence(table, LAYOUTS[name], settings["figure"], dict(job.output.items()))


run(main, snakemake)

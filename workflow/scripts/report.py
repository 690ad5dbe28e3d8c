from pathlib import Path

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s9_report.page import write_report

    write_report(Path(job.config["results_dir"]), settings, job.output.page)


run(main, snakemake)

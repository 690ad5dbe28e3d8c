from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s8_figures.companion import write_companion
    from anchorprobe.storage import read_csv

    write_companion(
        read_csv(*job.input.curves), read_csv(*job.input.scores), settings["figure"], dict(job.output.items())
    )


run(main, snakemake)

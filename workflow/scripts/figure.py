from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s8_figures.delta_p import write_delta_p
    from anchorprobe.storage import read_csv

    write_delta_p(read_csv(*job.input.curves), settings["figure"], dict(job.output.items()))


run(main, snakemake)

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s1_questions.hub import download_benchmark

    download_benchmark(job.wildcards.dataset, settings["revision"], job.output.rows, job.output.source)


run(main, snakemake, online=True)

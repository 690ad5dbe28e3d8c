from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.checkpoints import resolve

    resolve(settings["id"], settings["revision"]).save(job.output.checkpoint)


run(main, snakemake, online=True)

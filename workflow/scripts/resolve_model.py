from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.checkpoints import resolve

    adapter = settings.get("adapter"), settings.get("adapter_revision")
    resolve(settings["id"], settings["revision"], *adapter).save(job.output.checkpoint)


run(main, snakemake, online=True)

from job import Job, Settings, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.checkpoints import Checkpoint, download_weights

    download_weights(Checkpoint.load(job.input.checkpoint), job.output.weights)


run(main, snakemake, online=True)

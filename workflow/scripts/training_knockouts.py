from pathlib import Path

from job import Job, Settings, open_session, run


def main(job: Job, settings: Settings) -> None:
    from anchorprobe.s4_activations.collect import collect_training_knockouts
    from anchorprobe.storage import read_table

    samples, index = read_table(job.input.samples), Path(job.output.index)
    collect_training_knockouts(
        samples, open_session(job), settings["site"], settings["token"], index, settings["renormalise"]
    )


run(main, snakemake)
